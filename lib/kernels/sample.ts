import { nativeFunction } from '../core/addon.js';
import * as check from '../core/check.js';
import type { AdaptiveTemperature, TopLogprobs } from '../core/policy.js';
import { checkAdaptiveTemperature } from './adaptive-temperature.js';
import { type Matrix, matrix, outputArray } from './arrays.js';
import { chooseCpu } from './cpu.js';
import { knobs, perRow } from './knobs.js';
import { type RowArguments, tokenLogprobs } from './token-logprobs.js';

type PerRow<T = number> = T | ArrayLike<T>;

/** Filters apply in the order top-k, top-p, min-p. Ties go to the lower id; the best token always survives. */
export interface SampleOptions {
  /** Default 1. 0 is greedy, and reports `logprobs` and `entropy` at temperature 1. */
  temperature?: PerRow;
  /** Default 0, which keeps every token; so does -1. */
  topK?: PerRow;
  /** Keeps the smallest set whose renormalised mass is at least this. Default 1. */
  topP?: PerRow;
  /** Keeps tokens at least this likely relative to the best. Default 0. */
  minP?: PerRow;
  /** A draw depends on (seed, rngStream, position) and the row's logits, and nothing else. Default: random. */
  seed?: PerRow<number | bigint>;
  /** Default: the row's index. */
  rngStream?: PerRow;
  /** Default 0. */
  position?: PerRow;
  /** Cools confident rows and heats uncertain ones. `logprobs` and `entropy` stay at `temperature`. */
  adaptiveTemperature?: AdaptiveTemperature;
  threads?: number;
  /** Arrays to fill instead of new ones. */
  out?: Partial<SampledArrays>;
  /** Also return the logprobs at temperature 1. */
  rawLogprobs?: boolean;
  /** Also return this many most likely tokens of each row. */
  topLogprobs?: number;
}

interface SampledArrays {
  tokens: Int32Array;
  /** log softmax(logits / temperature) over the whole vocabulary: what a trainer recomputes. */
  logprobs: Float32Array;
  /** Under the distribution really drawn from: the adapted temperature, if any, and then the filters. */
  samplingLogprobs: Float32Array;
  /** Of the distribution behind `logprobs`, in nats. */
  entropy: Float32Array;
}

export interface Sampled extends SampledArrays {
  rawLogprobs?: Float32Array;
  topLogprobs?: TopLogprobs;
}

const nativeSample = nativeFunction<
  RowArguments & {
    topK: Int32Array;
    topP: Float32Array;
    minP: Float32Array;
    seed: BigUint64Array;
    rngStream: Uint32Array;
    position: Float64Array;
    adaptiveTemperature: Required<AdaptiveTemperature> | undefined;
    out: SampledArrays;
  }
>('sample');
const nativeTopTokens = nativeFunction<RowArguments & { count: number; out: TopLogprobs }>('topTokens');

const OPTIONS = [
  'temperature',
  'topK',
  'topP',
  'minP',
  'seed',
  'rngStream',
  'position',
  'adaptiveTemperature',
  'threads',
  'out',
  'rawLogprobs',
  'topLogprobs',
] as const;

function outputs(out: Partial<SampledArrays>, { data, rows }: Matrix): SampledArrays {
  check.options('out', out, ['tokens', 'logprobs', 'samplingLogprobs', 'entropy']);
  const taken: ArrayBufferView[] = [data];
  return {
    tokens: outputArray('out.tokens', out.tokens, Int32Array, rows, taken),
    logprobs: outputArray('out.logprobs', out.logprobs, Float32Array, rows, taken),
    samplingLogprobs: outputArray('out.samplingLogprobs', out.samplingLogprobs, Float32Array, rows, taken),
    entropy: outputArray('out.entropy', out.entropy, Float32Array, rows, taken),
  };
}

/** Draws one token from each row. A row with NaN or +Infinity, or nothing but -Infinity, is an error. */
export function sample(logits: Matrix, options: SampleOptions = {}): Sampled {
  const {
    rngStream,
    threads,
    rawLogprobs = false,
    topLogprobs = 0,
  } = check.options('options', options, OPTIONS);
  const checked = matrix('logits', logits);
  const { rows } = checked;
  const wantsRaw = check.boolean('rawLogprobs', rawLogprobs);
  const count = check.integer('topLogprobs', topLogprobs, 0, checked.cols);
  const shared = {
    ...chooseCpu(threads),
    logits: checked,
    temperature: perRow('temperature', options.temperature, rows, Float32Array, knobs.temperature),
  };
  const out: Sampled = outputs(options.out ?? {}, checked);
  nativeSample({
    ...shared,
    topK: perRow('topK', options.topK, rows, Int32Array, knobs.topK),
    topP: perRow('topP', options.topP, rows, Float32Array, knobs.topP),
    minP: perRow('minP', options.minP, rows, Float32Array, knobs.minP),
    seed: perRow('seed', options.seed, rows, BigUint64Array, knobs.seed),
    rngStream:
      rngStream === undefined
        ? new Uint32Array(rows).map((_, row) => row)
        : perRow('rngStream', rngStream, rows, Uint32Array, knobs.rngStream),
    position: perRow('position', options.position, rows, Float64Array, knobs.position),
    adaptiveTemperature: checkAdaptiveTemperature('adaptiveTemperature', options.adaptiveTemperature),
    out,
  });
  if (wantsRaw) out.rawLogprobs = tokenLogprobs(checked, out.tokens, { threads }).logprobs;
  if (count > 0) {
    out.topLogprobs = {
      count,
      tokens: new Int32Array(rows * count),
      logprobs: new Float32Array(rows * count),
    };
    nativeTopTokens({ ...shared, count, out: out.topLogprobs });
  }
  return out;
}
