// One advantage for each sequence, from a baseline and a scale.

import { centre, normalize, whiten, zScore } from '../blocks/normalize.js';
import { combine } from '../blocks/shape.js';
import { Groups } from '../core/groups.js';
import { deviations, moments } from '../core/statistics.js';
import { finish } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon } = option;
const singleton = option.choice(['zero', 'raw'], 'zero');

/** (reward - group mean) / (group standard deviation + epsilon). */
export const grpo = overRows(
  input.grouped,
  { epsilon, std: option.choice(['sample', 'population'], 'sample'), singleton },
  ({ rewards, groups }, { std, ...rest }) => finish(normalize(rewards, { groups, scale: std, ...rest })),
);

/** Reward - group mean. */
export const drGrpo = overRows(input.grouped, { singleton }, ({ rewards, groups }, { singleton }) =>
  finish(normalize(rewards, { groups, singleton })),
);

/** Reward - the mean of the others in the group. */
export const rloo = overRows(input.grouped, { singleton }, ({ rewards, groups }, { singleton }) =>
  finish(normalize(rewards, { groups, baseline: 'leave-one-out', singleton })),
);

/** Reward - the group's mean, weighted by length. */
export const opo = overRows(input.groupedWithLengths, {}, ({ rewards, groups, lengths }) =>
  finish(normalize(rewards, { groups, weights: lengths })),
);

/** Centred in the group, and scaled by the standard deviation of the whole batch. */
export const litePpo = overRows(input.grouped, { epsilon }, ({ rewards, groups }, { epsilon }) =>
  finish(normalize(rewards, { groups, scale: 'sample', scaleGroups: Groups.whole(rewards.length), epsilon })),
);

/** Centred in the group, then whitened over the tokens of the batch. */
export const reinforcePlusPlusBaseline = overRows(
  input.groupedWithLengths,
  {},
  ({ rewards, groups, lengths }) => finish(whiten(centre(rewards, groups), lengths)),
);

/** GRPO with an imagined best reward in each group, so that a group that is all wrong still teaches. */
export const ngrpo = overRows(
  input.grouped,
  { epsilon, virtualReward: option.number(1) },
  ({ rewards, groups }, { epsilon, virtualReward }) =>
    finish(normalize(rewards, { groups, scale: 'sample', epsilon, virtual: [virtualReward] })),
);

/** Centred in the group, and divided by the share of groups whose rewards vary. */
export const gpg = overRows(
  input.grouped,
  { epsilon: option.nonNegative(1e-5), minStd: option.nonNegative(1e-5) },
  ({ rewards, groups }, { epsilon, minStd }) => {
    const ofGroups = moments(rewards, groups);
    const varying = deviations(ofGroups).filter((std) => std > minStd).length;
    const share = varying / ofGroups.count.filter((count) => count > 0).length;
    return finish(normalize(rewards, { groups, scale: rewards.map(() => share), epsilon }));
  },
);

/** GRPO for each reward part, then their weighted sum, standardised over the batch. */
export const gdpo = overRows(
  { parts: input.parts, groups: input.groups },
  { epsilon, weights: option.weights, batchNormalize: option.flag(true) },
  ({ parts, groups }, { epsilon, weights, batchNormalize }) => {
    const standardised = new Map([...parts].map(([name, part]) => [name, zScore(part, groups, epsilon)]));
    const sum = combine(standardised, { reduce: 'sum', weights });
    return finish(batchNormalize ? zScore(sum, undefined, epsilon) : sum);
  },
);
