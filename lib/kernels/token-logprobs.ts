import { nativeFunction } from '../addon.js';
import * as check from '../check.js';
import { invalid } from '../errors.js';
import type { TokenIds } from '../policy.js';
import { type Matrix, matrix } from './arrays.js';
import { type CpuChoice, chooseCpu } from './cpu.js';
import { knobs, perRow } from './knobs.js';

export interface TokenLogprobsOptions {
  /** One number, or one for each row. Default 1. 0 counts as 1, as greedy sampling reports. */
  temperature?: number | ArrayLike<number>;
  threads?: number;
}

export interface TokenLogprobs {
  /** log softmax(logits / temperature) at each row's token. */
  logprobs: Float32Array;
  /** Of that distribution, in nats. */
  entropy: Float32Array;
}

const nativeTokenLogprobs = nativeFunction<
  CpuChoice & { logits: Matrix; tokens: Int32Array; temperature: Float32Array; out: TokenLogprobs }
>('tokenLogprobs');

/** A checked copy of one token for each row of `logits`. */
export function rowTokens(tokens: TokenIds, rows: number, vocabSize: number): Int32Array {
  const ids = check.tokenIds('tokens', tokens, vocabSize);
  if (ids.length !== rows) throw invalid('tokens', `one id for each of ${rows} rows`, tokens);
  return ids;
}

/** Bit for bit what `sample` reports for the same logits, token and temperature. */
export function tokenLogprobs(
  logits: Matrix,
  tokens: TokenIds,
  options: TokenLogprobsOptions = {},
): TokenLogprobs {
  const { temperature, threads } = check.options('options', options, ['temperature', 'threads']);
  const checked = matrix('logits', logits);
  const out = { logprobs: new Float32Array(checked.rows), entropy: new Float32Array(checked.rows) };
  nativeTokenLogprobs({
    ...chooseCpu(threads),
    logits: checked,
    tokens: rowTokens(tokens, checked.rows, checked.cols),
    temperature: perRow('temperature', temperature, checked.rows, Float32Array, knobs.temperature),
    out,
  });
  return out;
}
