// Rewards that depend on length.

import { invalid } from '../../core/errors.js';
import { reaches } from '../../core/passing.js';
import { zScore } from '../blocks/normalize.js';
import { byLength } from '../blocks/shape.js';
import { Groups } from '../core/groups.js';
import { groupMeans } from '../core/statistics.js';
import { finish, finishRewards, type Vector } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

/** Gives rewards: a penalty that grows from 0 to 1 over the last `buffer` tokens before `maxLength`. */
export const dapoOverlong = overRows(
  { rewards: input.scores, lengths: input.lengths },
  { maxLength: option.positive(20_480), buffer: option.positive(4096), factor: option.nonNegative(1) },
  ({ rewards, lengths }, { maxLength, buffer, factor }) => {
    if (buffer > maxLength) throw invalid('buffer', `at most maxLength (${maxLength})`, buffer);
    const penalty = (length: number) => factor * Math.max(0, (length - maxLength + buffer) / buffer);
    return finishRewards(byLength(rewards, lengths, (reward, length) => reward - penalty(length)));
  },
);

/** `budgets` is the length that each row's prompt asked for. */
const budgeted = { rewards: input.scores, lengths: input.lengths, budgets: input.lengths };
const budgeting = {
  maxLength: option.positive(4096),
  amplitude: option.positive(4),
  withinBudget: option.choice(['flat', 'tapered'], 'flat'),
  passingReward: option.passingReward,
};

interface Budgeting {
  maxLength: number;
  amplitude: number;
  withinBudget: 'flat' | 'tapered';
  passingReward: number;
}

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

/** Gives rewards: a correct row earns more under a smaller budget, and less for overrunning it. */
export const hbpoReward = overRows(budgeted, budgeting, (batch, options) =>
  finishRewards(budgetRewards(batch, options)),
);

/** GRPO of `hbpoReward`, plus how far the rows of the same budget fall short of its full reward. */
export const hbpo = overRows(
  { ...budgeted, groups: input.groups },
  { ...budgeting, epsilon: option.epsilon },
  (batch, options) => {
    const { groups, budgets } = batch;
    const rewards = budgetRewards(batch, options);
    const means = groupMeans(rewards, groups.splitBy(Groups.of(budgets).ids));
    const standing = zScore(rewards, groups, options.epsilon);
    return finish(standing.map((z, row) => z + means[row] - worth(budgets[row], options)));
  },
);
