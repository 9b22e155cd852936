// Group-centred advantages, weighted by how hard or how uncertain the prompt is.

import { consensus } from '../blocks/consensus.js';
import { modulate } from '../blocks/modulate.js';
import { centre, zScore } from '../blocks/normalize.js';
import { softmax, top } from '../blocks/select.js';
import { byLength } from '../blocks/shape.js';
import { betaDensity } from '../core/beta.js';
import { Groups } from '../core/groups.js';
import { groupMeans, moments, variances } from '../core/statistics.js';
import { alongside, finish, negated, only, outcomes, presence } from '../core/vector.js';
import { overRows, overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon, passingReward } = option;

/** Group means that vary less than this differ only by rounding, and fit no Beta distribution. */
const MIN_VARIANCE = 1e-12;

/** Divides by the density, at the group's mean, of a Beta distribution fitted to the batch's group means. */
export const bnpo = overRows(
  { ...input.grouped, rewards: input.unitScores },
  { maxWeight: option.positive(1e6) },
  ({ rewards, groups }, { maxWeight }) => {
    const means = moments(rewards, groups).mean;
    const ofMeans = moments(means, Groups.whole(groups.count));
    const [mean, variance] = [ofMeans.mean[0], variances(ofMeans)[0]];
    const concentration = variance > MIN_VARIANCE ? Math.max(0, (mean * (1 - mean)) / variance - 1) : 0;
    const density = betaDensity(1 + (concentration * mean) / 3, 1 + (concentration * (1 - mean)) / 3);
    const weights = groups.spread(means.map((mu) => Math.min(maxWeight, 1 / density(mu))));
    return finish(modulate(centre(rewards, groups), { multiplier: (row) => weights[row] }));
  },
);

/** Policy-specific hardness weighting: outcomes count as +1 and -1, and harder prompts weigh more. */
export const pshw = overRows(
  input.grouped,
  { slope: option.number(-0.256), intercept: option.number(1.256), passingReward },
  ({ rewards, groups }, { slope, intercept, passingReward }) => {
    const signs = outcomes(rewards, passingReward).map((correct) => 2 * correct - 1);
    const means = groupMeans(signs, groups);
    return finish(modulate(centre(signs, groups), { multiplier: (row) => intercept + slope * means[row] }));
  },
);

/** Prefers the shorter correct rows and penalises wrong answers, then weighs by a logistic of difficulty. */
export const grpoLead = overRows(
  { ...input.groupedWithLengths, answered: input.optional(input.flags) },
  {
    lengthPenalty: option.nonNegative(0.05),
    freeLength: option.nonNegative(4000),
    minWeight: option.nonNegative(0.4),
    maxWeight: option.nonNegative(1.5),
    midpoint: option.share(0.75),
    steepness: option.nonNegative(10),
    epsilon,
    passingReward,
  },
  ({ rewards, groups, lengths, answered }, options) => {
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
    return finish(modulate(advantages, { multiplier }));
  },
);

/**
 * Mixes GRPO (`local`) with the standing of the group's mean in the batch (`global`), by how much the
 * group's answers disagree. The method mixes two clipped losses with `weights` and 1 - `weights`;
 * `advantages` is the same mix, and equivalent wherever no clip is active.
 */
export const copo = overRows(
  { ...input.grouped, answers: input.answers },
  { steepness: option.nonNegative(5), midpoint: option.number(1), epsilon },
  ({ rewards, groups, answers }, { steepness, midpoint, epsilon }) => {
    const local = zScore(rewards, groups, epsilon);
    const standings = zScore(moments(rewards, groups).mean, undefined, epsilon);
    const global = alongside(groups.spread(standings), rewards);
    const { entropy } = consensus(answers, groups, presence(rewards));
    const bits = groups.spread(entropy.map((nats) => nats / Math.LN2));
    const weights = rewards.map((reward, row) =>
      reward ? 1 / (1 + Math.exp(steepness * (midpoint - bits[row]))) : 0,
    );
    const mixed = weights.map((weight, row) => weight * local[row] + (1 - weight) * global[row]);
    return {
      advantages: finish(mixed),
      local: finish(local),
      global: finish(global),
      weights: finish(weights),
    };
  },
);

/** Shrinks the advantages of a prompt by its semantic entropy: that of its answers, weighted by likelihood. */
export const seedGrpo = overTokens(
  { ...input.grouped, answers: input.answers, logprobs: input.tokenValues },
  { alpha: option.nonNegative(0.02), form: option.choice(['linear', 'reciprocal'], 'linear') },
  ({ rewards, groups, answers, logprobs, sequences }, { alpha, form }) => {
    const likelihoods = softmax(alongside(sequences.means(logprobs), rewards), groups, 1);
    const { count } = moments(rewards, groups);
    const factors = consensus(answers, groups, likelihoods).entropy.map((entropy, group) => {
      const uncertainty = count[group] > 1 ? entropy / Math.log(count[group]) : 0;
      return form === 'linear' ? 1 - alpha * uncertainty : 1 / (1 + alpha * uncertainty);
    });
    return finish(modulate(centre(rewards, groups), { multiplier: (row) => factors[groups.ids[row]] }));
  },
);
