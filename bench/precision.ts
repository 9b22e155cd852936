// How far each precision and KV type is from the default, as a mean KL: npx jiti bench/precision.ts --help
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Engine, type EngineCompletion, type EngineOptions, type EngineScore } from 'coppice';
import { sumBy } from '../lib/core/lists.js';
import * as s from '../lib/core/schema.js';
import { tableMarkdown } from '../lib/text/table.js';
import { MACHINE, model, parseFlags } from './script.js';

const VARIANTS: (Required<Pick<EngineOptions, 'precision' | 'kvDtype'>> & { limit: number })[] = [
  { precision: 'exact', kvDtype: 'f16', limit: 1e-5 },
  { precision: 'exact', kvDtype: 'bf16', limit: 1e-3 },
  { precision: 'exact', kvDtype: 'int8', limit: 0.02 },
  { precision: 'bf16', kvDtype: 'f16', limit: 1e-3 },
  { precision: 'int8', kvDtype: 'f16', limit: 0.02 },
  { precision: 'int8', kvDtype: 'int8', limit: 0.02 },
];

const QUESTIONS = [
  'A baker sells 14 loaves an hour for 6 hours, at $3 each. What does she earn? Think step by step.',
  'A tank holds 240 litres and loses 15 a day. After how many days is a quarter left?',
  'Solve 3x + 7 = 2x - 5, and check your answer.',
  'Why is the sum of two odd numbers even?',
  'Write a Python function that merges two sorted lists.',
  'What does a hash table do when two keys collide?',
  'Write a SQL query for the three customers who spent the most.',
  'Explain how a tree carries water to its leaves.',
  'Why does the Moon always show us the same side?',
  'What were the main causes of the French Revolution?',
  'Write a short story about a lighthouse keeper who is afraid of the dark.',
  'Draft a polite email that asks a landlord to repair the heating.',
  'How do I cook rice without a rice cooker?',
  'Compare trains and planes for a journey of 500 kilometres.',
  'Plan a first week of running for somebody who has never run.',
  'Describe the difference between weather and climate to a child.',
];
const NEW_TOKENS = 64;
const LONG_CONTEXT = 1500;
const LONG_SAMPLES = 8;
const TOP_TOKENS = 64;

const options = parseFlags({
  model,
  data: s.option(s.string, 'JSON Lines with a `question`, in place of the built-in ones', {
    argument: 'path',
  }),
});

function readQuestions(path: string): string[] {
  const lines = readFileSync(path, 'utf8').trim().split('\n', QUESTIONS.length);
  return lines.map((line) => JSON.parse(line).question);
}

/** Unfiltered, as `divergence` needs. The long context is a chat of the short ones, which ends in a question. */
async function sampleContexts(exact: Engine, questions: string[]): Promise<EngineCompletion[][]> {
  const sampling = { maxTokens: NEW_TOKENS, ignoreEos: true, seed: 0 };
  const ask = (content: string) => exact.generate({ ...sampling, prompt: [{ role: 'user', content }] });
  const short = (await Promise.all(questions.map(ask))).flat();
  const chat = short.flatMap(({ promptTokens, tokens }) => [...promptTokens, ...tokens]);
  const last = await exact.tokenizer.chat([{ role: 'user', content: 'Summarize what we talked about.' }]);
  const earlier = Array.from({ length: LONG_CONTEXT - last.length }, (_, i) => chat[i % chat.length]);
  return [short, await exact.generate({ ...sampling, prompt: [...earlier, ...last], n: LONG_SAMPLES })];
}

async function scoreAll(engine: Engine, samples: EngineCompletion[]): Promise<EngineScore[]> {
  const score = ({ promptTokens: prompt, tokens }: EngineCompletion) =>
    engine.score({ prompt, completions: [tokens], topLogprobs: TOP_TOKENS });
  return (await Promise.all(samples.map(score))).flat();
}

function topTokens({ topLogprobs }: EngineScore, at: number): Map<number, number> {
  assert(topLogprobs);
  const { count, tokens, logprobs } = topLogprobs;
  const ids = tokens.subarray(at * count, (at + 1) * count);
  return new Map(Array.from(ids, (id, i) => [id, logprobs[at * count + i]]));
}

/**
 * The mean KL(q || p) over the positions of a sample of p. That is the sum over tokens of p f(q / p), where
 * f(r) = r ln r - r + 1 is never negative. Tokens among the likeliest of both are summed exactly, and the sampled
 * token stands for the others when it is one of them. So the estimate has no bias, and only the tail has variance.
 */
function divergence(q: EngineScore, p: EngineScore): number {
  const f = (logRatio: number) => Math.exp(logRatio) * logRatio - Math.expm1(logRatio);
  let sum = 0;
  for (const [at, sampled] of p.tokens.entries()) {
    const [ofQ, ofP] = [topTokens(q, at), topTokens(p, at)];
    for (const [id, logP] of ofP) sum += Math.exp(logP) * f((ofQ.get(id) ?? logP) - logP);
    if (!ofQ.has(sampled) || !ofP.has(sampled)) sum += f(q.logprobs[at] - p.logprobs[at]);
  }
  return sum / p.tokens.length;
}

function meanAndError(values: number[]): { mean: number; error: number } {
  const mean = sumBy(values, (value) => value) / values.length;
  const variance = sumBy(values, (value) => (value - mean) ** 2) / (values.length - 1);
  return { mean, error: Math.sqrt(variance / values.length) };
}

const exact = await Engine.load(options.model, { device: 'cpu' });
const sets = await sampleContexts(exact, options.data ? readQuestions(options.data) : QUESTIONS);
const expected = await Promise.all(sets.map((samples) => scoreAll(exact, samples)));
await exact.close();

const rows: string[][] = [];
for (const { limit, ...numerics } of VARIANTS) {
  const engine = await Engine.load(options.model, numerics);
  const scores = await Promise.all(sets.map((samples) => scoreAll(engine, samples)));
  await engine.close();
  const bySet = scores.map((set, i) => set.map((score, j) => divergence(score, expected[i][j])));
  const results = [...bySet, bySet.flat()].map(meanAndError);
  const isWithin = results.every(({ mean }) => mean < limit);
  if (!isWithin) process.exitCode = 1;
  const cells = results.map(({ mean, error }) => `${mean.toExponential(1)} ± ${error.toExponential(0)}`);
  const verdict = `${limit.toExponential(0)}${isWithin ? '' : ', exceeded'}`;
  rows.push([numerics.precision, numerics.kvDtype, ...cells, verdict]);
}

const [short, long] = sets.map((samples) => samples.length * NEW_TOKENS);
const contexts = [
  `${short} tokens in short contexts`,
  `${long} after ${LONG_CONTEXT}`,
  `All ${short + long}`,
];
console.log(`${MACHINE}. ${options.model}: the mean KL to the default, ± its standard error over samples.\n`);
console.log(tableMarkdown({ header: ['Precision', 'KV', ...contexts, 'Limit'], rows }));
