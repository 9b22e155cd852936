import type { Columns, Row } from '../batch.js';
import {
  centred,
  clip,
  clustersOf,
  eachRow,
  entropyOf,
  type Formula,
  groupOf,
  groupsOf,
  grpo,
  isCorrect,
  isScored,
  lengthsOf,
  mean,
  meanLogprob,
  rewardsOf,
  std,
  sum,
  variance,
  whitener,
  z,
} from './plain.js';

const grouped = (c: Columns) => c.grouped;
const withLengths = (c: Columns) => ({ ...c.grouped, lengths: c.lengths });
const groupMeans = (rows: Row[]) =>
  groupsOf(rows).flatMap((group) => (group.length ? mean(rewardsOf(group)) : []));

function subsets<T>(items: T[], k: number): T[][] {
  if (k === 0) return [[]];
  return items.flatMap((item, i) => subsets(items.slice(i + 1), k - 1).map((rest) => [item, ...rest]));
}

function margin(row: Row, group: Row[]): number {
  const others = rewardsOf(group.filter((other) => other !== row));
  return others.length > 0 ? Math.max(0, row.reward - Math.max(...others)) : 0;
}

/** The Beta function by the midpoint rule, after x = sin² u has smoothed its ends. */
function betaFunction(a: number, b: number): number {
  const step = Math.PI / 2 / 20_000;
  const us = Array.from({ length: 20_000 }, (_, i) => (i + 0.5) * step);
  return step * sum(us.map((u) => 2 * Math.sin(u) ** (2 * a - 1) * Math.cos(u) ** (2 * b - 1)));
}

