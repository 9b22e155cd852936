import { expect, test } from 'vitest';
import { valueLoss } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { makeBatch, randomValues, rowsOf, select } from './batch.js';
import { expectGradient } from './compare.js';
import { aggregate, clamp, mean, type Options, type Token, viewOf } from './formulas/notation.js';

const view = viewOf(makeBatch('token'));
const { offsets, mask = new Uint8Array() } = view.batch;
const [values, oldValues, returns, weights] = [1, 2, 3, 4].map((seed) =>
  randomValues(mask.length, -1, 1, seed),
);
const batch = { offsets, mask, values, oldValues, returns };

function errors({ row }: Token, V: number, clip = Infinity): [number, number] {
  const clipped = clamp(V, oldValues[row] - clip, oldValues[row] + clip);
  return [(V - returns[row]) ** 2, (clipped - returns[row]) ** 2];
}

test.each<[Options, Float32Array?]>([
  [{}],
  [{ clip: 0.2 }],
  [{ clip: 0 }],
  [{ clip: 0.5 }, weights.map(Math.abs)],
  [{ clip: 0.5, aggregate: 'sequence-mean' }],
  [{ clip: 0.5, aggregate: 'sequence-sum' }],
  [{ clip: 0.5, aggregate: 'constant', maxLength: 12 }],
])('follows its formula with %j', (o, w) => {
  const loss = (moved = -1, step = 0) =>
    aggregate(view, o, (t) => {
      const V = values[t.row] + (t.row === moved ? step : 0);
      return ((w?.[t.row] ?? 1) * Math.max(...errors(t, V, o.clip))) / 2;
    });
  const actual = valueLoss({ ...batch, weights: w }, o);
  const clipFraction = mean(view.tokens, (t) => {
    const [free, clipped] = errors(t, values[t.row], o.clip);
    return Number(clipped > free);
  });
  expect(clipFraction > 0).toBe('clip' in o);
  expectClose([actual.loss, actual.metrics.clipFraction], [loss(), clipFraction], 1e-12);
  const gradient = Array.from(mask, (_, row) => (loss(row, 1e-6) - loss(row, -1e-6)) / 2e-6);
  expectGradient(actual.gradValues, gradient, 3e-9);
});

test('masked places may hold NaN, and an empty mask gives zeros', () => {
  const poison = (clean: Float32Array) => clean.map((value, row) => (mask[row] ? value : Number.NaN));
  const poisoned = {
    ...batch,
    values: poison(values),
    oldValues: poison(oldValues),
    returns: poison(returns),
  };
  expect(valueLoss(poisoned, { clip: 0.2 })).toEqual(valueLoss(batch, { clip: 0.2 }));
  expect(valueLoss({ ...poisoned, mask: new Uint8Array(mask.length) }, { clip: 0.2 })).toEqual({
    loss: 0,
    gradValues: new Float32Array(mask.length),
    metrics: { clipFraction: 0 },
  });
});

test('micro-batches add up', () => {
  const totals = { tokens: view.tokens.length, sequences: view.sequences.length };
  const whole = valueLoss(batch, { clip: 0.2 });
  let loss = 0;
  for (const remainder of [0, 1, 2]) {
    const sequences = [...view.sequences.keys()].filter((index) => index % 3 === remainder);
    const part = valueLoss({ ...batch, ...select(batch, sequences), totals }, { clip: 0.2 });
    const rows = sequences.flatMap((sequence) => rowsOf(batch, sequence));
    expectClose(
      part.gradValues,
      rows.map((row) => whole.gradValues[row]),
      0,
    );
    loss += part.loss;
  }
  expectClose([loss], [whole.loss], 1e-12);
});

test('errors name the input or the option', () => {
  for (const name of ['values', 'oldValues', 'returns'])
    expectError(() => valueLoss({ ...batch, [name]: undefined }, { clip: 0.2 }), name);
  expectError(() => valueLoss(batch, { clip: -1 }), 'clip');
  expectError(() => valueLoss(batch, { cliprange: 1 } as Options), 'cliprange');
});
