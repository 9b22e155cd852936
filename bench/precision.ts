// int8 beside the exact mode, in speed and in KL: npx jiti bench/precision.ts --help
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { makeWorkload } from '../lib/bench/workloads/workload.js';
import * as parse from '../lib/cli/parsers.js';
import { Engine, type EngineCompletion } from '../lib/index.js';
import { describeMachine, formatSummary, formatTable, interleave, timed } from './measure.js';

const MAX_KL = 0.02;

const { model, rounds, data } = new Command('precision')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--rounds <n>', 'timed runs of each', parse.integer(1), 5)
  .requiredOption('--data <file>', 'JSON Lines with a `question`, such as gsm8k-test.jsonl')
  .parse()
  .opts<{ model: string; rounds: number; data: string }>();

const [int8, exact] = [await Engine.load(model, { precision: 'int8' }), await Engine.load(model)];
const { prompts, newTokens, ...sampling } = await makeWorkload('group', exact.tokenizer);

/** KL(int8 || exact) for each token, as the mean of r - 1 - ln r over unfiltered samples. */
async function divergence(groups: Promise<EngineCompletion[]>[]): Promise<string> {
  const terms: number[] = [];
  for (const samples of await Promise.all(groups)) {
    const scores = await exact.score({
      prompt: samples[0].promptTokens,
      completions: samples.map(({ tokens }) => tokens),
    });
    for (const [i, { samplingLogprobs }] of samples.entries()) {
      const gaps = Array.from(samplingLogprobs, (logprob, t) => scores[i].logprobs[t] - logprob);
      terms.push(...gaps.map((gap) => Math.expm1(gap) - gap));
    }
  }
  const kl = terms.reduce((a, b) => a + b) / terms.length;
  if (!(kl < MAX_KL)) throw new Error(`the KL is ${kl}`);
  return `${kl.toFixed(4)} over ${terms.length} tokens`;
}

const group = (engine: Engine, topP: number) =>
  prompts.map((prompt) =>
    engine.generate({ prompt, ...sampling, topP, maxTokens: newTokens, ignoreEos: true, seed: 0 }),
  );
const questions = readFileSync(data, 'utf8')
  .split('\n', 16)
  .map((line) => [{ role: 'user', content: JSON.parse(line).question }]);

console.log(`${describeMachine()}; ${model}`);
console.log(`KL on the group's prompts: ${await divergence(group(int8, 1))}`);
console.log(
  `KL on 16 questions: ${await divergence(questions.map((prompt) => int8.generate({ prompt, n: 2, maxTokens: 128, seed: 0 })))}\n`,
);

const contender = (engine: Engine) => async () => {
  await engine.clearCache();
  return (await timed(() => Promise.all(group(engine, sampling.topP)))).seconds;
};
const results = await interleave({ int8: contender(int8), exact: contender(exact) }, rounds);
console.log(
  formatTable(
    ['Group', 'Seconds', 'Ratio'],
    results.map(({ name, seconds, ratio }) => [name, formatSummary(seconds), formatSummary(ratio)]),
  ),
);
await Promise.all([int8.close(), exact.close()]);
