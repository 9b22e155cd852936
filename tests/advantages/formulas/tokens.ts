import type { Columns, Row, Token } from '../batch.js';
import {
  centred,
  eachRow,
  eachToken,
  type Formula,
  groupOf,
  grpo,
  isScored,
  mean,
  quantile,
  scoredTokens,
  sum,
  toGo,
  whitener,
  z,
} from './plain.js';

const sequences = (c: Columns) => ({ ...c.packed, ...c.grouped });
const critic = (c: Columns) => ({
  ...c.packed,
  rewards: c.tokenRewards,
  values: c.values,
  bootstrap: c.floats((row) => row.extra),
});
const valueAt = (row: Row, at: number) => row.tokens[at]?.value ?? row.extra;
const delta = (row: Row, at: number, gamma: number) =>
  row.tokens[at].reward + gamma * valueAt(row, at + 1) - valueAt(row, at);

function whitened(rows: Row[], of: (row: Row, at: number) => number): number[] {
  const values = rows.filter(isScored).flatMap((row) => row.tokens.map((_, at) => of(row, at)));
  const whiten = whitener(values.map((value) => ({ value, count: 1 })));
  return eachToken(rows, (_, row, at) => whiten(of(row, at)));
}

function tokenAveraged(row: Row, group: Row[], lengthOf: (row: Row) => number, maxMagnitude: number): number {
  const overTokens = (of: (member: Row) => number) =>
    sum(group.map((r) => lengthOf(r) * of(r))) / sum(group.map(lengthOf));
  const mu = overTokens((member) => member.reward);
  const scale = Math.sqrt(overTokens((member) => (member.reward - mu) ** 2)) + 1e-6;
  const isExtreme = group.some((member) => Math.abs(member.reward - mu) / scale >= maxMagnitude);
  return isExtreme ? grpo(row, group) : (row.reward - mu) / scale;
}

