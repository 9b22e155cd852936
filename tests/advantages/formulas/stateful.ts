import type { Row } from '../batch.js';
import {
  clip,
  eachRow,
  eachToken,
  type Formula,
  groupsOf,
  isCorrect,
  isScored,
  mean,
  quantile,
  rewardsOf,
  std,
  sum,
  variance,
  z,
} from './plain.js';

export const statefulFormulas: Record<string, Formula> = {
  singleStream: {
    input: (c, tracker) => ({ ...c.grouped, tracker, drift: c.floats((row) => row.extra / 64) }),
    optional: ['drift'],
    variants: [{ halfLife: 0.01, minDecay: 0.5, maxDecay: 0.9 }],
    expected({ rows, memory }, { halfLife = 0.06, minDecay = 0.875, maxDecay = 0.96 }) {
      const belief = (row: Row) => memory.get(row.group) ?? [0.5, 0.5];
      const surprise = (row: Row) => row.reward - belief(row)[0] / sum(belief(row));
      const all = rows.filter(isScored).map(surprise);
      const advantages = eachRow(rows, (row) => z(surprise(row), all, 1e-8));
      for (const row of rows.filter(isScored)) {
        const rho = clip(2 ** (-row.extra / 64 / halfLife), minDecay, maxDecay);
        const [a, b] = belief(row);
        memory.set(row.group, [rho * a + row.reward, rho * b + 1 - row.reward]);
      }
      return advantages;
    },
  },
  singleStreamWarmUp: {
    input: (c, tracker) => ({ ...c.grouped, tracker }),
    expected({ rows, memory }) {
      for (const group of groupsOf(rows).filter((scored) => scored.length > 0)) {
        memory.set(group[0].group, [(sum(rewardsOf(group)) + 0.5) / (group.length + 1)]);
      }
      return rows.map((row) => memory.get(row.group)?.[0] ?? 0.5);
    },
  },
  singleStreamPriority: {
    input(c, tracker) {
      tracker.write('singleStream', -100, { successes: 1, failures: 7 });
      return { groups: c.groups, tracker };
    },
    variants: [{ floor: 0.2 }],
    expected: ({ rows }, { floor = 0.05 }) =>
      rows.map((row) => (row.group === -100 ? Math.sqrt(7 / 64) : 0.5) + floor),
  },
  dcpo: {
    input: (c, tracker) => ({ ...c.grouped, tracker }),
    // From every visit at once, where the method updates: the mean variance plus the variance of the means.
    expected({ rows, memory }) {
      const past = (label: number, what: string) => memory.get(`${label} ${what}`) ?? [];
      for (const group of groupsOf(rows).filter((scored) => scored.length > 0)) {
        const label = group[0].group;
        memory.set(`${label} means`, [...past(label, 'means'), mean(rewardsOf(group))]);
        memory.set(`${label} variances`, [...past(label, 'variances'), variance(rewardsOf(group))]);
      }
      return eachRow(rows, (row, group) => {
        const means = past(row.group, 'means');
        const t = means.length;
        const spread = Math.sqrt(mean(past(row.group, 'variances')) + variance(means, 0));
        const x = z(row.reward, rewardsOf(group), 0);
        const y = spread > 0 ? (row.reward - mean(means)) / spread : 0;
        return [(y + (t - 1) * x) / t, (x + (t - 1) * y) / t].sort((a, b) => Math.abs(a) - Math.abs(b))[0];
      });
    },
  },
  hapoHistory: {
    input: (c, tracker) => ({ ...c.grouped, lengths: c.lengths, tracker }),
    variants: [{ weight: 0.5, correctFloor: -0.2 }],
    expected({ rows, memory }, { weight = 1, correctFloor = -0.7 }) {
      const shaped = (row: Row) => {
        const history = memory.get(row.group);
        if (!history) return row.reward;
        const x = Math.cos(Math.min((Math.PI * row.length) / (2 * Math.min(...history)), Math.PI));
        return row.reward + weight * (isCorrect(row) ? Math.max(x, correctFloor) : Math.min(x, 0));
      };
      const rewards = eachRow(rows, shaped, NaN);
      for (const row of rows.filter(isCorrect))
        memory.set(row.group, [...(memory.get(row.group) ?? []), row.length]);
      return rewards;
    },
  },
  riskPo: {
    input: (c, tracker) => ({ ...c.grouped, tracker }),
    variants: [
      { bundleSize: 3, lowLevel: 0.3, highLevel: 0.9, tailWeight: 1, learningRate: 0.5, promptStd: true },
    ],
    expected({ rows, memory }, options) {
      const {
        bundleSize = 5,
        lowLevel: a = 0.2,
        highLevel: b = 0.8,
        tailWeight = 1.5,
        learningRate = 0.1,
        promptStd = false,
      } = options;
      const groups = groupsOf(rows);
      const bundles = Array.from({ length: Math.ceil(groups.length / bundleSize) }, (_, i) => {
        const prompts = groups
          .slice(i * bundleSize, (i + 1) * bundleSize)
          .filter((group) => group.length > 0);
        const length = Math.min(...prompts.map((group) => group.length));
        return Array.from({ length }, (_, j) => prompts.map((group) => group[j]));
      });
      const total = (draw: Row[]) => sum(rewardsOf(draw));
      const all = bundles.flat().map(total);
      const tracked = memory.get('quantiles');
      const [low, high] = tracked ?? [quantile(all, a), quantile(all, b)];
      const step = (q: number, level: number) =>
        q + learningRate * (level - mean(all.map((s) => Number(s < q))));
      memory.set('quantiles', tracked ? [step(low, a), step(high, b)] : [low, high]);

      return eachRow(rows, (row, group) => {
        const bundle = bundles.find((draws) => draws.flat().includes(row));
        if (!bundle || std(bundle.map(total)) === 0) return 0;
        const s = total(bundle[group.indexOf(row)]);
        const [u, v] = [(clip(s, low, high) - high) / (b - a), Math.min(s - low, 0) / a];
        const advantage = (u + tailWeight * v) / (1 + tailWeight) / (std(bundle.map(total)) + 1e-6);
        const sd = std(rewardsOf(group));
        return promptStd ? advantage / ((sd > 1e-3 ? sd : 1) + 1e-6) : advantage;
      });
    },
  },
  adaptiveKlInReward: {
    input: (c, tracker) => ({
      ...c.packed,
      rewards: c.tokenRewards,
      logprobs: c.logprobs,
      refLogprobs: c.refLogprobs,
      tracker,
    }),
    variants: [
      { coefficient: 0.5, horizon: 200 },
      { coefficient: 0.5, horizon: 200, target: 5 },
    ],
    expected({ rows, memory }, { coefficient = 0.001, target = 0.1, horizon = 10_000 }) {
      const [beta] = memory.get('beta') ?? [coefficient];
      const samples = rows.filter((row) => isScored(row) && row.tokens.length > 0);
      const kl = mean(
        samples.map((row) => mean(row.tokens.map((token) => token.logprob - token.refLogprob))),
      );
      memory.set('beta', [beta * (1 + (clip(kl / target - 1, -0.2, 0.2) * samples.length) / horizon)]);
      return eachToken(
        rows,
        (token) => token.reward - beta * (token.logprob - token.refLogprob),
        () => NaN,
      );
    },
  },
};
