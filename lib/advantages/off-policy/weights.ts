// Importance weights, kept as logarithms: the ratio of a long sequence is far outside float64.
import { badOptions } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { sum, type Vector } from '../math/vector.js';

/** log(exp(a) + exp(b)) */
export function logAdd(a: number, b: number): number {
  const high = Math.max(a, b);
  return high === -Infinity ? high : high + Math.log1p(Math.exp(Math.min(a, b) - high));
}

/** Ways to trade a weight w's variance for bias. At most one applies. */
export interface WeightOptions {
  /** min(w, c) */
  clip?: number;
  /** w up to c, and 0 above it */
  switch?: number;
  /** c w / (w² + c) */
  shrinkage?: number;
  /** w / (1 - c + c w), with c from 0 to 1 */
  subGaussian?: number;
}

const threshold = s.optional(s.custom<number>('a number above 0', (c) => typeof c === 'number' && c > 0));

export const weightFields = {
  clip: threshold,
  switch: threshold,
  shrinkage: threshold,
  subGaussian: s.optional(s.fraction),
};

/** So that a weight at the threshold is not switched off by the rounding of its logarithm. */
const ROUNDING = 1e-12;

const TRANSFORMS: Record<keyof WeightOptions, (logW: number, logC: number) => number> = {
  clip: Math.min,
  switch: (logW, logC) => (logW <= logC + ROUNDING ? logW : -Infinity),
  shrinkage: (logW, logC) => logC + logW - logAdd(2 * logW, logC),
  subGaussian: (logW, logC) => (logC === 0 ? 0 : logW - logAdd(Math.log(-Math.expm1(logC)), logC + logW)),
};

/** From the logarithm of a weight to that of the weight in use. */
export function weightTransform(options: WeightOptions): (logWeight: number) => number {
  const names = Object.keys(TRANSFORMS) as (keyof WeightOptions)[];
  const [name, second] = names.filter((key) => options[key] !== undefined);
  if (second)
    throw badOptions(`options: expected at most one of ${names.join(', ')}, got ${name} and ${second}`);
  const constant = options[name];
  if (constant === undefined || constant === Infinity) return (logWeight) => logWeight;
  const logConstant = Math.log(constant);
  return (logWeight) => TRANSFORMS[name](logWeight, logConstant);
}

/** `largestShare` is the largest w over Σw. It and `ess` are 0 when every weight is. */
export function weightStatistics(logWeights: Vector): { ess: number; logMean: number; largestShare: number } {
  const largest = logWeights.reduce((a, b) => Math.max(a, b), -Infinity);
  if (largest === -Infinity) return { ess: 0, logMean: -Infinity, largestShare: 0 };
  const weights = logWeights.map((logWeight) => Math.exp(logWeight - largest));
  const total = sum(weights);
  const logMean = largest + Math.log(total / weights.length);
  return { ess: effectiveSize(weights), logMean, largestShare: 1 / total };
}

/** (Σw)² / Σw² */
export function effectiveSize(weights: Vector): number {
  return sum(weights) ** 2 / sum(weights.map((weight) => weight ** 2));
}
