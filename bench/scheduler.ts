// What a tight cache costs, and the host's work in a step: npx jiti bench/scheduler.ts --help
import assert from 'node:assert/strict';
import { column, measurementTable, timed } from '../lib/bench/harness.js';
import { parseShape } from '../lib/bench/shapes.js';
import { withRandomModel } from '../lib/bench/workloads/random-model.js';
import { sumBy } from '../lib/core/lists.js';
import { Random } from '../lib/core/random.js';
import type { Engine, EngineOptions, GenerateRequest } from '../lib/index.js';
import { tableMarkdown } from '../lib/text/table.js';
import { choices, count, measure, parseFlags, print, rounds } from './script.js';
import { importBuild } from './systems/child.js';
import { against, THIS_CHECKOUT } from './systems/coppice.js';

const options = parseFlags({
  parts: choices('to run', ['cache', 'host'], ['cache', 'host']),
  percent: count('of the working set that the cache holds', 5),
  groups: count('of 8 samples', 32),
  stepCost: count('in tokens: the least that a step costs. The default is that of two AVX2 cores', 7),
  rounds: rounds(3),
  against,
});

const SAMPLES = 8;
const PROMPT_TOKENS = 64;
const BLOCK_TOKENS = 16;
const LONGEST = 1500;
const VOCAB = 2048;
const TINY = '135M,layers=1,hidden=16,mlp=16,heads=1,kvHeads=1';

interface Lengths {
  /** Of a log-normal. The deviations are between the groups, and within each. */
  median(group: number): number;
  between?: number;
  within?: number;
  maxTokens?: number;
  /** Whether the requests give them away. */
  isKnown?: boolean;
}

const LENGTHS: Record<string, Lengths> = {
  fixed: { median: () => 256, isKnown: true },
  'fixed, but not known': { median: () => 256 },
  'log-normal': { median: () => 200, within: 0.7, maxTokens: 1024 },
  'log-normal, no maxTokens': { median: () => 200, within: 0.7 },
  'alike in a group': { median: () => 200, between: 0.6, within: 0.3 },
  'heavy tail': { median: () => 100, within: 1.2, maxTokens: LONGEST },
  'five times longer halfway': { median: (group) => (2 * group < options.groups ? 70 : 350), within: 0.4 },
};

const builds = await Promise.all(
  [THIS_CHECKOUT, options.against ?? []].flat().map(async (checkout, i) => {
    const { Engine } = await importBuild(checkout);
    /** Drafts would change the steps. An older build may lack these options, and refuse them. */
    const load = (model: string, { maxSequences, ...common }: EngineOptions = {}) =>
      Engine.load(model, { ...common, threads: 1, maxSequences, speculation: false }).catch((error) =>
        i === 0 ? Promise.reject(error) : Engine.load(model, { ...common, threads: 1 }),
      );
    return { name: i === 0 ? 'Coppice' : checkout, load };
  }),
);

function promptOf(group: number, vocab: number): number[] {
  const random = new Random(`prompt ${group}`);
  return Array.from({ length: PROMPT_TOKENS }, () => random.integer(0, vocab - 1));
}

function logNormal(random: Random, deviation: number): number {
  const radius = Math.sqrt(-2 * Math.log(1 - random.uniform()));
  return Math.exp(deviation * radius * Math.cos(2 * Math.PI * random.uniform()));
}

/** All arrive before the first step, so the counts are the same in every run. */
async function generateAll(engine: Engine, requests: GenerateRequest[]) {
  await engine.pause();
  const calls = Promise.all(requests.map((request) => engine.generate(request)));
  await engine.resume();
  return (await calls).flat();
}

/** Each sample is drawn once beforehand, to find a stop token that ends it at about its length. */
async function plan(engine: Engine, lengths: Lengths) {
  const { median, between = 0, within = 0, maxTokens, isKnown } = lengths;
  const random = new Random('lengths');
  const known = Array.from({ length: options.groups }, (_, group) => {
    const scale = median(group) * logNormal(random, between);
    return Array.from({ length: SAMPLES }, (_, rngStream) => {
      const length = Math.min(Math.ceil(scale * logNormal(random, within)), maxTokens ?? LONGEST);
      return { prompt: promptOf(group, VOCAB), seed: 1, rngStream, ignoreEos: true, maxTokens: length };
    });
  }).flat();
  const drawn = (await generateAll(engine, known)).map(({ tokens }) => tokens);
  if (isKnown) return { requests: known, samples: drawn };
  const samples = drawn.map((tokens) =>
    tokens.slice(0, tokens.findLastIndex((token, at) => tokens.indexOf(token) === at) + 1),
  );
  const requests = known.map((request, i) => ({
    ...request,
    maxTokens,
    stopTokens: [...samples[i].slice(-1)],
  }));
  return { requests, samples };
}

