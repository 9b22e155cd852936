// One advantage for each sequence, from a baseline and a scale, or for the best of a set of samples.

import { centre, normalize, whiten, zScore } from '../blocks/normalize.js';
import { combine, consensus } from '../blocks/shape.js';
import { batchIf, notAnEstimator, overRows } from '../define.js';
import * as input from '../inputs.js';
import { Groups } from '../math/groups.js';
import { deviations, moments } from '../math/statistics.js';
import { alongside, outcomes, presence } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon, passingReward } from '../options.js';
import * as read from '../readers.js';

const singleton = option.choice('zero', 'raw');

/** (reward - group mean) / (group standard deviation + epsilon). */
export const grpo = overRows('group', {
  inputs: input.grouped,
  options: { epsilon, std: option.choice('sample', 'population'), singleton },
  formula: ({ rewards, groups }, { std, ...rest }) => normalize(rewards, { groups, scale: std, ...rest }),
});

/** The reward itself, less a constant. */
export const reward = overRows('group', {
  inputs: { rewards: input.rewards },
  options: { baseline: option.number(0) },
  formula: ({ rewards }, { baseline }) => rewards.map((value) => value - baseline),
});

/** Reward - group mean. */
export const drGrpo = overRows('group', {
  inputs: input.grouped,
  options: { singleton },
  formula: ({ rewards, groups }, { singleton }) => normalize(rewards, { groups, singleton }),
});

/** Reward - the mean of the others in the group. */
export const rloo = overRows('group', {
  inputs: input.grouped,
  options: { singleton },
  formula: ({ rewards, groups }, { singleton }) =>
    normalize(rewards, { groups, baseline: 'leave-one-out', singleton }),
});

/** Reward - the group's mean, weighted by length. */
export const opo = overRows('group', {
  inputs: input.groupedWithLengths,
  formula: ({ rewards, groups, lengths }) => normalize(rewards, { groups, weights: lengths }),
});

/** Centred in the group, and scaled by the standard deviation of the whole batch. */
export const litePpo = overRows('batch', {
  inputs: input.grouped,
  options: { epsilon },
  formula: ({ rewards, groups }, { epsilon }) =>
    normalize(rewards, { groups, scale: 'sample', scaleGroups: Groups.whole(rewards.length), epsilon }),
});

/** Centred in the group, then whitened over the tokens of the batch. */
export const reinforcePlusPlusBaseline = overRows('batch', {
  inputs: input.groupedWithLengths,
  formula: ({ rewards, groups, lengths }) => whiten(centre(rewards, groups), lengths),
});

/** GRPO with an imagined best reward in each group, so that a group that is all wrong still teaches. */
export const ngrpo = overRows('group', {
  inputs: input.grouped,
  options: { epsilon, virtualReward: option.number(1) },
  formula: ({ rewards, groups }, { epsilon, virtualReward }) =>
    normalize(rewards, { groups, scale: 'sample', epsilon, virtual: [virtualReward] }),
});

/** Centred in the group, and divided by the share of groups whose rewards vary. */
export const gpg = overRows('batch', {
  inputs: input.grouped,
  options: { epsilon: option.nonNegative(1e-5), minStd: option.nonNegative(1e-5) },
  formula({ rewards, groups }, { epsilon, minStd }) {
    const ofGroups = moments(rewards, groups);
    const varying = deviations(ofGroups).filter((std) => std > minStd).length;
    const share = varying / ofGroups.count.filter((count) => count > 0).length;
    return normalize(rewards, { groups, scale: rewards.map(() => share), epsilon });
  },
});

/** GRPO for each reward part, then their weighted sum, standardised over the batch. */
export const gdpo = overRows(batchIf('batchNormalize'), {
  inputs: { parts: input.parts, groups: input.groups },
  options: { epsilon, weights: option.weights, batchNormalize: option.flag(true) },
  formula({ parts, groups }, { epsilon, weights, batchNormalize }) {
    const standardised = new Map([...parts].map(([name, part]) => [name, zScore(part, groups, epsilon)]));
    const sum = combine(standardised, { reduce: 'sum', weights });
    return batchNormalize ? zScore(sum, undefined, epsilon) : sum;
  },
});

const positivePart = (margin: number) => Math.max(margin, 0);

/** The best row of a group gets its margin over the second best, and the others 0. */
export const poppy = overRows('group', {
  inputs: input.grouped,
  formula: ({ rewards, groups }) => normalize(rewards, { groups, baseline: 'runner-up' }).map(positivePart),
});

/** `poppy`, over the group's standard deviation. */
export const passAtKBest = overRows('group', {
  inputs: input.grouped,
  options: { epsilon },
  formula: ({ rewards, groups }, { epsilon }) =>
    normalize(rewards, { groups, baseline: 'runner-up', scale: 'sample', epsilon }).map(positivePart),
});

/** C(wrong, draws) / C(size, draws). */
function chanceAllWrong(size: number, wrong: number, draws: number): number {
  let chance = 1;
  for (let i = 0; i < draws && chance > 0; i++) chance *= (wrong - i) / (size - i);
  return chance;
}

/** The standardised pass@k of all k-subsets of a group, averaged over the subsets that hold the row. */
export const passAtK = overRows('group', {
  inputs: input.grouped,
  options: { k: option.count(2), epsilon, passingReward },
  formula({ rewards, groups }, { k, epsilon, passingReward }) {
    const correct = outcomes(rewards, passingReward);
    const advantages = new Float64Array(rewards.length);
    groups.forEach(correct, (rows) => {
      const size = rows.length;
      const wrong = rows.reduce((sum, row) => sum + 1 - correct[row], 0);
      if (wrong < k || wrong === size) return; // every subset passes, or none
      const fails = chanceAllWrong(size, wrong, k);
      const failsGivenWrong = chanceAllWrong(size - 1, wrong - 1, k - 1);
      const scale = Math.sqrt(fails * (1 - fails)) + epsilon;
      for (const row of rows) advantages[row] = (correct[row] ? fails : fails - failsGivenWrong) / scale;
    });
    return advantages;
  },
});

/**
 * Polychromic PPO. A set scores its mean reward times the diversity of its `answers`, and its rows get that
 * less the mean score of the group's sets. A rollout that is in several sets has a row in each.
 */
export const polychromic = overRows(notAnEstimator('needs a measure of how episodes differ'), {
  inputs: { ...input.grouped, sets: read.labels, answers: input.answers },
  options: { diversity: option.choice('distinct', 'beyond-first') },
  formula({ rewards, groups, sets: labels, answers }, { diversity }) {
    const sets = groups.splitBy(labels.ids);
    const { count, mean } = moments(rewards, sets);
    const { shares } = consensus(answers, sets, presence(rewards));
    // Over a set, the mean of 1 / share is the number of distinct answers.
    const rarities = alongside(shares, rewards).map((share) => 1 / share);
    const distinct = moments(rarities, sets).mean.map(Math.round);
    const first = diversity === 'distinct' ? 0 : 1;
    const scores = mean.map(
      (reward, set) => reward * (distinct[set] > 1 ? (distinct[set] - first) / (count[set] - first) : 0),
    );
    const centred = centre(scores, Groups.of(sets.gather(groups.ids)));
    return alongside(sets.spread(centred), rewards);
  },
});
