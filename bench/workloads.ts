// Whole rollouts, beside llama.cpp, transformers, CTranslate2 or another build: npx jiti bench/workloads.ts --help
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { column, type Measurement, measurementTable, ratioColumn, summarize } from '../lib/bench/harness.js';
import { checkpointShape } from '../lib/bench/shapes.js';
import {
  WORKLOADS,
  type Workload,
  type WorkloadName,
  workloadSizes,
} from '../lib/bench/workloads/workload.js';
import * as s from '../lib/core/schema.js';
import { bytes, padded } from '../lib/text/format.js';
import { lowerBound, withCeilings } from './lower-bound.js';
import { openModel } from './model.js';
import { choosePeers, createRecorder, PEER_FIELDS, RESULT_FIELDS } from './results.js';
import { choices, count, parseFlags, python, refuse, shrink } from './script.js';
import { against, COPPICE, Coppice, ONE_THREAD, type Outcome, type System } from './systems/coppice.js';
import type { CoppiceOutcome } from './systems/coppice-child.js';
import { LLAMA_FIELDS, llama } from './systems/llama.js';
import { ctranslate2, transformers } from './systems/python-peers.js';

const WARM_UP_SHRINK = 8;
const RESCORED_SAMPLES = 4;
const NAMES = Object.keys(WORKLOADS) as WorkloadName[];

const options = parseFlags({
  ...RESULT_FIELDS,
  workloads: choices('to run', NAMES, NAMES),
  also: choices('more of Coppice', ['int8', 'one-thread'], []),
  against,
  peers: choices('to run beside it', ['llama', 'transformers', 'ctranslate2'], []),
  shrink,
  lenience: count('multiply the tolerances: random weights amplify rounding tenfold', 1),
  python,
  ct2Model: s.option(s.string, 'the same model, from ct2-transformers-converter', { argument: 'folder' }),
  ct2Python: s.option(s.string, 'with ctranslate2', { argument: 'path', shown: '--python' }),
  ...PEER_FIELDS,
  ...LLAMA_FIELDS,
});
const { threads, lenience, ct2Model, ct2Python = options.python } = options;
const { checkpoint, folder: model, workload } = await openModel(options.model);

/** `gap` is the mean distance of its logprobs from the exact ones, if it gives any. The rest is Coppice's alone. */
type Run = {
  seconds: number;
  gap?: number;
  bound?: ReturnType<typeof lowerBound>;
  memory?: CoppiceOutcome['memory'];
};

function listPeers(name: WorkloadName): System[] {
  const peers = {
    llama: () => llama(name, options),
    transformers: () => transformers(name, options.python, model, threads),
    ctranslate2: () =>
      name === 'group' ? ctranslate2(ct2Python, ct2Model ?? refuse('--ct2-model is needed'), threads) : [],
  };
  return choosePeers(
    options.peers.flatMap((peer) => peers[peer]()),
    name,
    options,
  );
}

