// Group-centred advantages, weighted by how hard the prompt is or by something of the sequence besides its reward.

import { reaches } from '../../core/passing.js';
import { centre, modulate, zScore } from '../blocks/normalize.js';
import { softmax, top } from '../blocks/select.js';
import { byLength, consensus } from '../blocks/shape.js';
import { overRows, overTokens } from '../define.js';
import * as input from '../inputs.js';
import { betaDensity, groupMeans, moments, overall } from '../math/statistics.js';
import { alongside, negated, only, outcomes, presence } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon, passingReward } from '../options.js';
import * as read from '../readers.js';

/** Group means that vary less than this differ only by rounding, and fit no Beta distribution. */
const MIN_VARIANCE = 1e-12;

/** Divides by the density, at the group's mean, of a Beta distribution fitted to the batch's group means. */
export const bnpo = overRows('batch', {
  inputs: { ...input.grouped, rewards: input.unitRewards },
  options: { maxWeight: option.positive(1e6) },
  formula({ rewards, groups }, { maxWeight }) {
    const means = moments(rewards, groups).mean;
    const { count, mean, squares } = overall(means);
    const variance = count > 1 ? squares / (count - 1) : 0;
    const concentration = variance > MIN_VARIANCE ? Math.max(0, (mean * (1 - mean)) / variance - 1) : 0;
    const density = betaDensity(1 + (concentration * mean) / 3, 1 + (concentration * (1 - mean)) / 3);
    const weights = groups.spread(means.map((mu) => Math.min(maxWeight, 1 / density(mu))));
    return modulate(centre(rewards, groups), { multiplier: (row) => weights[row] });
  },
});

/** Policy-specific hardness weighting: outcomes count as +1 and -1, and harder prompts weigh more. */
export const pshw = overRows('group', {
  inputs: input.grouped,
  options: { slope: option.number(-0.256), intercept: option.number(1.256), passingReward },
  formula({ rewards, groups }, { slope, intercept, passingReward }) {
    const signs = outcomes(rewards, passingReward).map((correct) => 2 * correct - 1);
    const means = groupMeans(signs, groups);
    return modulate(centre(signs, groups), { multiplier: (row) => intercept + slope * means[row] });
  },
});

/** Prefers the shorter correct rows and penalises wrong answers, then weighs by a logistic of difficulty. */
export const grpoLead = overRows('group', {
  inputs: { ...input.groupedWithLengths, answered: read.optional(read.flags) },
  options: {
    lengthPenalty: option.nonNegative(0.05),
    freeLength: option.nonNegative(4000),
    minWeight: option.nonNegative(0.4),
    maxWeight: option.nonNegative(1.5),
    midpoint: option.share(0.75),
    steepness: option.nonNegative(10),
    epsilon,
    passingReward,
  },
  formula({ rewards, groups, lengths, answered }, options) {
    const { lengthPenalty, freeLength, minWeight, maxWeight, midpoint, steepness, epsilon } = options;
    const correct = outcomes(rewards, options.passingReward);
    const isShortest = top(alongside(negated(lengths), rewards), groups, () => 3);
    const shortLengths = groups.spread(moments(lengths, groups, Float64Array.from(isShortest)).mean);
    const correctLengths = only(lengths, (row) => correct[row] === 1);
    const excess = zScore(correctLengths, groups, epsilon);
    const shaped = byLength(rewards, lengths, (reward, _, row) => {
      if (!correct[row]) return answered && !answered[row] ? 0 : -1;
      return shortLengths[row] > freeLength ? reward * Math.exp(-lengthPenalty * excess[row]) : reward;
    });

    const accuracy = groupMeans(correct, groups);
    const weight = (x: number) =>
      minWeight + (maxWeight - minWeight) / (1 + Math.exp(steepness * (x - midpoint)));
    const advantages = zScore(shaped, groups, epsilon);
    const multiplier = (row: number) => weight(advantages[row] > 0 ? accuracy[row] : 1 - accuracy[row]);
    return modulate(advantages, { multiplier });
  },
});

/**
 * Mixes GRPO (`local`) with the standing of the group's mean in the batch (`global`), by how much the
 * group's answers disagree. The method mixes two clipped losses with `weights` and 1 - `weights`;
 * `advantages` is the same mix, and equivalent wherever no clip is active.
 */
