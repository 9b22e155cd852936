// Fits the `adaptiveTemperature` option to a batch. The sampler applies it.
import { isList, MAX_TOKENS } from '../core/check.js';
import { invalid } from '../core/errors.js';
import type { AdaptiveTemperature } from '../core/policy.js';
import * as s from '../core/schema.js';
import { isArrayOf, typedArray } from './arrays.js';
import { FLOAT32_MAX } from './sampling-options.js';

/** Less counts as this much, as in native/kernels/adaptive_temperature.h. */
const MIN_ENTROPY = 1e-8;

const optionsSchema = s.options({
  /** 0 leaves a token out. */
  mask: s.optional(s.custom<Uint8Array>('a Uint8Array', (value) => isArrayOf(value, Uint8Array))),
  /** The share of tokens below the pivot. Default 0.8. */
  quantile: s.optional(s.fraction, 0.8),
});

function sortedUnmasked(entropy: ArrayLike<unknown>, mask: Uint8Array | undefined): Float64Array {
  const kept = new Float64Array(entropy.length);
  let count = 0;
  for (let token = 0; token < kept.length; token++) {
    if (mask?.[token] === 0) continue;
    const nats = entropy[token];
    if (!(typeof nats === 'number' && nats >= 0 && nats <= FLOAT32_MAX)) {
      throw invalid(`entropy[${token}]`, 'a finite number of at least 0', nats);
    }
    kept[count++] = nats;
  }
  return kept.subarray(0, count).sort();
}

/** The entropy at a quantile of ln H, which is interpolated linearly between neighbours. */
function logQuantile(sorted: Float64Array, level: number): number {
  const position = level * (sorted.length - 1);
  const below = sorted[Math.floor(position)];
  const above = sorted[Math.ceil(position)];
  const floored = Math.max(below, MIN_ENTROPY);
  return above <= floored ? above : Math.min(floored * (above / floored) ** (position % 1), above);
}

/** Fits the option to the previous batch. Its entropies are in nats, at temperature 1. */
export function fitAdaptiveTemperature(
  entropy: ArrayLike<number>,
  options: s.Input<typeof optionsSchema> = {},
): Omit<AdaptiveTemperature, 'strength'> {
  const { mask, quantile } = s.parse('options', optionsSchema, options);
  if (!isList(entropy)) throw invalid('entropy', 'an array of entropies', entropy);
  if (entropy.length > MAX_TOKENS) throw invalid('entropy', `at most ${MAX_TOKENS} entropies`, entropy);
  if (mask !== undefined) typedArray('mask', mask, Uint8Array, entropy.length);
  const sorted = sortedUnmasked(entropy, mask);
  if (sorted.length === 0) throw invalid('entropy', 'at least one unmasked token', 0);
  return { pivot: logQuantile(sorted, quantile), min: sorted[0], max: sorted[sorted.length - 1] };
}
