// From rewards to advantages: baselines and scales, weights, and sums over time.
import { Groups } from '../math/groups.js';
import type { Sequences } from '../math/sequences.js';
import { type Divisor, moments, variances } from '../math/statistics.js';
import { clamp, minus, type Vector } from '../math/vector.js';

export const BASELINES = ['mean', 'none', 'leave-one-out', 'runner-up'] as const;

export interface Normalization {
  /** Default: the whole batch. */
  groups?: Groups;
  /** A statistic of the group, or one value for each row. Default 'mean'. */
  baseline?: (typeof BASELINES)[number] | Vector;
  /** A standard deviation of the raw values, or one value for each row. Default 'none'. */
  scale?: 'none' | Divisor | Vector;
  /** Default: `groups`. */
  scaleGroups?: Groups;
  /** Added to the scale. */
  epsilon?: number;
  /** Added to the variance, under the root. */
  varianceEpsilon?: number;
  /** A row counts this many times in the statistics. */
  weights?: Vector;
  /** Values that every group's statistics also hold. */
  virtual?: readonly number[];
  /** What a group of one gives: 0 like any equal group, or its value unchanged. */
  singleton?: 'zero' | 'raw';
}

/** (value - baseline) / (scale + epsilon), and 0 where that divisor is 0. */
export function normalize(values: Vector, how: Normalization): Vector {
  const { groups = Groups.whole(values.length), baseline = 'mean', scale = 'none', scaleGroups } = how;
  const { epsilon = 0, varianceEpsilon = 0, weights, virtual = [] } = how;
  const own = moments(values, groups, weights, virtual);

  let result: Vector;
  if (typeof baseline !== 'string') result = minus(values, baseline);
  else if (baseline === 'none') result = values.slice();
  else if (baseline === 'runner-up')
    result = minusOfGroup(values, runnersUp(values, groups, virtual), groups);
  else result = minusOfGroup(values, own.mean, groups);
  if (baseline === 'leave-one-out') {
    result = result.map((gap, row) => {
      const count = own.count[groups.ids[row]];
      const others = count - (weights ? weights[row] : 1);
      return gap * (others > 0 ? count / others : 0);
    });
  }

  if (typeof scale !== 'string') {
    for (let row = 0; row < result.length; row++) result[row] /= scale[row] + epsilon || Infinity;
  } else if (scale !== 'none') {
    const of = scaleGroups ? moments(values, scaleGroups, weights, virtual) : own;
    const divisors = variances(of, scale).map(
      (variance) => Math.sqrt(variance + varianceEpsilon) + epsilon || Infinity,
    );
    const { ids } = scaleGroups ?? groups;
    for (let row = 0; row < result.length; row++) result[row] /= divisors[ids[row]];
  }
  if (how.singleton !== 'raw') return result;
  const sizes = moments(values, groups).count;
  return result.map((value, row) => (sizes[groups.ids[row]] === 1 ? values[row] : value));
}

function minusOfGroup(values: Vector, perGroup: Vector, { ids }: Groups): Vector {
  const differences = new Float64Array(values.length);
  for (let row = 0; row < values.length; row++) differences[row] = values[row] - perGroup[ids[row]];
  return differences;
}

/** The second highest value of each group, which is the highest in a tie and in a group of one. */
function runnersUp(values: Vector, { ids, count }: Groups, virtual: readonly number[]): Vector {
  const best = new Float64Array(count).fill(-Infinity);
  const second = best.slice();
  const enter = (group: number, value: number) => {
    if (value > second[group]) second[group] = Math.min(value, best[group]);
    if (value > best[group]) best[group] = value;
  };
  for (let row = 0; row < values.length; row++) enter(ids[row], values[row]);
  for (const value of virtual) for (let group = 0; group < count; group++) enter(group, value);
  return second.map((value, group) => (value === -Infinity ? best[group] : value));
}

export function centre(values: Vector, groups?: Groups): Vector {
  return normalize(values, { groups });
}

export function zScore(values: Vector, groups: Groups | undefined, epsilon: number): Vector {
  return normalize(values, { groups, scale: 'sample', epsilon });
}

/** Over all tokens of the batch. With `lengths`, each value stands for that many tokens. */
export function whiten(values: Vector, lengths?: Vector): Vector {
  return normalize(values, { scale: 'sample', varianceEpsilon: 1e-8, weights: lengths });
}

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