async function tightCache(model: string): Promise<string> {
  const ample = await builds[0].load(model);
  const blockBytes = ample.stats().cacheBytes / ample.stats().blocks.total;
  const rows: string[][] = [];
  for (const [lengthsName, lengths] of Object.entries(LENGTHS)) {
    const { requests, samples } = await plan(ample, lengths);
    const workingSet =
      (options.groups * PROMPT_TOKENS) / BLOCK_TOKENS +
      sumBy(samples, ({ length }) => Math.ceil(length / BLOCK_TOKENS));
    const cacheBytes = Math.ceil((workingSet * options.percent) / 100) * blockBytes;
    for (const { name, load } of builds) {
      const engine = await load(model, { cacheBytes });
      const results = await generateAll(engine, requests);
      const { generatedTokens, recomputedTokens, prefilledTokens, steps } = engine.stats();
      await engine.close();
      for (const [i, { tokens }] of results.entries()) assert.deepEqual(tokens, samples[i]);
      const computed = generatedTokens + recomputedTokens + prefilledTokens;
      // A step costs its tokens or stepCost, whichever is more. The totals give only bounds on the sum.
      const times = [Math.max(computed, options.stepCost * steps), computed + (options.stepCost - 1) * steps];
      rows.push([
        lengthsName,
        name,
        (recomputedTokens / generatedTokens).toFixed(3),
        `${steps}`,
        (generatedTokens / steps).toFixed(1),
        times.map((time) => (time / generatedTokens).toFixed(2)).join(' to '),
      ]);
    }
  }
  await ample.close();
  const header = ['Lengths', 'Build', 'Recomputed', 'Steps', 'Generated a step', 'Modelled CPU time'];
  const title =
    `A cold engine with ${options.percent}% of the working set. Recomputed tokens and time are for each generated token. ` +
    `A step is taken to cost at least ${options.stepCost} tokens. On a GPU, time follows the steps.`;
  return `${title}\n\n${tableMarkdown({ header, rows })}`;
}

/** A whole step of a model that costs next to nothing, which bounds the host's work from above. */
async function hostTime(model: string): Promise<string> {
  const candidates = [256, 1024, 4096].flatMap((sequences) =>
    builds.map(({ name, load }) => ({
      name,
      settings: `${sequences} sequences`,
      async run() {
        const engine = await load(model, { maxSequences: sequences });
        const requests = Array.from({ length: sequences / SAMPLES }, (_, group) => ({
          prompt: promptOf(group, 64).slice(0, 8),
          ...{ n: SAMPLES, seed: 1, maxTokens: 56, ignoreEos: true },
        }));
        const { seconds } = await timed(() => generateAll(engine, requests));
        const { steps, generatedTokens } = engine.stats();
        await engine.close();
        return { seconds, steps, generatedTokens };
      },
    })),
  );
  type Run = Awaited<ReturnType<(typeof candidates)[number]['run']>>;
  return measurementTable('Whole steps of a minimal model', await measure(candidates, options.rounds), {
    'Generated a step': column<Run>((run) => run.generatedTokens / run.steps),
    'ms a step': column<Run>((run) => (1e3 * run.seconds) / run.steps),
    'µs a token': column<Run>((run) => (1e6 * run.seconds) / run.generatedTokens),
  });
}

const tables: string[] = [];
if (options.parts.includes('cache'))
  tables.push(await withRandomModel(parseShape(`${TINY},headDim=16,vocab=${VOCAB}`), 'f32', tightCache, 0.5));
if (options.parts.includes('host'))
  tables.push(await withRandomModel(parseShape(`${TINY},vocab=64`), 'f32', hostTime));
print(...tables);
