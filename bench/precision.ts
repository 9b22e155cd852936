// int8 beside the exact mode, in speed and in KL: npx jiti bench/precision.ts --help
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Engine, type EngineCompletion } from 'coppice';
import { column, measurementTable, ratioColumn, timed } from '../lib/bench/harness.js';
import { createWorkload, generate, workloadSizes } from '../lib/bench/workloads/workload.js';
import { measure, model, parseFlags, path, print, rounds, shrink } from './script.js';

const MAX_KL = 0.02;

const options = parseFlags({
  model,
  rounds: rounds(5),
  shrink,
  data: path('JSON Lines with a `question`, such as gsm8k-test.jsonl'),
});
const [int8, exact] = [
  await Engine.load(options.model, { precision: 'int8' }),
  await Engine.load(options.model),
];
const workload = await createWorkload(workloadSizes('group', options.shrink), exact.tokenizer);

/** KL(int8 || exact) for each token, as the mean of r - 1 - ln r over unfiltered samples. */
async function divergence(groups: EngineCompletion[][]): Promise<string> {
  const terms: number[] = [];
  for (const samples of groups) {
    const scores = await exact.score({
      prompt: samples[0].promptTokens,
      completions: samples.map(({ tokens }) => tokens),
    });
    const gaps = samples.flatMap((sample, i) =>
      Array.from(sample.samplingLogprobs, (logprob, t) => scores[i].logprobs[t] - logprob),
    );
    terms.push(...gaps.map((gap) => Math.expm1(gap) - gap));
  }
  const kl = terms.reduce((a, b) => a + b) / terms.length;
  assert(kl < MAX_KL, `the KL is ${kl}`);
  return `${kl.toFixed(4)} over ${terms.length} tokens`;
}

const questions = readFileSync(options.data, 'utf8').split('\n', Math.ceil(16 / options.shrink));
const ask = (line: string) =>
  int8.generate({
    prompt: [{ role: 'user', content: JSON.parse(line).question }],
    n: 2,
    maxTokens: 128,
    seed: 0,
  });
const divergences = [
  `KL on the group's prompts: ${await divergence(await generate(int8, { ...workload, topP: 1 }))}`,
  `KL on ${questions.length} questions: ${await divergence(await Promise.all(questions.map(ask)))}`,
];

const candidates = Object.entries({ int8, exact }).map(([name, engine]) => ({
  name,
  run: () => engine.clearCache().then(() => timed(() => generate(engine, workload))),
}));
const measurements = await measure(candidates, options.rounds);
await Promise.all([int8.close(), exact.close()]);
const columns = { Seconds: column((run) => run.seconds), Ratio: ratioColumn(measurements[0]) };
print(options.model, divergences.join('\n'), measurementTable('Group', measurements, columns));
