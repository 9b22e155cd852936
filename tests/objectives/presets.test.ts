import { describe, expect, test } from 'vitest';
import { objectives, policyLoss } from '../../lib/index.js';
import { type Batch, makeBatch } from './batch.js';
import { batchFor, expectFormula, presetOf, withoutMetrics } from './compare.js';
import { FORMULAS } from './formulas/index.js';
import { covariance } from './formulas/masks.js';
import {
  aggregate,
  CLIP,
  d,
  mean,
  type Options,
  ppo,
  r,
  sum,
  type Token,
  viewOf,
} from './formulas/notation.js';

const KINDS = ['token', 'sequence'] as const;

function check(name: string, batch: Batch, options: Options = {}) {
  const { defaults, required, loss } = FORMULAS[name];
  const all = { ...defaults, ...required, ...options };
  return withoutMetrics(expectFormula(batch, presetOf(name, options), (view) => loss(view, all)));
}

test('every preset has a formula', () => {
  const below = ['clipCov'];
  const withLogits = ['distill', 'alignDistil']; // tests/kernels/logits-loss.test.ts
  expect(Object.keys(objectives).sort()).toEqual([...Object.keys(FORMULAS), ...below, ...withLogits].sort());
});

test.each([
  ['gppo', { clipHigh: 0.28, dualClip: 10 }],
  ['gspoToken', { clipLow: 3e-4, clipHigh: 4e-4, level: 'sequence-mean', aggregate: 'sequence-mean' }],
] as const)('the comparison tells %s from a PPO of the same value', (name, options) => {
  const { defaults, loss } = FORMULAS[name];
  const compare = () =>
    expectFormula(makeBatch('token'), objectives.ppo(options), (view) => loss(view, defaults));
  expect(compare).toThrow('gradient at');
});

describe.each(KINDS)('with advantages for each %s, the batch', (kind) => {
  const { tokens } = viewOf(makeBatch(kind));
  test.each<[string, (t: Token) => number, number, number, number]>([
    ['token', r, 0.4, 2, 10],
    ['sequence-mean', (t) => Math.exp(mean(t.sequence.tokens, d)), 0.8, 1.28, 3],
    ['sequence-sum', (t) => Math.exp(sum(t.sequence.tokens, d)), 0.1, 2, 10],
  ])('reaches every corner at level %s', (_, ratio, low, high, dual) => {
    for (const sign of [1, -1]) {
      const ratios = tokens.filter((t) => Math.sign(t.A) === sign).map(ratio);
      expect(Math.min(...ratios)).toBeLessThan(low);
      expect(Math.max(...ratios)).toBeGreaterThan(sign > 0 ? high : dual);
      expect(ratios.some((value) => value > 1.28 && value < dual)).toBe(true);
      expect(ratios.some((value) => Math.abs(value - 1) < 3e-4)).toBe(true);
    }
  });
});

describe.each(Object.keys(FORMULAS))('%s', (name) => {
  test.each(KINDS)('follows its formula, with advantages for each %s', (kind) => {
    expect(check(name, batchFor(name, kind)).gradLogprobs.some((slope) => slope !== 0)).toBe(true);
  });

  test.each(FORMULAS[name].changes)('follows it with %j', (options) => {
    const batch = batchFor(name, 'token');
    expect(check(name, batch, options)).not.toEqual(withoutMetrics(policyLoss(batch, presetOf(name))));
  });
});

// These two take 1 - p, so they need probabilities.
test.each(Object.keys(FORMULAS).filter((name) => !['rlPlus', 'orpo'].includes(name)))(
  '%s takes log-densities above 0',
  (name) => {
    const batch = batchFor(name, 'sequence', 2.5);
    expect(mean(viewOf(batch).tokens, (t) => t.l)).toBeGreaterThan(1);
    check(name, batch);
  },
);

test.each(['dpo', 'cpo', 'rebel'])('%s takes listed pairs, in which a sequence may recur', (name) => {
  check(name, { ...makeBatch('sequence'), pairs: Int32Array.of(4, 9, 4, 2, 11, 4, 0, 15, 6, 13) });
});

test('kto does not let its reference point fall below 0', () => {
  const batch = makeBatch('sequence');
  check('kto', { ...batch, mismatchedScores: batch.mismatchedScores.map((score: number) => -score) });
});

describe.each(KINDS)('clipCov, with advantages for each %s', (kind) => {
  const batch = makeBatch(kind);
  const view = viewOf(batch);
  const plain = policyLoss(batch, objectives.ppo()).gradLogprobs;

  /** The draw is random: it is read off the result, and then held to the method's rules. */
  function dropped(options: Options): number[] {
    const { covLow = 1, covHigh = 5, fraction = 2e-4 } = options;
    const objective = objectives.clipCov(options);
    const { gradLogprobs } = policyLoss(batch, objective);
    const score = covariance(view);
    const candidates = view.tokens.filter(
      (t) => plain[t.row] !== 0 && score(t) > covLow && score(t) < covHigh,
    );
    const rows = candidates.map((t) => t.row).filter((row) => gradLogprobs[row] === 0);
    expect(candidates.length).toBeGreaterThan(1);
    expect(rows.length).toBe(
      Math.min(candidates.length, Math.max(1, Math.floor(fraction * view.tokens.length))),
    );
    expectFormula(batch, objective, (v) =>
      aggregate(v, {}, (t) => (rows.includes(t.row) ? 0 : ppo(t, CLIP))),
    );
    return rows;
  }

  test.each([{}, { fraction: 1 }, { fraction: 1, covLow: 0.5, covHigh: 1.5 }])(
    'drops unclipped tokens in the band, with %j',
    (options) => void dropped(options),
  );

  test('the seed decides which', () => {
    const draw = (seed: number) => dropped({ fraction: 0.05, covLow: 0.3, seed });
    expect(draw(1)).toEqual(draw(1));
    expect(draw(1)).not.toEqual(draw(2));
  });
});
