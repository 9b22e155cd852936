// Drawing tokens from rows of logits, and the logprobs of given tokens.
import { nativeFunction } from '../core/addon.js';
import { isList, tokenIds } from '../core/check.js';
import { invalid } from '../core/errors.js';
import type { TokenIds, TopLogprobs } from '../core/policy.js';
import * as s from '../core/schema.js';
import { type Matrix, matrix, outputArray, outputsField } from './arrays.js';
import { chooseCpu, threadsSchema } from './device.js';
import { perRow, perRowField, type RandomOptions, randomFields, randomKeys } from './per-row.js';
import { samplingFields } from './sampling-options.js';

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

export interface TokenLogprobs {
  /** log softmax(logits / temperature) at each row's token. */
  logprobs: Float32Array;
  /** Of that distribution, in nats. */
  entropy: Float32Array;
  meanLogprobs?: Float32Array;
}

const nativeSample = nativeFunction('sample');
const nativeTopTokens = nativeFunction('topTokens');
const nativeTokenLogprobs = nativeFunction('tokenLogprobs');
const nativeMeanLogprobs = nativeFunction<object, Float32Array>('meanLogprobs');

const sampleSchema = s.options({
  /** Default 1. 0 is greedy, and reports `logprobs` and `entropy` at temperature 1. */
  temperature: perRowField,
  /** Default 0, which keeps every token; so does -1. */
  topK: perRowField,
  /** Keeps the smallest set whose renormalised mass is at least this. Default 1. */
  topP: perRowField,
  /** Keeps tokens at least this likely relative to the best. Default 0. */
  minP: perRowField,
  ...randomFields,
  /** Cools confident rows and heats uncertain ones. `logprobs` and `entropy` stay at `temperature`. */
  adaptiveTemperature: samplingFields.adaptiveTemperature,
  threads: s.optional(threadsSchema),
  /** Arrays to fill instead of new ones. */
  out: outputsField<SampledArrays>('tokens', 'logprobs', 'samplingLogprobs', 'entropy'),
  /** Also return the logprobs at temperature 1. */
  rawLogprobs: s.optional(s.boolean, false),
  /** Also return this many most likely tokens of each row. */
  topLogprobs: s.optional(s.integer(0), 0),
});
/** Filters apply in the order top-k, top-p, min-p. Ties go to the lower id; the best token always survives. */
export type SampleOptions = s.Input<typeof sampleSchema> & RandomOptions;

const tokenLogprobsSchema = s.options({
  /** One number, or one for each row. Default 1. 0 counts as 1, as greedy sampling reports. */
  temperature: perRowField,
  threads: s.optional(threadsSchema),
  /** Also return each row's mean logprob over the vocabulary, which ROVER needs. */
  meanLogprobs: s.optional(s.boolean, false),
});

/** What each of the native functions takes. */
function temperedRows(logits: Matrix, { temperature, threads }: s.Input<typeof tokenLogprobsSchema>) {
  return { ...chooseCpu(threads), logits, temperature: perRow('temperature', temperature, logits.rows) };
}

/** Draws one token from each row. A row with NaN or +Infinity, or nothing but -Infinity, is an error. */
export function sample(logits: Matrix, options: SampleOptions = {}): Sampled {
  const checked = matrix('logits', logits);
  const settings = s.parse('options', sampleSchema, options);
  const { rows, cols } = checked;
  const { out = {}, adaptiveTemperature, topLogprobs: count } = settings;
  if (count > cols) throw invalid('topLogprobs', `an integer from 0 to ${cols}`, count);
  const shared = temperedRows(checked, settings);
  const taken: ArrayBufferView[] = [checked.data];
  const result: Sampled = {
    tokens: outputArray('out.tokens', out.tokens, Int32Array, rows, taken),
    logprobs: outputArray('out.logprobs', out.logprobs, Float32Array, rows, taken),
    samplingLogprobs: outputArray('out.samplingLogprobs', out.samplingLogprobs, Float32Array, rows, taken),
    entropy: outputArray('out.entropy', out.entropy, Float32Array, rows, taken),
  };
  nativeSample({
    ...shared,
    topK: perRow('topK', settings.topK, rows),
    topP: perRow('topP', settings.topP, rows),
    minP: perRow('minP', settings.minP, rows),
    ...randomKeys(settings, rows),
    adaptiveTemperature,
    out: result,
  });
  if (settings.rawLogprobs) {
    result.rawLogprobs = tokenLogprobs(checked, result.tokens, { threads: options.threads }).logprobs;
  }
  if (count > 0) {
    const size = rows * count;
    result.topLogprobs = { count, tokens: new Int32Array(size), logprobs: new Float32Array(size) };
    nativeTopTokens({ ...shared, count, out: result.topLogprobs });
  }
  return result;
}

/** Bit for bit what `sample` reports for the same logits, token and temperature. */
export function tokenLogprobs(
  logits: Matrix,
  tokens: TokenIds,
  options: s.Input<typeof tokenLogprobsSchema> = {},
): TokenLogprobs {
  const { meanLogprobs, ...settings } = s.parse('options', tokenLogprobsSchema, options);
  const checked = matrix('logits', logits);
  const { rows, cols } = checked;
  if (isList(tokens) && tokens.length !== rows) {
    throw invalid('tokens', `one id for each of ${rows} rows`, tokens);
  }
  const shared = temperedRows(checked, settings);
  const out: TokenLogprobs = { logprobs: new Float32Array(rows), entropy: new Float32Array(rows) };
  nativeTokenLogprobs({ ...shared, tokens: tokenIds('tokens', tokens, cols), out });
  if (meanLogprobs) out.meanLogprobs = nativeMeanLogprobs(shared);
  return out;
}
