// Which rows to train on, and with what weight. A mask holds 1 for a row to keep, and 0 for an unscored one.

import { reaches } from '../../core/passing.js';
import { seededUniforms } from '../../core/random.js';
import { centre } from '../blocks/normalize.js';
import { resample, softmax, top, where } from '../blocks/select.js';
import { notAnEstimator, overRows, overTokens } from '../define.js';
import * as input from '../inputs.js';
import { Groups } from '../math/groups.js';
import { deviations, moments, overall } from '../math/statistics.js';
import { alongside, flagsWhere, negated, only, outcomes, tabulate, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import { passingReward, seed } from '../options.js';

const CHOOSES_ROWS = notAnEstimator('chooses rows and gives no advantages');

const uniforms = (count: number, seed: number) => tabulate(count, seededUniforms(seed));

/** DAPO's filter: keeps the groups whose rewards differ, and groups of one. */
export const dynamicSampling = overRows(CHOOSES_ROWS, {
  inputs: input.grouped,
  formula({ rewards, groups }) {
    const { count, min, max } = moments(rewards, groups);
    return where(rewards, groups, (group) => min[group] < max[group] || count[group] === 1);
  },
});

/** Keeps the groups whose rewards vary enough. `sources` marks the rows whose prefixes become new prompts. */
export const restGrpo = overRows(CHOOSES_ROWS, {
  inputs: input.grouped,
  options: { minStd: option.nonNegative(0.05), minBestReward: option.number(0.9) },
  formula({ rewards, groups }, { minStd, minBestReward }) {
    const stds = deviations(moments(rewards, groups), 'population');
    const keep = where(rewards, groups, (group) => stds[group] >= minStd);
    const worthy = only(rewards, (row) => keep[row] > 0 && reaches(rewards[row], minBestReward));
    return { keep, sources: top(worthy, groups, () => 1) };
  },
});

/** Keeps the best row of each group, and one other. */
export const pfPpo = overRows(CHOOSES_ROWS, {
  inputs: input.grouped,
  options: { other: option.choice('random', 'worst'), seed },
  formula({ rewards, groups }, { other, seed }) {
    const best = top(rewards, groups, () => 1);
    const appeal = other === 'worst' ? negated(rewards) : alongside(uniforms(rewards.length, seed), rewards);
    const rest = only(appeal, (row) => !best[row]);
    const second = top(rest, groups, () => 1);
    return best.map((isBest, row) => isBest | second[row]);
  },
});

/** verl's PF-PPO: the indices of a new batch, drawn with replacement from the scored rows, and as many. */
export const pfPpoResample = overRows(CHOOSES_ROWS, {
  inputs: { rewards: input.rewards },
  options: { weighting: option.choice('power', 'extremes', 'best'), power: option.number(2, 0, 6), seed },
  formula({ rewards }, { weighting, power, seed }) {
    const { min, max } = overall(rewards);
    const weigh = {
      power: (reward: number) => Math.abs(reward) ** power,
      extremes: (reward: number) => Number(reward === min || reward === max),
      best: (reward: number) => (reward === max ? 0.4 : 0.1),
    }[weighting];
    const weights = rewards.map((reward) => weigh(reward) + 1e-8);
    return resample(alongside(weights, rewards), Groups.whole(rewards.length), seed);
  },
});

/** Drops random rows below their group's mean until they do not outnumber the rest, and centres again. */
export const balancedDrop = overRows('group', {
  inputs: input.grouped,
  options: { seed },
  formula({ rewards, groups }, { seed }) {
    const centred = centre(rewards, groups);
    const others = moments(outcomes(centred, 0), groups).sum;
    const lots = only(uniforms(rewards.length, seed), (row) => centred[row] < 0);
    const spared = top(lots, groups, (_, group) => others[group]);
    const keep = flagsWhere(rewards.length, (row) => centred[row] >= 0 || spared[row] > 0);
    const kept = only(rewards, (row) => keep[row] > 0);
    return { advantages: centre(kept, groups), keep };
  },
});

/**
 * The weights that DRPO's gradient puts on each row's mean logprob. In a group with both outcomes, the
 * correct rows share +1, favouring the short, and the wrong rows share -1, favouring the likely.
 */
export const drpo = overTokens('group', {
  inputs: { ...input.grouped, logprobs: input.logprobs },
  options: {
    maxLength: option.positive(8192),
    lengthTemperature: option.positive(0.1),
    temperature: option.positive(10),
    passingReward,
  },
  formula({ rewards, groups, logprobs, sequences }, options) {
    const { maxLength, lengthTemperature, temperature, passingReward } = options;
    const likelihoods = sequences.means(logprobs);
    const correct = alongside(outcomes(rewards, passingReward), likelihoods);
    const brevity = sequences.lengths().map((length) => 1 - length / maxLength);
    const among = (outcome: number, values: Vector) => only(values, (row) => correct[row] === outcome);
    const credit = softmax(among(1, brevity), groups, lengthTemperature);
    const blame = softmax(among(0, likelihoods), groups, temperature);
    const { min, max } = moments(correct, groups);
    const mixed = where(correct, groups, (group) => min[group] < max[group]);
    return correct.map((isCorrect, row) => mixed[row] * (isCorrect ? credit[row] : -blame[row]));
  },
  lengthDefaults: (maxLength) => ({ maxLength }),
});
