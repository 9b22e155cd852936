// The `adaptiveTemperature` option: checking it, and fitting it to a batch. The sampler applies it.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import type { AdaptiveTemperature } from '../core/policy.js';
import { typedArray } from './arrays.js';
import { FLOAT32_MAX } from './knobs.js';

/** Less counts as this much, as in native/kernels/adaptive_temperature.h. */
const MIN_ENTROPY = 1e-8;

export interface FitAdaptiveTemperatureOptions {
  /** 0 leaves a token out. */
  mask?: Uint8Array;
  /** The share of tokens below the pivot. Default 0.8. */
  quantile?: number;
}

/** A checked copy with the default filled in, or undefined if the option was left out. */
export function checkAdaptiveTemperature(
  name: string,
  value: AdaptiveTemperature | undefined,
): Required<AdaptiveTemperature> | undefined {
  if (value === undefined) return undefined;
  const {
    pivot,
    min,
    max,
    strength = 0.05,
  } = check.options(name, value, ['pivot', 'min', 'max', 'strength']);
  for (const [key, nats] of Object.entries({ pivot, min, max })) {
    check.finite(`${name}.${key}`, nats, 0, FLOAT32_MAX);
  }
  if (min > pivot || pivot > max) throw invalid(name, 'min <= pivot <= max', { min, pivot, max });
  if (!(typeof strength === 'number' && strength >= 0 && strength < 1)) {
    throw invalid(`${name}.strength`, 'a number of at least 0 and below 1', strength);
  }
  return { pivot, min, max, strength };
}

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
  options: FitAdaptiveTemperatureOptions = {},
): Omit<AdaptiveTemperature, 'strength'> {
  const { mask, quantile = 0.8 } = check.options('options', options, ['mask', 'quantile']);
  if (!check.isList(entropy)) throw invalid('entropy', 'an array of entropies', entropy);
  if (entropy.length > check.MAX_TOKENS)
    throw invalid('entropy', `at most ${check.MAX_TOKENS} entropies`, entropy);
  if (mask !== undefined) typedArray('mask', mask, Uint8Array, entropy.length);
  check.finite('quantile', quantile, 0, 1);
  const sorted = sortedUnmasked(entropy, mask);
  if (sorted.length === 0) throw invalid('entropy', 'at least one unmasked token', 0);
  return { pivot: logQuantile(sorted, quantile), min: sorted[0], max: sorted[sorted.length - 1] };
}
