import { clamp, type Vector } from '../core/vector.js';

/** Each function takes the index of a row or a token. */
export interface Modulation {
  /** Default: everywhere. */
  gate?: (index: number) => boolean;
  multiplier?: (index: number) => number;
  bonus?: (index: number) => number;
  /** The largest bonus, as a multiple of |A|. Default: no limit. */
  limit?: number;
}

/** A * multiplier + clip(bonus, ±limit * |A|) where the gate holds, and A elsewhere. */
export function modulate(advantages: Vector, { gate, multiplier, bonus, limit }: Modulation): Vector {
  return advantages.map((advantage, i) => {
    if (gate && !gate(i)) return advantage;
    const bound = limit === undefined ? Infinity : limit * Math.abs(advantage);
    return advantage * (multiplier ? multiplier(i) : 1) + (bonus ? clamp(bonus(i), -bound, bound) : 0);
  });
}
