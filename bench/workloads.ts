// Whole rollouts, beside other engines or another build: npx jiti bench/workloads.ts --help
import {
  column,
  label,
  type Measurement,
  measurementTable,
  ratioColumn,
  summarize,
} from '../lib/bench/harness.js';
import { checkpointShape } from '../lib/bench/shapes.js';
import * as s from '../lib/core/schema.js';
import { bytes, padded } from '../lib/text/format.js';
import { lowerBound, withCeilings } from './lower-bound.js';
import { openModel } from './model.js';
import { choosePeers, createRecorder, PEER_FIELDS, pace, RESULT_FIELDS } from './results.js';
import { createRollout, describe, ROLLOUTS, type RolloutName, readQuestions } from './rollouts.js';
import { choices, count, parseFlags, python, refuse, shrink } from './script.js';
import {
  against,
  type Coppice,
  coppice,
  Judge,
  type Outcome,
  type System,
  VARIANTS,
} from './systems/coppice.js';
import type { CoppiceOutcome } from './systems/coppice-child.js';
import { LLAMA_FIELDS, llama } from './systems/llama.js';
import { OPENVINO_FIELDS, openvino } from './systems/openvino.js';
import { ctranslate2, transformers } from './systems/python-peers.js';
import { VLLM_FIELDS, vllm } from './systems/vllm.js';
import { Verifier, verifyLengths } from './verifier.js';

const WARM_UP_SHRINK = 16;
const { exact, ...MORE } = VARIANTS;

const options = parseFlags({
  ...RESULT_FIELDS,
  workloads: choices('to run', ROLLOUTS, ['group', 'long-prefix', 'one-sequence']),
  data: s.option(s.string, 'for tail: JSON Lines with a `question`, such as gsm8k-test.jsonl', {
    argument: 'path',
  }),
  also: choices('more of Coppice', Object.keys(MORE) as (keyof typeof MORE)[], []),
  against,
  peers: choices('to run beside it', ['openvino', 'vllm', 'llama', 'transformers', 'ctranslate2'], []),
  once: s.option(s.string, 'systems whose name and settings match take only the first round', {
    argument: 'regex',
  }),
  shrink,
  shorten: count('divide the lengths alone, for a larger model', 1),
  lenience: count('multiply the tolerances: random weights amplify rounding tenfold', 1),
  python,
  ct2Model: s.option(s.string, 'the same model, from ct2-transformers-converter', { argument: 'folder' }),
  ct2Python: s.option(s.string, 'with ctranslate2', { argument: 'path', shown: '--python' }),
  ...PEER_FIELDS,
  ...OPENVINO_FIELDS,
  ...VLLM_FIELDS,
  ...LLAMA_FIELDS,
});
const { threads, shorten, lenience, once, ct2Model, ct2Python = options.python } = options;
const questions = options.workloads.includes('tail') ? readQuestions(options.data) : [];
const { checkpoint, folder: model, tokenizer } = await openModel(options.model);
const eosTokens = checkpoint.eosTokens.concat(tokenizer.eosToken ?? []);

/** `gap` is the mean distance of its logprobs from the exact ones, if it gives any. `engine` and `bound` are Coppice's. */
type Run = Pick<Outcome, 'seconds' | 'peakBytes'> & {
  generatedTokens: number;
  gap?: number;
  engine?: CoppiceOutcome['engine'];
  bound?: ReturnType<typeof lowerBound>;
};

