// Every estimator is mean(baseline) + Σ over steps of weight × residual. A bandit's episode has one step.
import { badOptions, CoppiceError } from '../../core/errors.js';
import type { Groups } from '../math/groups.js';
import { sum, tabulate, type Vector } from '../math/vector.js';
import { logAdd } from './weights.js';

/** At least one episode, each of at least one step. */
export interface Terms {
  offsets: Int32Array;
  /** For each episode: the model's value at its start. */
  baselines: Vector;
  /** For each step: what the model leaves unexplained, discounted to the episode's start. */
  residuals: Vector;
  /** For each step: of the episode up to and including it. */
  logWeights: Vector;
}

interface Estimate {
  value: number;
  /** For each episode: its share of the estimate's error, to first order. They sum to 0. */
  influences: Vector;
}

export function mean(values: Vector): Estimate {
  const value = sum(values) / values.length;
  return { value, influences: values.map((each) => (each - value) / values.length) };
}

export function weighted({ offsets, baselines, residuals, logWeights }: Terms): Estimate {
  const totals = baselines.slice();
  for (let row = 0; row < totals.length; row++) {
    for (let at = offsets[row]; at < offsets[row + 1]; at++) {
      if (residuals[at] !== 0) totals[row] += Math.exp(logWeights[at]) * residuals[at];
    }
  }
  const estimate = mean(totals);
  if (estimate.influences.every(Number.isFinite)) return estimate;
  const message = 'an importance weight is too large for float64; clip the weights, or use snips or sndr';
  throw new CoppiceError('NON_FINITE', message);
}

/**
 * Weights are divided by their sum over the episodes, step by step. An episode that has ended stays in
 * that sum with its last weight and no residual; without it, long episodes would count for too much.
 */
export function selfNormalized({ offsets, baselines, residuals, logWeights }: Terms): Estimate {
  const lengths = tabulate(baselines.length, (row) => offsets[row + 1] - offsets[row]);
  const horizon = lengths.reduce((a, b) => Math.max(a, b));
  const eachStep = (visit: (at: number, t: number, row: number) => void) => {
    for (let row = 0; row < lengths.length; row++) {
      for (let t = 0; t < lengths[row]; t++) visit(offsets[row] + t, t, row);
    }
  };
  const lastLogWeight = (row: number) => logWeights[offsets[row + 1] - 1];

  const logEnded = new Float64Array(horizon + 1).fill(-Infinity);
  lengths.forEach((length, row) => {
    logEnded[length] = logAdd(logEnded[length], lastLogWeight(row));
  });
  for (let t = 1; t <= horizon; t++) logEnded[t] = logAdd(logEnded[t - 1], logEnded[t]);

  // Each step's weights are taken relative to its largest.
  const shifts = logEnded.slice(0, horizon);
  eachStep((at, t) => {
    shifts[t] = Math.max(shifts[t], logWeights[at]);
  });
  if (shifts.includes(-Infinity))
    throw badOptions('every importance weight is 0, so there is no self-normalised estimate');
  const ended = shifts.map((shift, t) => Math.exp(logEnded[t] - shift));
  const totals = ended.slice();
  const sums = new Float64Array(horizon);
  eachStep((at, t) => {
    const weight = Math.exp(logWeights[at] - shifts[t]);
    totals[t] += weight;
    sums[t] += weight * residuals[at];
  });
  const means = sums.map((sum, t) => sum / totals[t]);

  const { value, influences } = mean(baselines);
  eachStep((at, t, row) => {
    influences[row] += (Math.exp(logWeights[at] - shifts[t]) / totals[t]) * (residuals[at] - means[t]);
  });
  // dilutions[t]: what the episodes that ended before step t take from the means of all later steps.
  const dilutions = new Float64Array(horizon + 1);
  for (let t = horizon - 1; logEnded[t] > -Infinity; t--) {
    const later = Math.exp(logEnded[t] - logEnded[t + 1]) * dilutions[t + 1];
    dilutions[t] = (ended[t] / totals[t]) * means[t] + later;
  }
  lengths.forEach((length, row) => {
    if (dilutions[length] === 0) return;
    influences[row] -= Math.exp(lastLogWeight(row) - logEnded[length]) * dilutions[length];
  });
  return { value: means.reduce((sum, each) => sum + each, value), influences };
}

/** The delta method, with the episodes of a group taken as one draw. One draw says nothing of the spread. */
export function standardError(influences: Vector, groups: Groups | undefined): number {
  const draws = groups ? new Float64Array(groups.count) : influences;
  groups?.ids.forEach((group, row) => {
    draws[group] += influences[row];
  });
  if (draws.length < 2) return Infinity;
  const scale = draws.reduce((largest, draw) => Math.max(largest, Math.abs(draw)), 0) || 1;
  const squares = draws.reduce((sum, draw) => sum + (draw / scale) ** 2, 0);
  return scale * Math.sqrt((squares * draws.length) / (draws.length - 1));
}