async function benchmark(name: WorkloadName): Promise<void> {
  const sizes = workloadSizes(name, options.shrink);
  const coppice = new Coppice({ model, threads });
  const otherBuild =
    options.against && new Coppice({ model, threads, name: options.against, checkout: options.against });
  const more = { int8: { precision: 'int8' as const }, 'one-thread': { threads: 1, name: ONE_THREAD } };
  const variants = options.also.map((kind) => new Coppice({ model, threads, ...more[kind] }));
  const systems: System[] = [coppice, ...(otherBuild ? [otherBuild] : []), ...variants, ...listPeers(name)];
  const ourSamples = new Map<Workload, Outcome['samples']>();

  /** Throws unless the system did all the work, and Coppice agrees with its last samples. */
  const verify = async (system: System, { seconds, samples }: Outcome, given: Workload): Promise<Run> => {
    if (!samples) return { seconds };
    if (system === coppice) ourSamples.set(given, samples);
    if (system === otherBuild)
      assert(isDeepStrictEqual(samples, ourSamples.get(given)), 'its samples or logprobs differ');
    const { prompts, n, newTokens } = given;
    const whole = samples.filter(
      ({ tokens, logprobs }) => tokens.length === newTokens && logprobs.length === newTokens,
    );
    assert(
      whole.length === prompts.length * n,
      `${whole.length} of ${prompts.length * n} samples have ${newTokens} tokens`,
    );
    const [prompt, last] = [prompts[prompts.length - 1], whole.slice(-Math.min(n, RESCORED_SAMPLES))];
    if (system instanceof Coppice && system.precision === 'int8') await system.verify(prompt, last, 0);
    // The other build rescores its own, so that both engines do the same between their runs.
    const judge = system === otherBuild ? otherBuild : coppice;
    return { seconds, gap: await judge.verify(prompt, last, system.tolerance * lenience) };
  };
  const full = await workload(name, options.shrink);
  const small = await workload(name, Math.max(options.shrink, WARM_UP_SHRINK));
  const candidates = systems.map((system) => ({
    name: system.name,
    settings: system.settings,
    warmUp: async () => verify(system, await system.run(small), small),
    async run(): Promise<Run> {
      if (!(system instanceof Coppice)) return verify(system, await system.run(full), full);
      const { result, rates } = await withCeilings(system.threads, () => system.run(full));
      const bound = lowerBound(
        checkpointShape(name, checkpoint),
        sizes,
        system.precision,
        result.samples,
        rates,
      );
      return { ...(await verify(system, result, full)), bound, memory: result.memory };
    },
  }));
  const generatedTokens = sizes.promptCount * sizes.n * sizes.newTokens;
  const title = options.shrink > 1 ? `${name}, sizes divided by ${options.shrink}` : name;
  await record({ name, generatedTokens }, candidates, (all) => tables(title, generatedTokens, all));
  await Promise.all(systems.map((system) => system.close?.()));
}

function tables(title: string, tokens: number, measurements: Measurement<Run>[]): string[] {
  const baselines = measurements.filter(
    ({ name }) => name === COPPICE.exact.name || name === COPPICE.int8.name,
  );
  const times = measurementTable(title, measurements, {
    seconds: column((run) => run.seconds),
    'tokens/s': ({ seconds }) => padded(tokens / seconds.median),
    ...Object.fromEntries(baselines.map((baseline) => [`time / ${baseline.name}`, ratioColumn(baseline)])),
    'logprob error': ({ runs }) =>
      runs[0].gap === undefined
        ? 'no output'
        : summarize(runs.map(({ gap = NaN }) => gap)).median.toExponential(1),
  });
  const ours = measurements.filter(({ runs }) => runs[0].bound) as Measurement<Required<Run>>[];
  const bounds = measurementTable('', ours, {
    'FMA GFLOP/s': column(({ bound }) => (bound.rates.flops ?? NaN) / 1e9),
    'memory GB/s': column(({ bound }) => (bound.rates.bytes ?? NaN) / 1e9),
    'lower bound, s': column(({ bound }) => bound.seconds),
    '% of it': column(({ bound, seconds }) => (100 * bound.seconds) / seconds),
    '% on the rows computed': column(({ bound, seconds }) => (100 * bound.computedSeconds) / seconds),
  });
  const memory = ours.map(({ name, runs }) => {
    const { peakBytes: peak, weightBytes: weights, cacheBytesUsed: cache } = runs[runs.length - 1].memory;
    return `${name} peaks at ${bytes(peak)}: weights ${bytes(weights)}, KV in use ${bytes(cache)}, the rest ${bytes(peak - weights - cache)}`;
  });
  return [times, bounds, memory.join('\n')];
}

const record = createRecorder(options, { revision: checkpoint.revision, shrink: options.shrink, lenience });
for (const name of options.workloads) await benchmark(name);
