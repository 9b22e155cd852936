// Batches whose shape leaves room for more than one reading.
import { expect, test } from 'vitest';
import { lossTotals, objectives, policyLoss, preferenceLoss } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';

const floats = (...values: number[]) => Float32Array.from(values);
const integers = (...values: number[]) => Int32Array.from(values);
const dpo = objectives.dpo();
const pair = { offsets: integers(0, 1, 2), logprobs: floats(-1, -2), refLogprobs: floats(-1.5, -1) };
const three = { logprobs: floats(-1, -2, -3), refLogprobs: floats(-1.5, -1, -1) };

test('pairs of one-token sequences take weights', () => {
  const weighted = preferenceLoss({ ...pair, weights: floats(2, 2) }, dpo);
  expectClose([weighted.loss], [2 * preferenceLoss(pair, dpo).loss], 1e-12);
});

test('pairs refuse weights for each token by name', () => {
  const batch = { ...three, offsets: integers(0, 1, 3), weights: floats(1, 1, 1) };
  expectError(() => preferenceLoss(batch, dpo), 'weights: expected one for each of 2 sequences');
});

test('weights that mean one thing for tokens and another for sequences are refused', () => {
  const batch = { offsets: integers(0, 0, 2), logprobs: floats(-1, -1), sequenceAdvantages: floats(1, 1) };
  const gradient = (more: object) => [
    ...policyLoss({ ...batch, ...more }, objectives.reinforce()).gradLogprobs,
  ];
  expectError(() => gradient({ weights: floats(0, 1) }), 'weights: could be');
  expect(gradient({ weights: floats(3, 3) })).toEqual([-1.5, -1.5]);
  const padded = { offsets: integers(0, 1, 3), mask: Uint8Array.of(0, 1, 1), logprobs: floats(NaN, -1, -1) };
  expect(gradient({ ...padded, weights: floats(0, 1) })).toEqual([0, -0.5, -0.5]);
});

test('a micro-batch with the default pairs divides by those that the whole step lists', () => {
  const whole = { ...three, offsets: integers(0, 1, 2, 3), pairs: integers(0, 1) };
  const part = preferenceLoss({ ...pair, totals: lossTotals(whole, dpo) }, dpo);
  expect(part.loss).toBe(preferenceLoss(whole, dpo).loss);
});
