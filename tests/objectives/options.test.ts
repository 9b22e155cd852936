// The options that all policy presets share, and the caller's weights.
import { describe, expect, test } from 'vitest';
import { objectives, policyLoss } from '../../lib/index.js';
import { expectError } from '../expect.js';
import { type Batch, makeBatch, randomValues } from './batch.js';
import { expectFormula, presetOf, withoutMetrics } from './compare.js';
import { FORMULAS } from './formulas/index.js';
import { aggregate, CLIP, k3, type Options, type Token } from './formulas/notation.js';
import { ESTIMATORS, sharedLoss } from './formulas/shared.js';

const AGGREGATES = ['sequence-mean', 'sequence-sum', 'constant', 'group-mean', 'sum'];
const POOLS = ['token', 'sequence-sum', 'sequence-mean'];
const REGULARIZED = { kl: { coefficient: 0.3 }, entropyCoefficient: 0.05 };

const CASES: Options[] = [
  ...AGGREGATES.map((aggregate) => ({ aggregate, maxLength: 12, ...REGULARIZED })),
  ...AGGREGATES.map((aggregate) => ({
    aggregate,
    maxLength: 12,
    reject: { level: 'sequence-mean', low: 0.9, high: 1.2 },
  })),
  ...['sequence-mean', 'sequence-sum', 'clip-then-mean'].flatMap((level) => [
    { level },
    { level, reject: { high: 1.5 }, topEntropy: 0.5, ...REGULARIZED },
  ]),
  { level: 'sequence-mean', dualClip: 3 },
  { kl: {} },
  ...Object.keys(ESTIMATORS).flatMap((estimator) =>
    [{}, { maxValue: 0.3 }, { k2Slope: true }, { timesRatio: true }].map((details) => ({
      kl: { estimator, coefficient: 0.3, ...details },
    })),
  ),
  { entropyCoefficient: -0.02 },
  { mismatch: {} },
  ...POOLS.flatMap((level) =>
    ['truncate', 'mask'].flatMap((mode) =>
      [false, true].map((normalize) => ({ mismatch: { level, mode, low: 0.8, high: 1.3, normalize } })),
    ),
  ),
  ...[...POOLS, 'sequence-max'].flatMap((level) => [
    { reject: { level, low: 0.7, high: level === 'sequence-max' ? 2.5 : 1.2 } },
    ...['k2', 'k3'].map((estimator) => ({
      reject: { estimator, level, high: level === 'token' || level === 'sequence-mean' ? 0.25 : 1 },
    })),
  ]),
  { offPolicyThreshold: 0.05, ...REGULARIZED },
  { topEntropy: 0.3, ...REGULARIZED },
  { mismatch: { mode: 'mask' }, reject: { high: 3 }, offPolicyThreshold: 0, topEntropy: 0.7, ...REGULARIZED },
];

function check(batch: Batch, options: Options) {
  const loss = expectFormula(batch, objectives.ppo(options), (view) =>
    sharedLoss(view, { ...CLIP, ...options }),
  );
  return withoutMetrics(loss);
}

describe('ppo', () => {
  const batch = makeBatch('token');
  const plain = withoutMetrics(policyLoss(batch, objectives.ppo()));
  const counts = { token: batch.offsets[batch.offsets.length - 1], sequence: batch.offsets.length - 1 };

  test.each(CASES)('%j', (options) => {
    const result = check(batch, options);
    expect(result).not.toEqual(plain);
    expect(result.loss).not.toBe(0);
  });

  test.each(['token', 'sequence'] as const)('clip widths for each %s', (each) => {
    const widths = {
      below: randomValues(counts[each], 0, 0.6, 1),
      above: randomValues(counts[each], 0, 1, 2),
    };
    check({ ...batch, ...widths }, { clipLow: 'below', clipHigh: 'above', dualClip: 3 });
  });

  test.each(['token', 'sequence'] as const)('weights for each %s leave the regularizers alone', (each) => {
    check({ ...batch, weights: randomValues(counts[each], 0, 2) }, REGULARIZED);
  });
});

const batch = makeBatch('sequence');

