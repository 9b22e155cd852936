// Methods that give rewards, to pass to an estimator. An unscored row stays NaN.

import { invalid } from '../../core/errors.js';
import { reaches } from '../../core/passing.js';
import type * as s from '../../core/schema.js';
import { zScore } from '../blocks/normalize.js';
import { byLength, combine, consensus, klPenalty, NONE } from '../blocks/shape.js';
import { overRows, overTokens } from '../define.js';
import * as input from '../inputs.js';
import { Groups } from '../math/groups.js';
import type { Sequences } from '../math/sequences.js';
import { groupMeans, moments, overall } from '../math/statistics.js';
import { alongside, clamp, minus, tabulate, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon, passingReward } from '../options.js';
import * as read from '../readers.js';

/** Worst-case optimization: the lowest score of an ensemble of reward models. */
export const wco = overRows('group', {
  gives: 'rewards',
  inputs: { parts: input.parts },
  formula: ({ parts }) => combine(parts, { reduce: 'min' }),
});

/** Uncertainty-weighted optimization: an ensemble's mean, less a multiple of its variance. */
export const uwo = overRows('group', {
  gives: 'rewards',
  inputs: { parts: input.parts },
  options: { variancePenalty: option.nonNegative(0.1) },
  formula: ({ parts }, { variancePenalty }) => combine(parts, { reduce: 'mean', variancePenalty }),
});

/** Adaptive exploration reward, for answers that list `candidates`. `ranks` is the first hit, from 1; 0 for none. */
export const aer = overRows('group', {
  gives: 'rewards',
  inputs: {
    candidates: input.column('candidates', read.numbers({ min: 1 }), 1),
    ranks: input.column('rank', read.numbers({ min: 0, absent: true })),
  },
  formula({ candidates, ranks }) {
    return ranks.map((rank, row) => {
      const count = candidates[row];
      if (rank > count) throw invalid(`ranks[${row}]`, `at most candidates[${row}] (${count})`, rank);
      return rank === 0 ? -1 / count : 1 / Math.sqrt(count * rank);
    });
  },
});

const penalised = { rewards: input.finalRewards, logprobs: input.logprobs, refLogprobs: input.refLogprobs };
const coefficient = option.nonNegative(0.001);

function zeroMasked(rewards: Vector, { mask }: Sequences): Vector {
  return rewards.map((reward, t) => (mask[t] ? reward : 0));
}

/** For each token: its reward, less a multiple of its log-ratio to the reference policy. */
export const klInReward = overTokens('group', {
  gives: 'tokenRewards',
  inputs: penalised,
  options: { coefficient },
  formula: ({ rewards, logprobs, refLogprobs, sequences }, { coefficient }) =>
    zeroMasked(klPenalty(rewards, logprobs, refLogprobs, coefficient), sequences),
});

/** `klInReward` with a coefficient that starts at the option's and is steered towards a `target` KL. */
export const adaptiveKlInReward = overTokens('batch', {
  gives: 'tokenRewards',
  inputs: { ...penalised, tracker: input.tracker },
  options: { coefficient, target: option.positive(0.1), horizon: option.positive(10_000) },
  formula({ rewards, logprobs, refLogprobs, sequences, tracker }, { coefficient: initial, target, horizon }) {
    const { coefficient } = tracker.read('adaptiveKlInReward', 'batch', { coefficient: initial });
    const logRatios = alongside(minus(logprobs, refLogprobs), rewards);
    const { count, mean } = overall(sequences.means(logRatios));
    if (count > 0) {
      const change = (clamp(mean / target - 1, -0.2, 0.2) * count) / horizon;
      tracker.write('adaptiveKlInReward', 'batch', { coefficient: coefficient * Math.max(1 + change, 0) });
    }
    return zeroMasked(klPenalty(rewards, logprobs, refLogprobs, coefficient), sequences);
  },
});