export const tokenFormulas: Record<string, Formula> = {
  gae: {
    input: critic,
    optional: ['bootstrap'],
    variants: [{ gamma: 0.9, lambda: 0.8, whiten: false }],
    expected({ rows }, { gamma = 1, lambda = 1, whiten = true }) {
      const estimate = (row: Row, at: number) =>
        sum(row.tokens.slice(at).map((_, k) => (gamma * lambda) ** k * delta(row, at + k, gamma)));
      return {
        advantages: whiten ? whitened(rows, estimate) : eachToken(rows, (_, row, at) => estimate(row, at)),
        returns: eachToken(
          rows,
          (token, row, at) => token.value + estimate(row, at),
          (token) => token.value,
        ),
      };
    },
  },
  vTrace: {
    input: (c) => ({ ...critic(c), logprobs: c.logprobs, behaviorLogprobs: c.oldLogprobs }),
    optional: ['bootstrap'],
    variants: [{ gamma: 0.9, lambda: 0.8, clipValue: 1.2, clipPolicy: 0.9 }],
    expected({ rows }, { gamma = 1, lambda = 1, clipValue = 1, clipPolicy = 1 }) {
      const ratio = (token: Token) => Math.exp(token.logprob - token.oldLogprob);
      const target = (row: Row, at: number) => {
        const terms = row.tokens.slice(at).map((token, k, rest) => {
          const trace = rest
            .slice(0, k)
            .reduce((c, earlier) => c * gamma * lambda * Math.min(1, ratio(earlier)), 1);
          return trace * Math.min(clipValue, ratio(token)) * delta(row, at + k, gamma);
        });
        return valueAt(row, at) + sum(terms);
      };
      return {
        advantages: eachToken(rows, (token, row, at) => {
          const next = lambda * target(row, at + 1) + (1 - lambda) * valueAt(row, at + 1);
          return Math.min(clipPolicy, ratio(token)) * (token.reward + gamma * next - token.value);
        }),
        returns: eachToken(
          rows,
          (_, row, at) => target(row, at),
          (token) => token.value,
        ),
      };
    },
  },
  reinforcePlusPlus: {
    input: (c) => ({ ...c.packed, rewards: c.tokenRewards }),
    variants: [{ gamma: 0.9 }],
    expected: ({ rows }, { gamma = 1 }) => whitened(rows, (row, at) => toGo(row, at, gamma)),
  },
  remax: {
    input: (c) => ({ ...c.packed, rewards: c.tokenRewards, greedyRewards: c.floats((row) => row.extra) }),
    expected: ({ rows }) => eachToken(rows, (_, row, at) => toGo(row, at, 1) - row.extra),
  },
  hicra: {
    input: (c) => ({ ...sequences(c), planning: c.tokenFlags }),
    variants: [{ alpha: 0.5 }],
    expected: ({ rows }, { alpha = 0.2 }) =>
      eachToken(rows, (token, row) => {
        const advantage = centred(row, groupOf(row, rows));
        return advantage + token.flag * alpha * Math.abs(advantage);
      }),
  },
  attentionCredit: {
    input: (c) => ({ ...sequences(c), scores: c.values }),
    variants: [{ share: 0.25, factor: 3 }],
    expected: ({ rows }, { share = 0.4, factor = 1.5 }) =>
      eachToken(rows, (token, row) => {
        const advantage = grpo(row, groupOf(row, rows));
        const above = row.tokens.filter((other) => other.value > token.value).length;
        return advantage >= 0 && above / row.tokens.length < share ? factor * advantage : advantage;
      }),
  },
  aepoAgentic: {
    input: (c) => ({ ...sequences(c), entropy: c.entropy }),
    variants: [{ alpha: 0.9 }],
    expected({ rows }, { alpha = 0.2 }) {
      const all = scoredTokens(rows).map((token) => token.entropy);
      const mu = mean(all);
      const sd = Math.sqrt(sum(all.map((x) => (x - mu) ** 2)) / (all.length - 1));
      return eachToken(
        rows,
        (token, row) => grpo(row, groupOf(row, rows)) * (1 + (alpha * (token.entropy - mu)) / sd),
      );
    },
  },
  rlPlus: {
    input: (c) => ({ ...sequences(c), logprobs: c.logprobs, external: c.tokenFlags }),
    variants: [{ exponent: 2 }],
    expected: ({ rows }, { exponent = 0.5 }) =>
      eachToken(
        rows,
        (token, row) =>
          grpo(row, groupOf(row, rows)) * (token.flag ? (1 - Math.exp(token.logprob)) ** exponent : 1),
      ),
  },
  hapoToken: {
    input: (c) => ({ ...c.grouped, lengths: c.lengths }),
    variants: [{ maxMagnitude: 1.5 }],
    expected: ({ rows }, { maxMagnitude = 5 }) =>
      eachRow(rows, (row, group) => tokenAveraged(row, group, (member) => member.length, maxMagnitude)),
  },
  hapoTokenRedistributed: {
    input: (c) => ({ ...sequences(c), entropy: c.entropy, logprobs: c.logprobs, oldLogprobs: c.oldLogprobs }),
    variants: [{ level: 0.5, clipLow: 0.4, clipHigh: 0.1 }],
    expected({ rows }, { level = 0.8, clipLow = 0.2, clipHigh = 0.28 }) {
      const logs = scoredTokens(rows).map((token) => Math.log(token.entropy));
      const pivot = quantile(logs, level);
      const [lowest, highest] = [Math.min(...logs) - pivot, Math.max(...logs) - pivot];
      return eachToken(rows, (token, row) => {
        const gap = Math.log(token.entropy) - pivot;
        const h = gap / Math.abs(gap > 0 ? highest : lowest);
        const ratio = Math.exp(token.logprob - token.oldLogprob);
        const inside = ratio > 1 - clipLow / 2 && ratio < 1 + clipHigh / 2;
        const advantage = tokenAveraged(row, groupOf(row, rows), (member) => member.tokens.length, 5);
        return (h > 0 && !inside) || (h <= 0 && inside) ? advantage * (1 + h) : advantage;
      });
    },
  },
  gtpoTrajectory: {
    input: (c) => ({ ...sequences(c), tokens: c.tokens, entropy: c.entropy }),
    variants: [{ conflictWeight: 3, entropyPenalty: 0.5, maxEntropy: 0.5 }],
    expected({ rows }, { conflictWeight = 2, entropyPenalty = 0.1, maxEntropy = 0.7 }) {
      const weight = (_: Token, row: Row, at: number) => {
        const group = groupOf(row, rows);
        const sign = (member: Row) => Math.sign(centred(member, group));
        // A negative position counts from the end.
        const conflicts = (position: number) =>
          sign(row) !== 0 &&
          group.some(
            (other) =>
              sign(other) === -sign(row) && other.tokens.at(position)?.id === row.tokens.at(position)?.id,
          );
        const positions = row.tokens.map((_, i) => i);
        const inHead = (i: number) => positions.slice(0, i + 1).every(conflicts);
        const inTail = (i: number) => positions.slice(i).every((j) => conflicts(j - positions.length));
        const factor = sign(row) > 0 ? conflictWeight : 0;
        const count = positions.filter((i) => inHead(i) || inTail(i)).length;
        return ((inHead(at) ? factor : 1) * (inTail(at) ? factor : 1)) / Math.max(1, count);
      };
      return {
        advantages: eachToken(rows, (_, row) => {
          const entropy = mean(row.tokens.map((token) => token.entropy));
          return entropy > maxEntropy ? 0 : centred(row, groupOf(row, rows)) - entropyPenalty * entropy;
        }),
        weights: eachToken(rows, weight, () => 1),
      };
    },
  },
  gigpo: {
    input: (c) => ({ ...c.packed, rewards: c.tokenRewards, groups: c.groups, states: c.states }),
    variants: [{ gamma: 0.5, stepWeight: 0.3, divideByStd: true }],
    expected: ({ rows }, { gamma = 0.95, stepWeight = 1, divideByStd = false }) =>
      eachToken(rows, (token, row, at) => {
        const steps = groupOf(row, rows).flatMap((episode) =>
          episode.tokens.map(({ state }, t) => ({
            state,
            total: toGo(episode, 0, 1),
            ahead: toGo(episode, t, gamma),
          })),
        );
        const relative = (x: number, xs: number[]) => (divideByStd ? z(x, xs) : x - mean(xs));
        const alike = steps.filter(({ state }) => state === token.state);
        const ofEpisode = relative(
          toGo(row, 0, 1),
          steps.map(({ total }) => total),
        );
        return (
          ofEpisode +
          stepWeight *
            relative(
              toGo(row, at, gamma),
              alike.map(({ ahead }) => ahead),
            )
        );
      }),
  },
  empg: {
    input: (c) => ({ ...sequences(c), entropy: c.entropy }),
    variants: [{ sharpness: 2, bonus: 0.5 }],
    expected({ rows }, { sharpness = 1, bonus = 0.05 }) {
      const all = scoredTokens(rows).map((step) => step.entropy);
      const [low, high] = [Math.min(...all), Math.max(...all)];
      const g = (step: Token) => Math.exp((-sharpness * (step.entropy - low)) / (high - low + 1e-8));
      const meanG = mean(scoredTokens(rows).map(g));
      const modulated = (step: Token, row: Row, at: number) =>
        (grpo(row, groupOf(row, rows)) * g(step)) / meanG +
        (row.tokens[at + 1] ? bonus * g(row.tokens[at + 1]) : 0);
      const overall = sum(eachToken(rows, modulated)) / all.length;
      return eachToken(rows, (step, row, at) => modulated(step, row, at) - overall);
    },
  },
  brpo: {
    input: (c) => ({
      offsets: c.packed.offsets.map((_, i) => 4 * i),
      rewards: c.budgetRewards,
      groups: c.groups,
    }),
    variants: [{ priors: [0.1, 0.2, 0.3, 0.4], recency: 3 }],
    expected: ({ rows }, { priors = [0.25, 0.25, 0.25, 0.25], recency = 2 }) =>
      rows.flatMap((row) =>
        priors.map((_, s) => {
          if (!isScored(row)) return 0;
          const ahead = (member: Row) =>
            sum(member.budgetRewards.map((r, j) => (j >= s ? priors[j] * r : 0)));
          const past = row.budgetRewards.slice(0, s);
          const pastMean =
            s > 0 ? sum(past.map((r, j) => recency ** j * r)) / sum(past.map((_, j) => recency ** j)) : 0;
          const [v1, v2] = [pastMean * sum(priors.slice(s)), mean(groupOf(row, rows).map(ahead))];
          return ahead(row) - (s * v1 + (4 - s) * v2) / 4;
        }),
      ),
  },
  segmentPoChain: {
    input: (c) => ({
      rewards: c.grouped.rewards,
      startValues: c.floats((row) => row.extra),
      endValues: c.floats((row) => row.flag),
    }),
    expected: ({ rows }) => eachRow(rows, (row) => row.reward + row.flag - row.extra),
  },
};