async function benchmark(name: RolloutName): Promise<void> {
  const create = (shrink: number) => createRollout(name, { tokenizer, questions }, shrink, shorten);
  const { workload, sizes } = await create(options.shrink);
  const { workload: small } = await create(Math.max(options.shrink, WARM_UP_SHRINK));
  const { prompts, n, newTokens } = workload;

  const setup = { model, threads };
  const ours = [exact, ...options.also.map((key) => MORE[key])].map((variant) => coppice(setup, variant));
  const checkout = options.against;
  if (checkout) ours.push(coppice({ ...setup, checkout }, { ...exact, name: checkout }));
  const listPeers = {
    openvino: () => openvino(workload, options),
    vllm: () => vllm(model, workload, checkpointShape(name, checkpoint), options),
    llama: () => llama(name, options),
    transformers: () => transformers(name, options.python, model, threads),
    ctranslate2: () =>
      name === 'group' ? ctranslate2(ct2Python, ct2Model ?? refuse('--ct2-model is needed'), threads) : [],
  };
  const peers = choosePeers(
    options.peers.flatMap((peer) => listPeers[peer]()),
    name,
    options,
  );

  const verifier = new Verifier(workload, (variant) => new Judge(setup, variant), lenience);
  const verify = async (system: System, { samples, ...outcome }: Outcome): Promise<Run> => {
    if (!samples) return { ...outcome, generatedTokens: prompts.length * n * newTokens };
    verifyLengths(samples, workload, eosTokens);
    const generatedTokens = samples.flatMap(({ tokens }) => tokens).length;
    return { ...outcome, generatedTokens, gap: await verifier.verify(system, samples) };
  };
  const runOurs = async (system: Coppice): Promise<Run> => {
    if (!sizes) return verify(system, await system.run(workload));
    const { result, rates } = await withCeilings(system.threads, () => system.run(workload));
    const run = await verify(system, result);
    const shape = checkpointShape(name, checkpoint);
    return { ...run, bound: lowerBound(shape, sizes, result.engine, result.samples, rates) };
  };
  const candidate = (system: System, run: () => Promise<Run>) => ({
    name: system.name,
    settings: system.settings,
    rounds: once && system !== ours[0] && new RegExp(once).test(label(system)) ? 1 : undefined,
    // One with nothing to close starts anew for each run.
    warmUp: () => (system.close ? system.run(small) : undefined),
    run,
  });
  const candidates = [
    ...ours.map((system) => candidate(system, () => runOurs(system))),
    ...peers.map((peer) => candidate(peer, async () => verify(peer, await peer.run(workload)))),
  ];
  const about = describe(workload);
  await record({ name, about }, candidates, (all) => [`${name}: ${about}`, ...tables(all)]);
  await Promise.all([verifier, ...ours, ...peers].map((each) => each.close?.()));
}

function tables(measurements: Measurement<Run>[]): string[] {
  const peak = ({ runs }: Measurement<Run>) => Math.max(...runs.map(({ peakBytes = NaN }) => peakBytes));
  const times = measurementTable('', measurements, {
    seconds: column((run) => run.seconds),
    'tokens/s': ({ runs }) => padded(summarize(runs.map((run) => run.generatedTokens / run.seconds)).median),
    'peak MiB': (each) => (peak(each) ? (peak(each) / 2 ** 20).toFixed(0) : 'unknown'),
    'logprob error': ({ runs }) =>
      runs[0].gap === undefined
        ? 'no output'
        : summarize(runs.map(({ gap = NaN }) => gap)).median.toExponential(1),
  });
  const ours = measurements.filter(({ runs }) => runs[0].engine) as Measurement<Required<Run>>[];
  const ratios = measurementTable(
    'Time a token, over that of',
    measurements,
    Object.fromEntries(ours.map((baseline) => [baseline.name, ratioColumn<Run>(baseline, pace)])),
  );
  const bounded = ours.filter(({ runs }) => runs[0].bound);
  const bounds = measurementTable('', bounded, {
    'FMA GFLOP/s': column(({ bound }) => (bound.rates.flops ?? NaN) / 1e9),
    'memory GB/s': column(({ bound }) => (bound.rates.bytes ?? NaN) / 1e9),
    'lower bound, s': column(({ bound }) => bound.seconds),
    '% of it': column(({ bound, seconds }) => (100 * bound.seconds) / seconds),
    '% on the rows computed': column(({ bound, seconds }) => (100 * bound.computedSeconds) / seconds),
  });
  const memory = ours.map(({ name, runs: [{ engine }] }) => {
    return `${name}: weights ${bytes(engine.weightBytes)}, ${engine.kvDtype} KV in use ${bytes(engine.cacheBytesUsed)}`;
  });
  return [times, ratios, ...(bounded.length > 0 ? [bounds] : []), memory.join('\n')];
}

const record = createRecorder(options, {
  revision: checkpoint.revision,
  shrink: options.shrink,
  shorten,
  lenience,
});
for (const name of options.workloads) await benchmark(name);