/** A penalty that grows from 0 to 1 over the last `buffer` tokens before `maxLength`. */
export const dapoOverlong = overRows('group', {
  gives: 'rewards',
  inputs: { rewards: input.rewards, lengths: input.lengths },
  options: {
    maxLength: option.positive(20_480),
    buffer: option.positive(4096),
    factor: option.nonNegative(1),
  },
  formula({ rewards, lengths }, { maxLength, buffer, factor }) {
    if (buffer > maxLength) throw invalid('buffer', `at most maxLength (${maxLength})`, buffer);
    const penalty = (length: number) => factor * Math.max(0, (length - maxLength + buffer) / buffer);
    return byLength(rewards, lengths, (reward, length) => reward - penalty(length));
  },
  lengthDefaults: (maxLength) => ({ maxLength, buffer: Math.ceil(maxLength / 5) }),
});

/** `budgets` is the length that each row's prompt asked for. */
const budgeted = {
  rewards: input.rewards,
  lengths: input.lengths,
  budgets: input.column('budget', read.counts),
};
const budgeting = {
  maxLength: option.positive(4096),
  amplitude: option.positive(4),
  withinBudget: option.choice('flat', 'tapered'),
  passingReward,
};

type Budgeting = s.OutputOf<typeof budgeting>;

function worth(length: number, { amplitude, maxLength }: Budgeting): number {
  return amplitude * Math.cos((Math.PI * length) / (2 * maxLength));
}

function budgetRewards(batch: Record<keyof typeof budgeted, Vector>, options: Budgeting): Vector {
  const { maxLength, withinBudget, passingReward } = options;
  return byLength(batch.rewards, batch.lengths, (reward, length, row) => {
    const budget = batch.budgets[row];
    if (!reaches(reward, passingReward) || length > maxLength) return 0;
    if (length <= budget && withinBudget === 'flat') return worth(budget, options);
    return Math.min(worth(length, options) - Math.abs(length - budget) / maxLength, worth(budget, options));
  });
}

/** A correct row earns more under a smaller budget, and less for overrunning it. */
export const hbpoReward = overRows('group', {
  gives: 'rewards',
  inputs: budgeted,
  options: budgeting,
  formula: budgetRewards,
});

/** GRPO of `hbpoReward`, plus how far the rows of the same budget fall short of its full reward. */
export const hbpo = overRows('group', {
  inputs: { ...budgeted, groups: input.groups },
  options: { ...budgeting, epsilon },
  formula(batch, options) {
    const { groups, budgets } = batch;
    const rewards = budgetRewards(batch, options);
    const means = groupMeans(rewards, groups.splitBy(Groups.of(budgets).ids));
    const standing = zScore(rewards, groups, options.epsilon);
    return standing.map((z, row) => z + means[row] - worth(budgets[row], options));
  },
});

// Rewards without labels, from how far the answers of a group agree. A row without an answer gets 0.

const votes = { answers: input.answers, groups: input.groups };

/** 1 for each row that has the answer of the row that `winner` names. No row has that of NONE. */
function agreement(answers: Int32Array, winner: (row: number) => number): Vector {
  return tabulate(answers.length, (row) => Number(answers[row] === answers[winner(row)]));
}

/** TTRL: 1 for the group's most common answer. The first seen wins a tie. */
export const majorityVote = overRows('group', {
  gives: 'rewards',
  inputs: votes,
  formula({ answers, groups }) {
    const { majority } = consensus(answers, groups);
    return agreement(answers, (row) => majority[groups.ids[row]]);
  },
});

/** A group holds rollouts of a question and of its paraphrase. Each side is judged by the other's majority. */
export const coReward = overRows('group', {
  gives: 'rewards',
  inputs: { ...votes, paraphrased: input.flagColumn('paraphrased') },
  formula({ answers, groups, paraphrased }) {
    const sides = groups.ids.map((group, row) => 2 * group + (paraphrased[row] ? 1 : 0));
    const { majority } = consensus(answers, new Groups(sides, 2 * groups.count));
    return agreement(answers, (row) => majority[sides[row] ^ 1]);
  },
});

/** The share of the group that gave the row's answer. A group in which no two rows agree gets 0. */
export const empo = overRows('group', {
  gives: 'rewards',
  inputs: votes,
  formula({ answers, groups }) {
    const { shares } = consensus(answers, groups);
    const { count, max } = moments(shares, groups);
    const anyAgree = (group: number) => max[group] > 1 / count[group];
    return shares.map((share, row) => (answers[row] !== NONE && anyAgree(groups.ids[row]) ? share : 0));
  },
});
