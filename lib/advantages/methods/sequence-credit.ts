// GRPO, adjusted for each sequence by something besides its reward.

import { reaches } from '../../core/passing.js';
import { modulate } from '../blocks/modulate.js';
import { centre, zScore } from '../blocks/normalize.js';
import { groupMeans } from '../core/statistics.js';
import { alongside, finish, only } from '../core/vector.js';
import { overRows, overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon, passingReward } = option;

/** A bonus for correct rows that were less likely than the others of their group. */
export const xrpo = overTokens(
  { ...input.grouped, logprobs: input.tokenValues },
  { noveltyWeight: option.nonNegative(2.5), limit: option.nonNegative(0.5), epsilon, passingReward },
  ({ rewards, groups, logprobs, sequences }, { noveltyWeight, limit, epsilon, passingReward }) => {
    const advantages = zScore(rewards, groups, epsilon);
    const likelihoods = centre(alongside(sequences.means(logprobs), rewards), groups).map(Math.exp);
    const sharpened = modulate(advantages, {
      gate: (row) => reaches(rewards[row], passingReward) && !Number.isNaN(likelihoods[row]),
      bonus: (row) => Math.min(noveltyWeight * Math.max(1 - likelihoods[row], 0), limit * advantages[row]),
    });
    return finish(sharpened);
  },
);

/** Favours the correct rows that ran code early. `codePositions` is where each first did; -1 if it did not. */
export const aspo = overRows(
  { ...input.groupedWithLengths, codePositions: input.numbers({ min: -1 }) },
  { slope: option.number(-2), limit: option.nonNegative(0.7), epsilon, passingReward },
  ({ rewards, groups, lengths, codePositions }, { slope, limit, epsilon, passingReward }) => {
    const gate = (row: number) => reaches(rewards[row], passingReward) && codePositions[row] >= 0;
    const delays = centre(only(codePositions, gate), groups);
    const meanLengths = groupMeans(only(lengths, gate), groups);
    const bonus = (row: number) => (slope * delays[row]) / (meanLengths[row] || Infinity);
    return finish(modulate(zScore(rewards, groups, epsilon), { gate, bonus, limit }));
  },
);

/** APO's length regularisation (STCR): up to twice the penalty for wrong rows longer than the correct ones. */
export const apoAsymmetric = overRows(
  input.groupedWithLengths,
  { base: option.number(1.00001, 1), epsilon, passingReward },
  ({ rewards, groups, lengths }, { base, epsilon, passingReward }) => {
    const isCorrect = (row: number) => reaches(rewards[row], passingReward);
    const correctLengths = groupMeans(only(lengths, isCorrect), groups);
    const penalised = modulate(zScore(rewards, groups, epsilon), {
      gate: (row) => !isCorrect(row) && lengths[row] > correctLengths[row],
      multiplier: (row) => 2 - base ** (correctLengths[row] - lengths[row]),
    });
    return finish(penalised);
  },
);
