// What holds for every objective.
import { deepStrictEqual } from 'node:assert';
import { describe, expect, test } from 'vitest';
import {
  CoppiceError,
  lossTotals,
  type Objective,
  objectives,
  policyLoss,
  type Totals,
} from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';
import { type Batch, rowsOf, select } from './batch.js';
import { batchFor, expectGradient, presetOf, withoutMetrics } from './compare.js';
import { FORMULAS } from './formulas/index.js';
import type { Options } from './formulas/notation.js';

const EVERYTHING = {
  kl: { coefficient: 0.3, timesRatio: true },
  entropyCoefficient: 0.05,
  mismatch: { level: 'sequence-mean', normalize: true },
  reject: { high: 2 },
  offPolicyThreshold: 0.1,
  topEntropy: 0.6,
};
const CASES: [string, Options][] = [
  ...[...Object.keys(FORMULAS), 'clipCov'].map((name): [string, Options] => [name, {}]),
  ['clipCov', { fraction: 0.05, covLow: 0.3 }],
  ['klCov', { fraction: 0.2 }],
  ['bapo', { target: 0.92 }],
  ['gppo', { nll: 0.1 }],
  ['rpgReinforce', { ppoStyle: true, estimator: 'rkl' }],
  ...['token-mean', 'sequence-mean', 'sequence-sum', 'constant', 'group-mean', 'sum'].map(
    (aggregate): [string, Options] => ['ppo', { ...EVERYTHING, aggregate, maxLength: 12 }],
  ),
];
/** These reduce over nothing but tokens and sequences, so plain totals must do. */
const PLAIN = ['reinforce', 'grpo', 'drGrpo', 'dapo', 'gspo', 'cispo', 'sapo', 'gmpo', 'tis', 'dpo', 'rebel'];

const isFloats = (values: unknown): values is Float32Array => values instanceof Float32Array;
const arraysOf = (batch: Batch) => Object.entries<unknown>(batch);

/** Deals the sequences out at random, pairs together, and leaves one micro-batch empty. */
function split(batch: Batch, objective: Objective, parts: number): number[][] {
  const unit = objective.terms.some(({ over }) => over === 'pairs') ? 2 : 1;
  const owners = seeded(parts).ids(batch.offsets.length, parts);
  const sequences = [...batch.offsets.subarray(1).keys()];
  return Array.from({ length: parts + 1 }, (_, part) =>
    sequences.filter((sequence) => owners[Math.floor(sequence / unit)] === part),
  );
}

function expectToAddUp(batch: Batch, objective: Objective, totals: Totals, parts: number): void {
  const whole = policyLoss(batch, objective);
  let loss = 0;
  for (const sequences of split(batch, objective, parts)) {
    const part = policyLoss({ ...select(batch, sequences), totals }, objective);
    const rows = sequences.flatMap((sequence) => rowsOf(batch, sequence));
    loss += part.loss;
    for (const name of ['gradLogprobs', 'gradEntropy'] as const)
      expectGradient(
        part[name],
        rows.map((row) => whole[name][row]),
        1e-12,
      );
  }
  expectClose([loss], [whole.loss], 1e-11 * Math.max(1, Math.abs(whole.loss)));
}

describe.each(CASES)('%s %j', (name, options) => {
  const batch = batchFor(name, 'token');
  const { offsets, mask = new Uint8Array() } = batch;
  const objective = presetOf(name, options);

  function poisoned(clean: Batch, junk: number): Batch {
    const isEmpty = (sequence: number) => rowsOf(clean, sequence).every((row) => !clean.mask?.[row]);
    const copy = { ...clean };
    for (const [key, values] of arraysOf(clean)) {
      if (!isFloats(values)) continue;
      const isMasked = values.length === clean.mask?.length ? (row: number) => !clean.mask?.[row] : isEmpty;
      copy[key] = values.map((value, index) => (isMasked(index) ? junk : value));
    }
    return copy;
  }

  test('masked places may hold anything', () => {
    for (const clean of [batch, batchFor(name, 'sequence')]) {
      for (const junk of [Number.NaN, -Infinity]) {
        deepStrictEqual(policyLoss(poisoned(clean, junk), objective), policyLoss(clean, objective));
        deepStrictEqual(lossTotals(poisoned(clean, junk), objective), lossTotals(clean, objective));
      }
    }
  });

  test('an empty mask gives zeros', () => {
    const empty = poisoned({ ...batch, mask: new Uint8Array(mask.length) }, Number.NaN);
    for (const totals of [undefined, lossTotals(empty, objective), lossTotals(batch, objective)]) {
      const { loss, gradLogprobs, gradEntropy, metrics } = policyLoss({ ...empty, totals }, objective);
      expectClose([loss, ...gradLogprobs, ...gradEntropy], new Float32Array(1 + 2 * mask.length), 0);
      expect(Object.values(metrics).filter((value) => !Number.isFinite(value))).toEqual([]);
    }
  });

  test('micro-batches add up with lossTotals, also when those travel as JSON', () => {
    const totals = JSON.parse(JSON.stringify(lossTotals(batch, objective)));
    for (const parts of [2, 3, 12]) expectToAddUp(batch, objective, totals, parts);
  });

  test('with plain totals they add up or are refused', () => {
    const totals = { tokens: mask.reduce((a, b) => a + b, 0), sequences: offsets.length - 1 };
    try {
      expectToAddUp(batch, objective, totals, 3);
    } catch (error) {
      if (PLAIN.includes(name) || !(error instanceof CoppiceError)) throw error;
      expect(error.message).toContain('lossTotals');
    }
  });

  test.each(['logprobs', 'oldLogprobs', 'refLogprobs', 'samplingLogprobs'])(
    'stays finite when %s plunge',
    (key) => {
      for (const stride of [1, 3]) {
        const far = batch[key].map((value: number, row: number) =>
          row % stride === 0 ? value - 2000 : value,
        );
        const { loss, gradLogprobs, gradEntropy, metrics } = policyLoss({ ...batch, [key]: far }, objective);
        const numbers = [loss, ...gradLogprobs, ...gradEntropy, ...Object.values(metrics)];
        expect(numbers.filter((value) => !Number.isFinite(value))).toEqual([]);
      }
    },
  );

  test('an input is either unused or, when missing, named', () => {
    const whole = withoutMetrics(policyLoss(batch, objective));
    const optional = ['mask', 'backwardLogprobs', ...(name === 'offPolicyMask' ? ['samplingLogprobs'] : [])];
    for (const [key] of arraysOf(batch).filter(([key]) => !optional.includes(key))) {
      try {
        deepStrictEqual(withoutMetrics(policyLoss({ ...batch, [key]: undefined }, objective)), whole, key);
      } catch (error) {
        if (!(error instanceof CoppiceError)) throw error;
        expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(key) });
      }
    }
    expectError(() => policyLoss({ ...batch, weigths: batch.entropy }, objective), 'weigths');
  });
});

describe.each(Object.keys(objectives))('%s', (name) => {
  test('names an unknown option', () => expectError(() => presetOf(name, { clipRange: 0.2 }), 'clipRange'));

  test('survives JSON', () => {
    const objective = presetOf(name);
    expect(objective.name).toBe(name);
    expect(JSON.parse(JSON.stringify(objective))).toEqual(objective);
  });
});
