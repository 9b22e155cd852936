import type { Columns, Row } from '../batch.js';
import {
  clustersOf,
  eachRow,
  eachToken,
  entropyOf,
  type Formula,
  isCorrect,
  mean,
  variance,
  z,
} from './plain.js';

const votes = (c: Columns) => ({ answers: c.answers, groups: c.groups });
const peersOf = (row: Row, rows: Row[]) => rows.filter((other) => other.group === row.group);

function majorityOf(rows: Row[]): number | undefined {
  const clusters = clustersOf(rows.filter((row) => row.answer >= 0));
  return clusters.sort((a, b) => b.length - a.length)[0]?.[0].answer;
}

function overParts(rows: Row[], formula: (scores: number[]) => number): number[] {
  return rows.map((row) =>
    row.parts.some(Number.isFinite) ? formula(row.parts.filter(Number.isFinite)) : NaN,
  );
}

const budgetOf = (row: Row) => [512, 1024, 2560][row.subgroup];
const budgeted = (c: Columns) => ({
  rewards: c.grouped.rewards,
  lengths: c.lengths,
  budgets: c.integers(budgetOf),
});

function budgeting({ maxLength = 4096, amplitude = 4, withinBudget = 'flat' }) {
  const f = (n: number) => amplitude * Math.cos((Math.PI * n) / (2 * maxLength));
  const reward = (row: Row) => {
    if (!isCorrect(row) || row.length > maxLength) return 0;
    const over = f(row.length) - Math.abs(row.length - budgetOf(row)) / maxLength;
    if (withinBudget === 'tapered') return Math.min(over, f(budgetOf(row)));
    return row.length <= budgetOf(row) ? f(budgetOf(row)) : over;
  };
  return { f, reward };
}

export const rewardFormulas: Record<string, Formula> = {
  wco: {
    input: (c) => ({ parts: c.parts }),
    expected: ({ rows }) => overParts(rows, (scores) => Math.min(...scores)),
  },
  uwo: {
    input: (c) => ({ parts: c.parts }),
    variants: [{ variancePenalty: 0.5 }],
    expected: ({ rows }, { variancePenalty = 0.1 }) =>
      overParts(rows, (scores) => mean(scores) - variancePenalty * variance(scores, 0)),
  },
  aer: {
    input: (c) => ({ candidates: c.integers((row) => row.candidates), ranks: c.integers((row) => row.rank) }),
    expected: ({ rows }) =>
      rows.map(({ candidates, rank }) => (rank ? (candidates * rank) ** -0.5 : -1 / candidates)),
  },
  klInReward: {
    input: (c) => ({
      ...c.packed,
      rewards: c.tokenRewards,
      logprobs: c.logprobs,
      refLogprobs: c.refLogprobs,
    }),
    variants: [{ coefficient: 0.5 }],
    expected: ({ rows }, { coefficient = 0.001 }) =>
      eachToken(
        rows,
        (token) => token.reward - coefficient * (token.logprob - token.refLogprob),
        () => NaN,
      ),
  },
  dapoOverlong: {
    input: (c) => ({ rewards: c.grouped.rewards, lengths: c.lengths.map((length) => 2 * length) }),
    variants: [{ maxLength: 6000, buffer: 1000, factor: 0.5 }],
    expected: ({ rows }, { maxLength = 20_480, buffer = 4096, factor = 1 }) =>
      rows.map((row) => row.reward + factor * Math.min(0, (maxLength - buffer - 2 * row.length) / buffer)),
  },
  hbpoReward: {
    input: budgeted,
    variants: [{ withinBudget: 'tapered', maxLength: 8000, amplitude: 1 }],
    expected: ({ rows }, options) => eachRow(rows, budgeting(options).reward, NaN),
  },
  hbpo: {
    input: (c) => ({ ...budgeted(c), groups: c.groups }),
    expected({ rows }, options) {
      const { f, reward } = budgeting(options);
      return eachRow(rows, (row, group) => {
        const subgroup = group.filter((other) => budgetOf(other) === budgetOf(row));
        return z(reward(row), group.map(reward)) + mean(subgroup.map(reward)) - f(budgetOf(row));
      });
    },
  },
  majorityVote: {
    input: votes,
    expected: ({ rows }) => rows.map((row) => Number(row.answer === majorityOf(peersOf(row, rows)))),
  },
  coReward: {
    input: (c) => ({ ...votes(c), paraphrased: c.flags }),
    expected: ({ rows }) =>
      rows.map((row) =>
        Number(row.answer === majorityOf(peersOf(row, rows).filter((other) => other.flag !== row.flag))),
      ),
  },
  empo: {
    input: votes,
    expected: ({ rows }) =>
      rows.map((row) => {
        const group = peersOf(row, rows);
        const entropy = entropyOf(clustersOf(group).map((cluster) => cluster.length));
        if (row.answer < 0 || entropy > Math.log(group.length) - 1e-9) return 0;
        return group.filter((other) => other.answer === row.answer).length / group.length;
      }),
  },
};
