import { expect, test } from 'vitest';
import { type LossMetrics, objectives, policyLoss, preferenceLoss } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { makeBatch, randomValues, select } from './batch.js';
import { FORMULAS } from './formulas/index.js';
import { d, k3, mean, r, sum, type Token, viewOf } from './formulas/notation.js';
import { bapoBounds } from './formulas/trust-regions.js';

const batch = makeBatch('token');
const view = viewOf(batch);
const { tokens } = view;
const share = (holds: (t: Token) => boolean) => mean(tokens, (t) => Number(holds(t)));
const entropy = mean(tokens, (t) => t.H);

function expectMetrics(actual: LossMetrics, expected: Record<string, number>): void {
  expect(actual).toEqual(
    Object.fromEntries(Object.entries(expected).map(([name, value]) => [name, expect.closeTo(value, 10)])),
  );
}

test('of a clipped objective', () => {
  const weights = randomValues(batch.offsets[view.sequences.length], 0, 2);
  const objective = objectives.grpo({ clipHigh: 0.28, dualClip: 3, kl: { coefficient: 0.04 } });
  const low = share((t) => t.A < 0 && r(t) < 0.8);
  const high = share((t) => (t.A > 0 && r(t) > 1.28) || (t.A < 0 && r(t) > 3));
  const w = (t: Token) => weights[t.row] * r(t);
  expectMetrics(policyLoss({ ...batch, weights }, objective).metrics, {
    clipFraction: low + high,
    clipLowFraction: low,
    clipHighFraction: high,
    ratio: mean(tokens, r),
    approxKl: mean(tokens, (t) => r(t) - 1 - d(t)),
    effectiveSampleSize: sum(tokens, w) ** 2 / sum(tokens, (t) => w(t) ** 2),
    kl: mean(tokens, (t) => k3(t.l - t.lr)),
    entropy,
  });
});

test('on policy, nothing is clipped and every token counts', () => {
  const { metrics } = policyLoss({ ...batch, oldLogprobs: batch.logprobs }, objectives.gspo());
  expect(metrics).toMatchObject({
    clipFraction: 0,
    ratio: 1,
    approxKl: 0,
    effectiveSampleSize: tokens.length,
  });
});

test('gmpo counts the tokens that it clips before averaging', () => {
  const { clipFraction = Number.NaN } = policyLoss(batch, objectives.gmpo()).metrics;
  expectClose([clipFraction], [share((t) => Math.sign(t.A) * d(t) > 0.4)], 1e-12);
});

test('those that do not apply are absent', () => {
  expect(policyLoss({ ...batch, entropy: undefined }, objectives.reinforce()).metrics).toEqual({});
});

test('bapo reports its bounds: at the start, part of the way, and at the end', () => {
  const highs = [0.1, 0.92, 5].map((target) => {
    const [lowBound, highBound] = bapoBounds(view, { ...FORMULAS.bapo.defaults, target });
    const { metrics } = policyLoss(batch, objectives.bapo({ target }));
    expectClose(
      [metrics.lowBound ?? Number.NaN, metrics.highBound ?? Number.NaN],
      [lowBound, highBound],
      1e-12,
    );
    return highBound;
  });
  expect(new Set(highs).size).toBe(3);
});

test.each(['dpo', 'hinge', 'bco', 'nca', 'apoZero', 'apoDown'] as const)('of %s', (name) => {
  const pairs = [0, 2, 4, 6, 8, 10, 12, 14];
  const reward = (index: number) => 0.3 * sum(view.sequences[index].tokens, (t) => t.l - t.lr);
  const full = {
    ...select(
      batch,
      pairs.flatMap((i) => [i, i + 1]),
    ),
    entropy: undefined,
  };
  expectMetrics(preferenceLoss(full, objectives[name]({ beta: 0.3 })).metrics, {
    chosenReward: mean(pairs, reward),
    rejectedReward: mean(pairs, (i) => reward(i + 1)),
    accuracy: mean(pairs, (i) => Number(reward(i) > reward(i + 1))),
  });
});
