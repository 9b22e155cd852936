import { nativeFunction } from '../core/addon.js';
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import type { TokenIds } from '../core/policy.js';
import { type Matrix, matrix } from './arrays.js';
import { type CpuChoice, chooseCpu } from './cpu.js';
import { knobs, perRow } from './knobs.js';

export interface TokenLogprobsOptions {
  /** One number, or one for each row. Default 1. 0 counts as 1, as greedy sampling reports. */
  temperature?: number | ArrayLike<number>;
  threads?: number;
  /** Also return each row's mean logprob over the vocabulary, which ROVER needs. */
  meanLogprobs?: boolean;
}

export interface TokenLogprobs {
  /** log softmax(logits / temperature) at each row's token. */
  logprobs: Float32Array;
  /** Of that distribution, in nats. */
  entropy: Float32Array;
  meanLogprobs?: Float32Array;
}

export type RowArguments = CpuChoice & { logits: Matrix; temperature: Float32Array };

const nativeTokenLogprobs = nativeFunction<RowArguments & { tokens: Int32Array; out: TokenLogprobs }>(
  'tokenLogprobs',
);
const nativeMeanLogprobs = nativeFunction<RowArguments, Float32Array>('meanLogprobs');

/** Bit for bit what `sample` reports for the same logits, token and temperature. */
export function tokenLogprobs(
  logits: Matrix,
  tokens: TokenIds,
  options: TokenLogprobsOptions = {},
): TokenLogprobs {
  const {
    temperature,
    threads,
    meanLogprobs = false,
  } = check.options('options', options, ['temperature', 'threads', 'meanLogprobs']);
  const checked = matrix('logits', logits);
  const { rows, cols } = checked;
  if (check.isList(tokens) && tokens.length !== rows)
    throw invalid('tokens', `one id for each of ${rows} rows`, tokens);
  const ids = check.tokenIds('tokens', tokens, cols);
  const shared = {
    ...chooseCpu(threads),
    logits: checked,
    temperature: perRow('temperature', temperature, rows, Float32Array, knobs.temperature),
  };
  const out: TokenLogprobs = { logprobs: new Float32Array(rows), entropy: new Float32Array(rows) };
  nativeTokenLogprobs({ ...shared, tokens: ids, out });
  if (check.boolean('meanLogprobs', meanLogprobs)) out.meanLogprobs = nativeMeanLogprobs(shared);
  return out;
}
