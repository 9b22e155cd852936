// How often to draw each logged trajectory, and measures of a whole data set. `rewards` are returns.

import { isList } from '../../core/check.js';
import { badOptions, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { centre } from '../blocks/normalize.js';
import { notAnEstimator, overRows } from '../define.js';
import * as input from '../inputs.js';
import type { Groups } from '../math/groups.js';
import { overall, residuals } from '../math/statistics.js';
import { minus, only, tabulate, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import * as read from '../readers.js';
import { STEP_CLASSES, stepClasses } from '../step-classes.js';

const OF_DATA_SET = notAnEstimator('weighs or measures a whole data set, as `coppice returns` does');

const trajectories = { rewards: input.rewards, lengths: read.optional(read.counts) };
const baselines = { values: read.optional(read.finite), groups: read.optional(read.labels) };
const temperature = option.positive(0.1);

/** [row, dimension] */
const states: read.Reader<read.Floats, Vector> = (name, value, { rows = 0 }) => {
  if (isList(value) && (value.length === 0 ? rows === 0 : value.length % rows === 0)) {
    return read.finite(name, value, { rows: value.length });
  }
  throw invalid(name, `floats, as many for each of the ${rows} rows`, value);
};

/** Returns less what was expected of the start: a critic's value, else the mean of the group. */
function gains(batch: { rewards: Vector; values?: Vector; groups?: Groups }, expected: string): Vector {
  if (batch.values) return minus(batch.rewards, batch.values);
  if (batch.groups) return centre(batch.rewards, batch.groups);
  throw invalid('values', expected, undefined);
}

/** The probability of each one of a row's transitions. Scores within `noise` of each other count as equal. */
function transitionShares(scores: Vector, lengths: Vector | undefined, temperature: number, noise = 0) {
  const { min, max } = overall(scores, lengths);
  const range = max - min > noise ? max - min : Infinity;
  const drawable = only(scores, (row) => lengths?.[row] !== 0);
  const weights = drawable.map((score) => Math.exp((score - max) / range / temperature));
  const total = overall(weights, lengths).sum;
  return weights.map((weight) => weight / total);
}

/** Return weighting: a softmax, over transitions, of their trajectories' returns scaled to [0, 1]. */
export const rw = overRows(OF_DATA_SET, {
  inputs: trajectories,
  options: { temperature },
  formula: ({ rewards, lengths }, { temperature }) => transitionShares(rewards, lengths, temperature),
});

/** Advantage weighting: `rw` of what the first state does not explain of the return. */
export const aw = overRows(OF_DATA_SET, {
  inputs: { ...trajectories, firstStates: read.optional(states), ...baselines },
  options: { temperature },
  formula(batch, { temperature }) {
    const { rewards, lengths, firstStates } = batch;
    const scores = firstStates
      ? residuals(rewards, firstStates)
      : gains(batch, 'a value for each row, or else firstStates or groups');
    // An exact fit leaves only rounding, which the scaling would blow up.
    const { min, max } = overall(rewards);
    return transitionShares(scores, lengths, temperature, 1e-6 * (max - min));
  },
});

/** A-LoL: the probability of each row, in proportion to its advantage where that is positive. */
export const aLol = overRows(OF_DATA_SET, {
  inputs: { rewards: input.rewards, ...baselines },
  formula(batch) {
    const positive = gains(batch, 'a value for each row, or else groups').map((gain) => Math.max(gain, 0));
    const total = overall(positive).sum;
    if (total > 0 || positive.length === 0) return positive.map((gain) => gain / total);
    throw badOptions('rewards: none is above its baseline, so aLol has nothing to draw');
  },
});

/** Sirius: a loss weight for each step, which gives its class a set share of the data. */
export const sirius = overRows(OF_DATA_SET, {
  inputs: { classes: stepClasses },
  options: { interventionShare: option.share(0.5), preInterventionShare: option.share(0.002) },
  formula({ classes }, { interventionShare, preInterventionShare }) {
    const counts = STEP_CLASSES.map(() => 0);
    for (const kind of classes) counts[kind]++;
    const [demos, rollouts, interventions, preInterventions] = counts.map((count) => count / classes.length);
    // The share of a class that does not occur goes to the rollouts.
    const targets = [demos, 0, interventions && interventionShare, preInterventions && preInterventionShare];
    targets[1] = 1 - targets[0] - targets[2] - targets[3];
    if (rollouts > 0 && targets[1] < -1e-12) {
      const room = (1 - demos - targets[3]).toPrecision(3);
      throw invalid('interventionShare', `at most ${room}, which the other classes leave`, interventionShare);
    }
    const weights = targets.map((target, kind) => (Math.max(target, 0) * classes.length) / counts[kind]);
    return tabulate(classes.length, (step) => weights[classes[step]]);
  },
});

/** Trajectory quality: the mean return, on a scale from a random policy's, 0, to an expert's, 1. */
export const tq = overRows(OF_DATA_SET, {
  inputs: { rewards: input.rewards },
  options: { random: s.number(), expert: s.number() },
  formula({ rewards }, { random, expert }) {
    if (expert <= random) throw invalid('expert', `a return above the random policy's ${random}`, expert);
    const { count, mean } = overall(rewards);
    if (count === 0) throw invalid('rewards', 'at least one scored row', rewards);
    return (mean - random) / (expert - random);
  },
});

/** State-action coverage: distinct pairs, over those of a reference. Without one, it is their number. */
export const saco = overRows(OF_DATA_SET, {
  inputs: { states: read.labels, actions: read.labels },
  options: { referencePairs: option.count(1) },
  formula: ({ states, actions }, { referencePairs }) => states.splitBy(actions.ids).count / referencePairs,
});
