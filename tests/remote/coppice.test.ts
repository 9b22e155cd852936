// Against our own server, nothing may differ from a local engine. One server does for all, to save its starts.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type GenerateRequest, RemotePolicy } from '../../lib/index.js';
import { type Flags, job, model, newFolder, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { open } from '../engine/support.js';
import { expectRefusal, temporaryFolder } from '../model/support.js';
import { writeAdapter } from '../server/adapter.js';
import { clientOf } from '../server/harness.js';
import { startServer } from '../server/support.js';

const apiKey = 'made-up-secret';
const env = { COPPICE_API_KEY: apiKey };

const EVERY_OPTION: GenerateRequest = {
  ...{ prompt: [{ role: 'user', content: 'Hi' }], n: 3, maxTokens: 9, seed: 2n ** 64n - 3n, rngStream: 5 },
  ...{
    temperature: 0.9,
    adaptiveTemperature: { pivot: 1, min: 0.1, max: 2 },
    topK: 50,
    topP: 0.9,
    minP: 0.01,
  },
  ...{
    repetitionPenalty: 1.2,
    presencePenalty: 0.3,
    frequencyPenalty: 0.1,
    logitBias: { 40: 3, 41: -Infinity },
  },
  ...{ minTokens: 2, stop: 'e', stopTokens: [40], ignoreEos: true, rawLogprobs: true, topLogprobs: 3 },
};

async function expectEqualCalls(url: string, tokenizer?: false): Promise<void> {
  const engine = await open(model('llama'));
  const policy = new RemotePolicy({ url, apiKey, tokenizer });
  onTestFinished(() => policy.close());
  for (const request of [EVERY_OPTION, { prompt: Array(509).fill(5), temperature: 0 }]) {
    expect(await policy.generate(request)).toEqual(await engine.generate(request));
  }
  const scoring = {
    prompt: 'Hi',
    completions: ['you there', [9, 10, 11], []],
    temperature: 0.7,
    topLogprobs: 2,
  };
  expect(await policy.score(scoring)).toEqual(await engine.score(scoring));
  await expectRefusal(policy.generate({ prompt: Array(513).fill(5) }), 'CONTEXT_LENGTH', 'context length');
}

/** Gives the flags of the remote job. */
async function expectEqualRows(endpoint: string, flags: Flags) {
  const local = job(flags);
  const remote = { ...local, model: undefined, threads: undefined, endpoint, out: newFolder() };
  const [{ stderr }] = await Promise.all([rollout(remote), rollout(local)]);
  expect(stderr).not.toContain('warning');
  const [rows, expected] = await Promise.all([remote.out, local.out].map(comparableRows));
  expect(rows).toEqual(expected);
  return { local, remote, rows };
}

async function comparableRows(folder: string) {
  return (await rowsOf(folder)).map(({ turns, ...row }) => ({
    ...row,
    turns: turns?.map((turn) => ({ ...(turn as object), duration_ms: 0 })),
  }));
}

test('an adapter is known by its contents, not its path', async () => {
  const folder = writeAdapter(temporaryFolder(), 1);
  const { url } = await startServer({
    model: model('qwen3'),
    adapter: `p=${folder}`,
    'weights-root': folder,
  });
  const local = job({ model: model('qwen3'), adapter: folder, limit: 1 });
  await rollout(local);
  const remote = { ...local, model: 'p', adapter: undefined, threads: undefined, endpoint: url };
  expect(await rollout({ ...remote, limit: 2 })).toMatchObject({ storedTasks: 1, tasks: 2 });
  await clientOf(url).post('/load_lora_adapter', { lora_name: 'p', lora_path: writeAdapter(folder, 2) });
  expect(await tryRollout({ ...remote, limit: 3 })).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/the adapter .* has changed/),
  });
});

test('calls and jobs equal local ones bit for bit, and a resume keeps to the weights', async () => {
  const { url } = await startServer({}, env);
  vi.stubEnv('COPPICE_API_KEY', apiKey);
  onTestFinished(() => void vi.unstubAllEnvs());
  await expectEqualCalls(url);
  await expectEqualCalls(`${url}/v1`, false);

  const steps = scratchFile(
    'steps.mjs',
    `export default {
      reset: () => ({ messages: 'Go.', tools: [{ type: 'function', function: { name: 'add' } }] }),
      step: ({ turn, tokens }) => ({ messages: [{ role: 'tool', content: String(turn) }], reward: tokens[0] }),
    };`,
  );
  const tree = await expectEqualRows(url, {
    ...{
      env: steps,
      data: scratchFile('tasks.jsonl', jsonl([{ id: 'a' }, { id: 'b' }])),
      'max-turns': 3,
      n: 6,
    },
    ...{ strategy: 'arpo', 'strategy-options': '{"probability": 1}', advantage: 'segmentPo' },
  });
  expect(tree.rows.filter(({ parent, turns }) => parent !== null && turns?.length === 3)).toHaveLength(6);

  const { local, remote } = await expectEqualRows(url, { limit: 4, temperature: 0.7, 'top-p': 0.9 });
  expect(await rollout({ ...remote, out: local.out, limit: 5 })).toMatchObject({
    storedTasks: 4,
    tasks: 5,
  });

  const shard = readFileSync(join(model('llama'), 'model-00002-of-00002.safetensors'));
  const update = { method: 'PUT', body: shard, headers: { authorization: `Bearer ${apiKey}` } };
  expect(await (await fetch(`${url}/coppice/weights?partial=true`, update)).json()).toEqual({ version: 1 });
  expect(await tryRollout({ ...remote, limit: 5 })).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/the model .* has changed/),
  });
});
