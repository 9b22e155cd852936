import type { Sequences } from '../core/sequences.js';
import type { Vector } from '../core/vector.js';

/**
 * y[t] = deltas[t] + decay[t] * y[t + 1], backwards through each sequence, from `bootstrap` or 0.
 * An absent delta is stepped over: it neither adds nor decays, and its y is absent.
 */
export function scan(
  deltas: Vector,
  decay: number | Vector,
  { offsets, count }: Sequences,
  bootstrap?: Vector,
): Vector {
  const sums = deltas.slice();
  for (let row = 0; row < count; row++) {
    let sum = bootstrap ? bootstrap[row] : 0;
    for (let t = offsets[row + 1] - 1; t >= offsets[row]; t--) {
      if (Number.isNaN(deltas[t])) continue;
      sum = deltas[t] + (typeof decay === 'number' ? decay : decay[t]) * sum;
      sums[t] = sum;
    }
  }
  return sums;
}