test('a pair takes the weight of its chosen sequence', () => {
  const weighted = { ...batch, weights: randomValues(batch.offsets.length - 1, 0, 2) };
  expectFormula(weighted, objectives.dpo(), (view) => FORMULAS.dpo.loss(view, FORMULAS.dpo.defaults));
});

test('offPolicyThreshold falls back on the old policy', () => {
  const objective = objectives.ppo({ offPolicyThreshold: 0.1 });
  const expected = policyLoss({ ...batch, samplingLogprobs: batch.oldLogprobs }, objective);
  expect(policyLoss({ ...batch, samplingLogprobs: undefined }, objective)).toEqual(expected);
  expect(policyLoss(batch, objective)).not.toEqual(expected);
});

test.each(['cispo', 'sapo', 'gspo', 'gppo', 'opmd', 'rpg', 'cpgd', 'papo', 'dft', 'nft', 'rlPlus'])(
  '%s adds the KL and the entropy bonus to its own loss, under its own scale',
  (name) => {
    const { defaults, required, loss } = FORMULAS[name];
    const o = { ...defaults, ...required };
    const scale = { nft: o.scale, rlPlus: 1 / o.maxLength }[name] ?? 1;
    const added = (t: Token) => scale * (0.3 * k3(t.l - t.lr) - 0.05 * t.H);
    expectFormula(batch, presetOf(name, REGULARIZED), (view) => loss(view, o) + aggregate(view, o, added));
  },
);

test.each<[string, Options, string]>([
  ['ppo', { clipLow: -0.1 }, 'clipLow'],
  ['ppo', { clipHigh: Number.NaN }, 'clipHigh'],
  ['ppo', { clipHigh: null }, 'clipHigh'],
  ['ppo', { dualClip: 1 }, 'dualClip'],
  ['ppo', { aggregate: 'mean' }, 'aggregate'],
  ['ppo', { aggregate: 'constant' }, 'maxLength'],
  ['ppo', { level: 'sequence' }, 'level'],
  ['ppo', { kl: 0.1 }, 'kl'],
  ['ppo', { kl: { estimator: 'k4' } }, 'kl.estimator'],
  ['ppo', { kl: { coefficient: -1 } }, 'kl.coefficient'],
  ['ppo', { kl: { beta: 1 } }, 'beta'],
  ['ppo', { kl: { maxValue: -1 } }, 'kl.maxValue'],
  ['ppo', { kl: { k2Slope: 1 } }, 'kl.k2Slope'],
  ['ppo', { kl: { timesRatio: 'yes' } }, 'kl.timesRatio'],
  ['ppo', { mismatch: { mode: 'clip' } }, 'mismatch.mode'],
  ['ppo', { mismatch: { low: 2, high: 1 } }, 'mismatch.high'],
  ['ppo', { reject: {} }, 'reject.high'],
  ['ppo', { reject: { high: 2, level: 'max' } }, 'reject.level'],
  ['ppo', { topEntropy: 1.5 }, 'topEntropy'],
  ['sapo', { tauNegative: 0 }, 'tauNegative'],
  ['gmpo', { dualClip: 3 }, 'dualClip'],
  ['rpg', { estimator: 'k3' }, 'estimator'],
  ['bapo', { lowStart: 0.9 }, 'lowEnd'],
  ['bapo', { highEnd: 1.1 }, 'highEnd'],
  ['bapo', { stepSize: 1e-6 }, 'stepSize'],
  ['clipCov', { covLow: 6 }, 'covHigh'],
  ['epo', { bandLow: 2 }, 'bandHigh'],
  ['apoAsymmetric', { lengthBase: 0.5 }, 'lengthBase'],
  ['dpo', { beta: 0 }, 'beta'],
  ['robustDpo', { labelSmoothing: 0.5 }, 'labelSmoothing'],
  ['ipo', { average: 1 }, 'average'],
  ['distill', { direction: 'backward' }, 'direction'],
  ['rover', { aggregate: 'constant' }, 'maxLength'],
])('%s(%j) is refused at once', (name, options, text) => {
  expectError(() => presetOf(name, options), text);
});

test.each(
  Object.entries(FORMULAS).flatMap(([name, { required = {} }]) =>
    Object.keys(required).map((key) => [name, key]),
  ),
)('%s has no default for %s', (name, key) => {
  expectError(() => presetOf(name, { [key]: undefined }), key);
});
