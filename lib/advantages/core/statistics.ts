import type { Groups } from './groups.js';
import type { Vector } from './vector.js';

/** One entry for each group, over the values that are present. The mean of none is NaN. */
export interface Moments {
  /** The number of values, or the sum of their weights. */
  count: Vector;
  sum: Vector;
  /** Exact when the values are all equal, so that centring gives exact zeros. */
  mean: Vector;
  /** The sum of squared deviations from the mean. */
  squares: Vector;
  min: Vector;
  max: Vector;
}

/** A weight counts as that many copies of its row. Every group also holds the `virtual` values. */
export function moments(
  values: Vector,
  { ids, count: groupCount }: Groups,
  weights?: Vector,
  virtual: readonly number[] = [],
): Moments {
  const filled = (value: number) => new Float64Array(groupCount).fill(value);
  const [count, sum, squares, min, max] = [0, 0, 0, Infinity, -Infinity].map(filled);
  const pass = (visit: (group: number, value: number, weight: number) => void) => {
    for (let row = 0; row < values.length; row++) {
      const weight = weights ? weights[row] : 1;
      if (weight > 0 && !Number.isNaN(values[row])) visit(ids[row], values[row], weight);
    }
    for (const value of virtual) for (let group = 0; group < groupCount; group++) visit(group, value, 1);
  };

  pass((group, value, weight) => {
    count[group] += weight;
    sum[group] += weight * value;
    if (value < min[group]) min[group] = value;
    if (value > max[group]) max[group] = value;
  });
  const mean = sum.map((total, group) => (min[group] === max[group] ? min[group] : total / count[group]));
  pass((group, value, weight) => {
    squares[group] += weight * (value - mean[group]) ** 2;
  });
  return { count, sum, mean, squares, min, max };
}

/** A sample's variance divides by n - 1, a population's by n. */
export type Divisor = 'sample' | 'population';

/** 0 for a group that is too small to have one. */
export function variances({ count, squares }: Moments, divisor: Divisor = 'sample'): Vector {
  const lost = divisor === 'sample' ? 1 : 0;
  return squares.map((sum, group) => (count[group] > lost ? sum / (count[group] - lost) : 0));
}

export function deviations(of: Moments, divisor?: Divisor): Vector {
  return variances(of, divisor).map(Math.sqrt);
}

/** For each row, the mean of its group. */
export function groupMeans(values: Vector, groups: Groups): Vector {
  return groups.spread(moments(values, groups).mean);
}

/** Of the values that are present, interpolating linearly between neighbours. */
export function quantile(values: Vector, level: number): number {
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  const position = level * (sorted.length - 1);
  const below = sorted[Math.floor(position)];
  return below + (position % 1) * (sorted[Math.ceil(position)] - below);
}