export const groupFormulas: Record<string, Formula> = {
  reward: {
    input: (c) => ({ rewards: c.grouped.rewards }),
    variants: [{ baseline: 0.5 }],
    expected: ({ rows }, { baseline = 0 }) => rows.map((row) => (isScored(row) ? row.reward - baseline : 0)),
  },
  grpo: {
    input: grouped,
    variants: [{ epsilon: 0.1, std: 'population', singleton: 'raw' }],
    expected: ({ rows }, { epsilon = 1e-6, std: divisor = 'sample', singleton = 'zero' }) =>
      eachRow(rows, (row, group) => {
        if (group.length === 1 && singleton === 'raw') return row.reward;
        return centred(row, group) / (std(rewardsOf(group), divisor === 'sample' ? 1 : 0) + epsilon);
      }),
  },
  drGrpo: { input: grouped, expected: ({ rows }) => eachRow(rows, centred) },
  rloo: {
    input: grouped,
    expected: ({ rows }) =>
      eachRow(rows, (row, group) =>
        group.length > 1
          ? centred(
              row,
              group.filter((other) => other !== row),
            )
          : 0,
      ),
  },
  opo: {
    input: withLengths,
    expected: ({ rows }) =>
      eachRow(
        rows,
        (row, group) => row.reward - sum(group.map((r) => r.length * r.reward)) / sum(lengthsOf(group)),
      ),
  },
  litePpo: {
    input: grouped,
    variants: [{ epsilon: 0.1 }],
    expected({ rows }, { epsilon = 1e-6 }) {
      const scale = std(rewardsOf(rows.filter(isScored))) + epsilon;
      return eachRow(rows, (row, group) => centred(row, group) / scale);
    },
  },
  reinforcePlusPlusBaseline: {
    input: withLengths,
    expected({ rows }) {
      const entries = rows
        .filter(isScored)
        .map((row) => ({ value: centred(row, groupOf(row, rows)), count: row.length }));
      const whiten = whitener(entries);
      return eachRow(rows, (row, group) => whiten(centred(row, group)));
    },
  },
  ngrpo: {
    input: grouped,
    variants: [{ virtualReward: 2, epsilon: 0.1 }],
    expected: ({ rows }, { virtualReward = 1, epsilon = 1e-6 }) =>
      eachRow(rows, (row, group) => z(row.reward, [...rewardsOf(group), virtualReward], epsilon)),
  },
  gpg: {
    input: grouped,
    variants: [{ minStd: 0.4, epsilon: 0.1 }],
    expected({ rows }, { minStd = 1e-5, epsilon = 1e-5 }) {
      const groups = groupsOf(rows).filter((group) => group.length > 0);
      const share = groups.filter((group) => std(rewardsOf(group)) > minStd).length / groups.length;
      return eachRow(rows, (row, group) => centred(row, group) / (share + epsilon));
    },
  },
  gdpo: {
    input: (c) => ({ parts: c.parts, groups: c.groups }),
    variants: [{ weights: { b: 0.25 }, batchNormalize: false, epsilon: 0.1 }],
    expected({ rows }, { weights = { b: 1 }, batchNormalize = true, epsilon = 1e-6 }) {
      const sums = rows.map((row) => {
        const terms = row.parts.flatMap((score, k) => {
          const peers = rows.filter((other) => other.group === row.group).map((other) => other.parts[k]);
          const weight = k === 1 ? weights.b : 1;
          return Number.isNaN(score) ? [] : weight * z(score, peers.filter(Number.isFinite), epsilon);
        });
        return terms.length > 0 ? sum(terms) : NaN;
      });
      const present = sums.filter(Number.isFinite);
      return sums.map((total) =>
        Number.isNaN(total) ? 0 : batchNormalize ? z(total, present, epsilon) : total,
      );
    },
  },
  poppy: { input: grouped, expected: ({ rows }) => eachRow(rows, margin) },
  passAtKBest: {
    input: grouped,
    expected: ({ rows }) =>
      eachRow(rows, (row, group) => margin(row, group) / (std(rewardsOf(group)) + 1e-6)),
  },
  passAtK: {
    input: grouped,
    variants: [{ k: 1 }, { k: 3, passingReward: 0.5, epsilon: 0.1 }],
    // By enumeration, where the method has a closed form.
    expected: ({ rows }, { k = 2, passingReward = 1, epsilon = 1e-6 }) =>
      eachRow(rows, (row, group) => {
        if (group.length < k) return 0;
        const passes = (set: Row[]) => Number(set.some((member) => member.reward >= passingReward));
        const sets = subsets(group, k);
        const all = sets.map(passes);
        return (
          (mean(sets.filter((set) => set.includes(row)).map(passes)) - mean(all)) / (std(all, 0) + epsilon)
        );
      }),
  },
  polychromic: {
    input: (c) => ({ ...c.grouped, answers: c.answers, sets: c.integers((row) => row.subgroup) }),
    variants: [{ diversity: 'beyond-first' }],
    expected: ({ rows }, { diversity = 'distinct' }) =>
      eachRow(rows, (row, group) => {
        const scoreOf = (label: number) => {
          const set = group.filter((member) => member.subgroup === label);
          const distinct = clustersOf(set).length;
          if (distinct === 1) return 0;
          return (
            mean(rewardsOf(set)) *
            (diversity === 'distinct' ? distinct / set.length : (distinct - 1) / (set.length - 1))
          );
        };
        return (
          scoreOf(row.subgroup) - mean([...new Set(group.map((member) => member.subgroup))].map(scoreOf))
        );
      }),
  },
  bnpo: {
    input: grouped,
    variants: [{ maxWeight: 1 }],
    expected({ rows }, { maxWeight = 1e6 }) {
      const m = mean(groupMeans(rows));
      const k = (m * (1 - m)) / variance(groupMeans(rows)) - 1;
      const [a, b] = [Math.max(1, 1 + (k * m) / 3), Math.max(1, 1 + (k * (1 - m)) / 3)];
      const area = betaFunction(a, b);
      return eachRow(rows, (row, group) => {
        const mu = mean(rewardsOf(group));
        return (row.reward - mu) * Math.min(maxWeight, area / (mu ** (a - 1) * (1 - mu) ** (b - 1)));
      });
    },
  },
  pshw: {
    input: grouped,
    variants: [{ slope: -0.5, intercept: 2 }],
    expected: ({ rows }, { slope = -0.256, intercept = 1.256 }) =>
      eachRow(rows, (row, group) => {
        const sign = (member: Row) => (isCorrect(member) ? 1 : -1);
        const mu = mean(group.map(sign));
        return (sign(row) - mu) * (intercept + slope * mu);
      }),
  },
  grpoLead: {
    input: (c) => ({ ...withLengths(c), answered: c.flags }),
    optional: ['answered'],
    variants: [{ freeLength: 1500, lengthPenalty: 0.3 }],
    expected: ({ rows }, { freeLength = 4000, lengthPenalty = 0.05 }) =>
      eachRow(rows, (row, group) => {
        const correct = group.filter(isCorrect);
        const isLong =
          mean(
            lengthsOf(group)
              .sort((a, b) => a - b)
              .slice(0, 3),
          ) > freeLength;
        const shaped = (member: Row) => {
          if (!isCorrect(member)) return member.flag ? -1 : 0;
          return (
            member.reward * (isLong ? Math.exp(-lengthPenalty * z(member.length, lengthsOf(correct))) : 1)
          );
        };
        const advantage = z(shaped(row), group.map(shaped));
        const p = correct.length / group.length;
        return advantage * (0.4 + 1.1 / (1 + Math.exp(10 * ((advantage > 0 ? p : 1 - p) - 0.75))));
      }),
  },
  copo: {
    input: (c) => ({ ...c.grouped, answers: c.answers }),
    variants: [{ steepness: 2, midpoint: 1.5 }],
    expected({ rows }, { steepness = 5, midpoint = 1 }) {
      const means = groupMeans(rows);
      const local = eachRow(rows, grpo);
      const global = eachRow(rows, (_, group) => z(mean(rewardsOf(group)), means));
      const weights = eachRow(rows, (row, group) => {
        const bits = entropyOf(clustersOf(group).map((cluster) => cluster.length)) / Math.log(2);
        return row.reward === 0 ? 0 : 1 / (1 + Math.exp(-steepness * (bits - midpoint)));
      });
      return {
        local,
        global,
        weights,
        advantages: weights.map((w, i) => w * local[i] + (1 - w) * global[i]),
      };
    },
  },
  seedGrpo: {
    input: (c) => ({ ...c.packed, ...c.grouped, answers: c.answers, logprobs: c.logprobs }),
    variants: [{ form: 'reciprocal', alpha: 0.5 }],
    expected: ({ rows }, { form = 'linear', alpha = 0.02 }) =>
      eachRow(rows, (row, group) => {
        const clusters = clustersOf(group.filter((member) => member.tokens.length > 0));
        const masses = clusters.map((cluster) => sum(cluster.map((member) => Math.exp(meanLogprob(member)))));
        const s = group.length > 1 ? entropyOf(masses) / Math.log(group.length) : 0;
        return centred(row, group) * (form === 'linear' ? 1 - alpha * s : 1 / (1 + alpha * s));
      }),
  },
  treeGrpo: {
    input: (c) => ({ ...c.grouped, trees: c.integers((row) => row.subgroup) }),
    expected: ({ rows }) =>
      eachRow(
        rows,
        (row, group) =>
          grpo(row, group) +
          grpo(
            row,
            group.filter((other) => other.subgroup === row.subgroup),
          ),
      ),
  },
  xrpo: {
    input: (c) => ({ ...c.packed, ...c.grouped, logprobs: c.logprobs }),
    variants: [{ noveltyWeight: 1, limit: 0.1, passingReward: 0.3 }],
    expected: ({ rows }, { noveltyWeight = 2.5, limit = 0.5, passingReward = 1 }) =>
      eachRow(rows, (row, group) => {
        const advantage = grpo(row, group);
        if (row.reward < passingReward || row.tokens.length === 0) return advantage;
        const n = Math.exp(
          meanLogprob(row) - mean(group.filter((other) => other.tokens.length).map(meanLogprob)),
        );
        return advantage + Math.min(Math.max(noveltyWeight * (1 - n), 0), limit * advantage);
      }),
  },
  aspo: {
    input: (c) => ({ ...withLengths(c), codePositions: c.integers((row) => row.codePosition) }),
    variants: [{ slope: -5, limit: 0.2 }],
    expected: ({ rows }, { slope = -2, limit = 0.7 }) =>
      eachRow(rows, (row, group) => {
        const advantage = grpo(row, group);
        const coders = group.filter((member) => isCorrect(member) && member.codePosition >= 0);
        if (!coders.includes(row)) return advantage;
        const bias =
          (slope * (row.codePosition - mean(coders.map((r) => r.codePosition)))) / mean(lengthsOf(coders));
        return advantage + clip(bias, -limit * Math.abs(advantage), limit * Math.abs(advantage));
      }),
  },
  apoAsymmetric: {
    input: withLengths,
    variants: [{ base: 1.001 }],
    expected: ({ rows }, { base = 1.00001 }) =>
      eachRow(rows, (row, group) => {
        const excess = row.length - mean(lengthsOf(group.filter(isCorrect)));
        return grpo(row, group) * (!isCorrect(row) && excess > 0 ? 2 - base ** -excess : 1);
      }),
  },
};