export const copo = overRows('batch', {
  inputs: { ...input.grouped, answers: input.answers },
  options: { steepness: option.nonNegative(5), midpoint: option.number(1), epsilon },
  formula({ rewards, groups, answers }, { steepness, midpoint, epsilon }) {
    const local = zScore(rewards, groups, epsilon);
    const standings = zScore(moments(rewards, groups).mean, undefined, epsilon);
    const global = alongside(groups.spread(standings), rewards);
    const { entropy } = consensus(answers, groups, presence(rewards));
    const bits = groups.spread(entropy.map((nats) => nats / Math.LN2));
    const weights = rewards.map((reward, row) =>
      reward ? 1 / (1 + Math.exp(steepness * (midpoint - bits[row]))) : 0,
    );
    const mixed = weights.map((weight, row) => weight * local[row] + (1 - weight) * global[row]);
    return { advantages: mixed, local, global, weights };
  },
});

/** Shrinks the advantages of a prompt by its semantic entropy: that of its answers, weighted by likelihood. */
export const seedGrpo = overTokens('group', {
  inputs: { ...input.grouped, answers: input.answers, logprobs: input.logprobs },
  options: { alpha: option.nonNegative(0.02), form: option.choice('linear', 'reciprocal') },
  formula({ rewards, groups, answers, logprobs, sequences }, { alpha, form }) {
    const likelihoods = softmax(alongside(sequences.means(logprobs), rewards), groups, 1);
    const { count } = moments(rewards, groups);
    const factors = consensus(answers, groups, likelihoods).entropy.map((entropy, group) => {
      const uncertainty = count[group] > 1 ? entropy / Math.log(count[group]) : 0;
      return form === 'linear' ? 1 - alpha * uncertainty : 1 / (1 + alpha * uncertainty);
    });
    return modulate(centre(rewards, groups), { multiplier: (row) => factors[groups.ids[row]] });
  },
});

/** A bonus for correct rows that were less likely than the others of their group. */
export const xrpo = overTokens('group', {
  inputs: { ...input.grouped, logprobs: input.logprobs },
  options: { noveltyWeight: option.nonNegative(2.5), limit: option.nonNegative(0.5), epsilon, passingReward },
  formula({ rewards, groups, logprobs, sequences }, { noveltyWeight, limit, epsilon, passingReward }) {
    const advantages = zScore(rewards, groups, epsilon);
    const likelihoods = centre(alongside(sequences.means(logprobs), rewards), groups).map(Math.exp);
    return modulate(advantages, {
      gate: (row) => reaches(rewards[row], passingReward) && !Number.isNaN(likelihoods[row]),
      bonus: (row) => Math.min(noveltyWeight * Math.max(1 - likelihoods[row], 0), limit * advantages[row]),
    });
  },
});

/** Favours the correct rows that ran code early. `codePositions` is where each first did; -1 if it did not. */
export const aspo = overRows('group', {
  inputs: {
    ...input.groupedWithLengths,
    codePositions: input.column('code_position', read.numbers({ min: -1 })),
  },
  options: { slope: option.number(-2), limit: option.nonNegative(0.7), epsilon, passingReward },
  formula({ rewards, groups, lengths, codePositions }, { slope, limit, epsilon, passingReward }) {
    const gate = (row: number) => reaches(rewards[row], passingReward) && codePositions[row] >= 0;
    const delays = centre(only(codePositions, gate), groups);
    const meanLengths = groupMeans(only(lengths, gate), groups);
    const bonus = (row: number) => (slope * delays[row]) / (meanLengths[row] || Infinity);
    return modulate(zScore(rewards, groups, epsilon), { gate, bonus, limit });
  },
});

/** APO's length regularisation (STCR): up to twice the penalty for wrong rows longer than the correct ones. */
export const apoAsymmetric = overRows('group', {
  inputs: input.groupedWithLengths,
  options: { base: option.number(1.00001, 1), epsilon, passingReward },
  formula({ rewards, groups, lengths }, { base, epsilon, passingReward }) {
    const isCorrect = (row: number) => reaches(rewards[row], passingReward);
    const correctLengths = groupMeans(only(lengths, isCorrect), groups);
    return modulate(zScore(rewards, groups, epsilon), {
      gate: (row) => !isCorrect(row) && lengths[row] > correctLengths[row],
      multiplier: (row) => 2 - base ** (correctLengths[row] - lengths[row]),
    });
  },
});
