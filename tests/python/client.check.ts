// The Python client, its TRL adapter and the example. They share one Python, since starting it takes longest.
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { Engine, readRun } from '../../lib/index.js';
import { requirePython, runPython } from '../reference/python.js';

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const MESSAGES = [{ role: 'user', content: 'Größe 🌳?' }];

/** What test_client.py asks the server, asked of an engine in this process. */
async function engineResults() {
  const engine = await Engine.load(path('../fixtures/models/qwen2'));
  const results = {
    filtered: await engine.generate({
      prompt: MESSAGES,
      n: 3,
      maxTokens: 13,
      temperature: 0.7,
      topK: 40,
      topP: 0.9,
      minP: 0.01,
      seed: 2n ** 63n + 1n,
      rngStream: 5,
      rawLogprobs: true,
      topLogprobs: 3,
    }),
    edited: await engine.generate({
      prompt: 'one two',
      n: 3,
      maxTokens: 29,
      adaptiveTemperature: { pivot: 2, min: 1, max: 5, strength: 0.5 },
      repetitionPenalty: 1.3,
      presencePenalty: 0.4,
      frequencyPenalty: 0.2,
      logitBias: { 7: 4, 290: 4 },
      minTokens: 3,
      stop: ['e'],
      stopTokens: [7],
      ignoreEos: true,
      seed: -3,
    }),
    scores: await engine.score({
      prompt: MESSAGES,
      completions: ['yes', [4, 5, 6]],
      temperature: 0.5,
      topLogprobs: 2,
    }),
  };
  await engine.close();
  const plain = (_: string, value: unknown) =>
    ArrayBuffer.isView(value) ? [...(value as Int32Array)] : value;
  return JSON.parse(JSON.stringify(results, plain));
}

async function rowsOf(folder: string) {
  const rows = [];
  for await (const row of readRun(path(`../fixtures/runs/${folder}`))) rows.push(row);
  return rows;
}

test('the Python tests pass', async (context) => {
  const python = requirePython(context);
  const expected = {
    ...(await engineResults()),
    runs: { 'v1-jsonl': await rowsOf('v1-jsonl'), 'v1-parquet': await rowsOf('v1-parquet') },
  };
  const report = await runPython<{ count: number; failures: string[] }>(python, [path('main.py')], expected);
  expect(report.failures.join('\n')).toBe('');
  expect(report.count).toBeGreaterThan(25);
});
