import { expect } from 'vitest';
import type { Columns, Row } from '../batch.js';
import {
  centred,
  eachRow,
  type Formula,
  groupsOf,
  isCorrect,
  isScored,
  meanLogprob,
  rewardsOf,
  std,
  sum,
} from './plain.js';

const grouped = (c: Columns) => c.grouped;
const bestOf = (group: Row[]) => group.find((row) => row.reward === Math.max(...rewardsOf(group)));
const worstOf = (group: Row[]) => group.find((row) => row.reward === Math.min(...rewardsOf(group)));

export const filterFormulas: Record<string, Formula> = {
  dynamicSampling: {
    input: grouped,
    expected: ({ rows }) =>
      eachRow(rows, (_, group) => Number(group.length === 1 || new Set(rewardsOf(group)).size > 1)),
  },
  restGrpo: {
    input: grouped,
    variants: [{ minStd: 0.25, minBestReward: 0.5 }],
    expected({ rows }, { minStd = 0.05, minBestReward = 0.9 }) {
      const stays = (group: Row[]) => std(rewardsOf(group), 0) >= minStd;
      return {
        keep: eachRow(rows, (_, group) => Number(stays(group))),
        sources: eachRow(rows, (row, group) =>
          Number(stays(group) && row === bestOf(group) && row.reward >= minBestReward),
        ),
      };
    },
  },
  pfPpo: {
    input: grouped,
    variants: [{ other: 'worst' }],
    expected: ({ rows, actual }, { other = 'random' }) =>
      eachRow(rows, (row, group) => {
        const rest = group.filter((member) => member !== bestOf(group));
        const drawn = rest.find((member) => actual[rows.indexOf(member)]) ?? rest[0];
        return Number(row === bestOf(group) || row === (other === 'worst' ? worstOf(rest) : drawn));
      }),
  },
  // How often each row is drawn is tested with the other random methods.
  pfPpoResample: {
    input: (c) => ({ rewards: c.grouped.rewards }),
    expected: ({ rows, actual }) =>
      rows.filter(isScored).map((_, i) => (isScored(rows[actual[i]]) ? actual[i] : -1)),
  },
  balancedDrop: {
    input: grouped,
    expected({ rows, actual }) {
      const { keep } = actual as { keep: Uint8Array };
      const isKept = (row: Row) => keep[rows.indexOf(row)] === 1;
      for (const group of groupsOf(rows)) {
        const below = group.filter((row) => centred(row, group) < 0);
        expect(below.filter(isKept)).toHaveLength(Math.min(below.length, group.length - below.length));
      }
      return {
        keep: eachRow(rows, (row, group) => Number(centred(row, group) >= 0 || isKept(row))),
        advantages: eachRow(rows, (row, group) => (isKept(row) ? centred(row, group.filter(isKept)) : 0)),
      };
    },
  },
  drpo: {
    input: (c) => ({ ...c.packed, ...c.grouped, logprobs: c.logprobs }),
    variants: [{ maxLength: 12, lengthTemperature: 0.5, temperature: 1 }],
    // The slope of the paper's objective in each row's mean logprob, by central differences.
    expected: ({ rows }, { maxLength = 8192, lengthTemperature = 0.1, temperature = 10 }) =>
      eachRow(rows, (row, scored) => {
        const group = scored.filter((member) => member.tokens.length > 0);
        const [right, wrong] = [group.filter(isCorrect), group.filter((member) => !isCorrect(member))];
        if (right.length === 0 || wrong.length === 0) return 0;
        const weights = right.map((member) =>
          Math.exp((1 - member.tokens.length / maxLength) / lengthTemperature),
        );
        const objective = (shift: number) => {
          const s = (member: Row) => meanLogprob(member) + (member === row ? shift : 0);
          const credit = sum(right.map((member, i) => weights[i] * s(member))) / sum(weights);
          return (
            credit - temperature * Math.log(sum(wrong.map((member) => Math.exp(s(member) / temperature))))
          );
        };
        return (objective(1e-4) - objective(-1e-4)) / 2e-4;
      }),
  },
};
