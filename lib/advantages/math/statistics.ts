import { Groups } from './groups.js';
import { alongside, type Vector } from './vector.js';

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
  const count = filled(virtual.length);
  const sum = filled(virtual.reduce((total, value) => total + value, 0));
  const min = filled(virtual.reduce((a, b) => Math.min(a, b), Infinity));
  const max = filled(virtual.reduce((a, b) => Math.max(a, b), -Infinity));
  for (let row = 0; row < values.length; row++) {
    const group = ids[row];
    const value = values[row];
    const weight = weights ? weights[row] : 1;
    if (!(weight > 0) || Number.isNaN(value)) continue;
    count[group] += weight;
    sum[group] += weight * value;
    if (value < min[group]) min[group] = value;
    if (value > max[group]) max[group] = value;
  }

  const mean = filled(0);
  const squares = filled(0);
  for (let group = 0; group < groupCount; group++) {
    mean[group] = min[group] === max[group] ? min[group] : sum[group] / count[group];
    for (const value of virtual) squares[group] += (value - mean[group]) ** 2;
  }
  for (let row = 0; row < values.length; row++) {
    const gap = values[row] - mean[ids[row]];
    const weight = weights ? weights[row] : 1;
    if (weight > 0 && !Number.isNaN(gap)) squares[ids[row]] += weight * (gap * gap);
  }
  return { count, sum, mean, squares, min, max };
}

/** Of all rows together. */
export function overall(values: Vector, weights?: Vector): Record<keyof Moments, number> {
  const { count, sum, mean, squares, min, max } = moments(values, Groups.whole(values.length), weights);
  return { count: count[0], sum: sum[0], mean: mean[0], squares: squares[0], min: min[0], max: max[0] };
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

const T_TABLE = [12.7062, 4.3027, 3.1824, 2.7764, 2.5706];
const T_EXPANSION = [1.959964, 2.372272, 2.822499, 2.555855, 1.589535];

/** Student's t at 0.975. Beyond 5 degrees of freedom, its expansion in their inverse is good to 3 decimals. */
export function studentQuantile(freedom: number): number {
  return T_TABLE[freedom - 1] ?? T_EXPANSION.reduceRight((sum, term) => term + sum / freedom, 0);
}

/** Rounded up. */
export function countOfShare(share: number, size: number): number {
  return Math.ceil(share * size - 1e-9); // 0.28 * 25 is just above 7
}

/** Stirling's series, which is good to 1e-12 once the recurrence has raised the argument to 20. */
function logGamma(x: number): number {
  if (x < 20) return logGamma(x + 1) - Math.log(x);
  const correction = 1 / (12 * x) - 1 / (360 * x ** 3) + 1 / (1260 * x ** 5);
  return (x - 0.5) * Math.log(x) - x + 0.5 * Math.log(2 * Math.PI) + correction;
}

/** The density of Beta(a, b), for arguments strictly between 0 and 1. */
export function betaDensity(a: number, b: number): (x: number) => number {
  const logNormalizer = logGamma(a + b) - logGamma(a) - logGamma(b);
  return (x) => Math.exp(logNormalizer + (a - 1) * Math.log(x) + (b - 1) * Math.log1p(-x));
}

/** A column is taken for a combination of earlier ones when this share of its squared norm is left. */
const DEPENDENT = 1e-12;

/**
 * What a least-squares fit with an intercept leaves of `targets`. By Gram-Schmidt, which needs no inverse,
 * so constant and repeated columns do no harm. `features` is [row, dimension].
 */
export function residuals(targets: Vector, features: Vector): Vector {
  const width = features.length / targets.length;
  // Absent rows become zeros, which add nothing to a product.
  const centred = (values: Vector, { mean } = overall(values)) => values.map((value) => value - mean || 0);
  const dot = (a: Vector, b: Vector) => a.reduce((sum, value, row) => sum + value * b[row], 0);
  const basis: Vector[] = [];
  const reduce = (values: Vector) => {
    for (const unit of basis) {
      const along = dot(values, unit);
      for (let row = 0; row < values.length; row++) values[row] -= along * unit[row];
    }
    return values;
  };
  for (let dimension = 0; dimension < width; dimension++) {
    const feature = targets.map((_, row) => features[row * width + dimension]);
    const column = centred(alongside(feature, targets));
    const before = dot(column, column);
    const after = dot(reduce(column), column);
    if (after > DEPENDENT * before) basis.push(column.map((value) => value / Math.sqrt(after)));
  }
  return alongside(reduce(centred(targets)), targets);
}
