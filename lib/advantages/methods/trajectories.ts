// How often to draw each logged trajectory, and measures of a whole data set. `rewards` are returns.

import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { centre } from '../blocks/normalize.js';
import { Groups } from '../core/groups.js';
import { residuals } from '../core/regression.js';
import { moments } from '../core/statistics.js';
import { finish, minus, only, tabulate, type Vector } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';
import { STEP_CLASSES, stepClasses } from '../signature/step-classes.js';

const trajectories = { rewards: input.scores, lengths: input.optional(input.lengths) };
const baselines = { values: input.optional(input.finite), groups: input.optional(input.groups) };
const temperature = option.positive(0.1);

const overall = (values: Vector, weights?: Vector) => moments(values, Groups.whole(values.length), weights);

/** [row, dimension] */
const states: input.Reader<input.Floats, Vector> = (name, value, { rows = 0 }) => {
  if (check.isList(value) && (value.length === 0 ? rows === 0 : value.length % rows === 0)) {
    return input.finite(name, value, { rows: undefined });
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
  const range = max[0] - min[0] > noise ? max[0] - min[0] : Infinity;
  const drawable = only(scores, (row) => lengths?.[row] !== 0);
  const weights = drawable.map((score) => Math.exp((score - max[0]) / range / temperature));
  const [total] = overall(weights, lengths).sum;
  return finish(weights.map((weight) => weight / total));
}

/** Return weighting: a softmax, over transitions, of their trajectories' returns scaled to [0, 1]. */
export const rw = overRows(trajectories, { temperature }, ({ rewards, lengths }, { temperature }) =>
  transitionShares(rewards, lengths, temperature),
);

/** Advantage weighting: `rw` of what the first state does not explain of the return. */
export const aw = overRows(
  { ...trajectories, firstStates: input.optional(states), ...baselines },
  { temperature },
  (batch, { temperature }) => {
    const { rewards, lengths, firstStates } = batch;
    const scores = firstStates
      ? residuals(rewards, firstStates)
      : gains(batch, 'a value for each row, or else firstStates or groups');
    // An exact fit leaves only rounding, which the scaling would blow up.
    const { min, max } = overall(rewards);
    return transitionShares(scores, lengths, temperature, 1e-6 * (max[0] - min[0]));
  },
);

/** A-LoL: the probability of each row, in proportion to its advantage where that is positive. */
export const aLol = overRows({ rewards: input.scores, ...baselines }, {}, (batch) => {
  const positive = gains(batch, 'a value for each row, or else groups').map((gain) => Math.max(gain, 0));
  const [total] = overall(positive).sum;
  if (total > 0 || positive.length === 0) return finish(positive.map((gain) => gain / total));
  throw new CoppiceError(
    'INVALID_ARGUMENT',
    'rewards: none is above its baseline, so aLol has nothing to draw',
  );
});

/** Sirius: a loss weight for each step, which gives its class a set share of the data. */
export const sirius = overRows(
  { classes: stepClasses },
  { interventionShare: option.share(0.5), preInterventionShare: option.share(0.002) },
  ({ classes }, { interventionShare, preInterventionShare }) => {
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
    return finish(tabulate(classes.length, (step) => weights[classes[step]]));
  },
);

const anyNumber = (name: string, value: number) => check.finite(name, value);

/** Trajectory quality: the mean return, on a scale from a random policy's, 0, to an expert's, 1. */
export const tq = overRows(
  { rewards: input.scores },
  { random: anyNumber, expert: anyNumber },
  ({ rewards }, { random, expert }) => {
    if (expert <= random) throw invalid('expert', `a return above the random policy's ${random}`, expert);
    const { count, mean } = overall(rewards);
    if (count[0] === 0) throw invalid('rewards', 'at least one scored row', rewards);
    return (mean[0] - random) / (expert - random);
  },
);

/** State-action coverage: distinct pairs, over those of a reference. Without one, it is their number. */
export const saco = overRows(
  { states: input.groups, actions: input.groups },
  { referencePairs: option.count(1) },
  ({ states, actions }, { referencePairs }) => states.splitBy(actions.ids).count / referencePairs,
);
