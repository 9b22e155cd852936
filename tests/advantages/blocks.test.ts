import { expect, test } from 'vitest';
import { blocks, hicra } from '../../lib/advantages/index.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';
import { columnsOf, makeBatch } from './batch.js';
import { variance } from './formulas/plain.js';

const floats = (...values: number[]) => Float64Array.from(values);
const integers = (...values: number[]) => Int32Array.from(values);

test('blocks compose into a method', () => {
  const { grouped, packed, tokenFlags } = columnsOf(makeBatch(1));
  const centred = blocks.normalize({ values: grouped.rewards, groups: grouped.groups });
  const values = blocks.toTokens({ ...packed, values: centred });
  const boosted = blocks.modulate(
    { values, gate: tokenFlags, bonuses: values.map(Math.abs) },
    { limit: 0.2 },
  );
  expect(blocks.finish(boosted)).toEqual(hicra({ ...grouped, ...packed, planning: tokenFlags }));
});

test('shape', () => {
  const parts = { correct: floats(1, 0, NaN, NaN), style: floats(4, 2, 6, NaN) };
  const { combine, byLength, klPenalty } = blocks.shape;
  expect(combine({ parts }, { weights: { style: 0.5 } })).toEqual(floats(3, 1, 3, NaN));
  expect(combine({ parts }, { gate: 'correct' })).toEqual(floats(5, 0, NaN, NaN));
  expect(combine({ parts }, { reduce: 'mean', variancePenalty: 2 })).toEqual(floats(-2, -1, 6, NaN));
  expectError(() => combine({ parts }, { weights: { stile: 1 } }), "weights: unknown part 'stile'");
  expectError(() => combine({ parts }, { gate: 'right' }), "gate: unknown part 'right'");
  expectError(() => combine({ parts: { ...parts, more: floats(1) } }), 'parts.more');

  const input = { rewards: floats(1, NaN), lengths: integers(4, 2) };
  expect(byLength(input, { curve: (_, length) => 1 / length })).toEqual(floats(0.25, NaN));
  expectError(() => byLength(input), 'curve: expected a function');
  const token = {
    offsets: integers(0, 1),
    rewards: floats(1),
    logprobs: floats(-1),
    refLogprobs: floats(-2),
  };
  expect(klPenalty(token, { coefficient: 0.25 })).toEqual(floats(0.75));
});

test('consensus', () => {
  const input = { answers: ['', '4', '5', '', '5', '4', ''], groups: integers(0, 0, 0, 0, 0, 0, 1) };
  const { shares, majority, entropy } = blocks.consensus(input);
  expect(shares).toEqual(floats(1 / 6, 1 / 3, 1 / 3, 1 / 6, 1 / 3, 1 / 3, 1));
  expect(majority).toEqual(integers(1, 1, 1, 1, 1, 1, -1));
  expectClose(entropy.subarray(5), [Math.log(6) / 3 + (2 * Math.log(3)) / 3, 0], 1e-15);
  expect(blocks.consensus({ ...input, weights: floats(9, 1, 1, 9, 1, NaN, 1) }).majority[0]).toBe(2);
});

test('normalize', () => {
  const values = floats(1, 3, NaN, 8);
  const { normalize } = blocks;
  expect(normalize({ values })).toEqual(floats(-3, -1, NaN, 4));
  expect(normalize({ values }, { baseline: 'runner-up', virtual: [5] })).toEqual(floats(-4, -2, NaN, 3));
  const againstOthers = normalize({ values, weights: integers(2, 1, 1, 1) }, { baseline: 'leave-one-out' });
  expectClose(blocks.finish(againstOthers), [-4.5, -1 / 3, 0, 19 / 3], 1e-6);
  expect(
    normalize({ values, baselines: floats(0, 1, 0, 0), scales: floats(2, 2, 2, 0) }, { epsilon: 0 }),
  ).toEqual(floats(0.5, 1, NaN, 0));
  const scaled = normalize(
    { values, scaleGroups: ['a', 'a', 'a', 'b'] },
    { baseline: 'none', scale: 'population', varianceEpsilon: 3, epsilon: 0 },
  );
  expect(scaled).toEqual(floats(0.5, 1.5, NaN, 8 / Math.sqrt(3)));
});

test('scan', () => {
  const input = {
    offsets: integers(0, 3, 3, 4),
    mask: Uint8Array.of(1, 0, 1, 1),
    deltas: floats(1, Infinity, 2, 3),
  };
  expect(blocks.scan(input, { decay: 0.5 })).toEqual(floats(2, NaN, 2, 3));
  expect(blocks.scan({ ...input, decays: floats(2, NaN, 3, 0), bootstrap: floats(1, 9, 9) })).toEqual(
    floats(11, NaN, 5, 3),
  );
});

test('modulate', () => {
  const input = {
    values: floats(2, -2, 0, NaN),
    multipliers: floats(3, 3, 3, 3),
    bonuses: floats(5, -0.5, 5, 5),
  };
  expect(blocks.modulate(input)).toEqual(floats(11, -6.5, 5, NaN));
  expect(blocks.modulate(input, { limit: 0.5 })).toEqual(floats(7, -6.5, 0, NaN));
});

test('treeValue', () => {
  const input = { parents: integers(-1, 0, 0, 1, 1, 1), rewards: floats(99, 99, 6, 0, 3, NaN) };
  expect(blocks.treeValue(input)).toEqual({
    values: floats(3, 1.5, 6, 0, 3, NaN),
    leaves: floats(3, 2, 1, 1, 1, 0),
    std: floats(Math.sqrt(6), 1.5, 0, 0, 0, NaN),
    pathSums: floats(3, 4.5, 9, 4.5, 7.5, 4.5),
  });
  const { values, std, pathSums } = blocks.treeValue(
    { ...input, terms: floats(0, 1, 1, 1, 1, 1) },
    { over: 'children' },
  );
  expect([values[0], std[0], ...pathSums]).toEqual([3.75, 2.25, 0, 1, 1, 2, 2, 2]);
  expectError(() => blocks.treeValue({ ...input, parents: integers(-1, 2, 1, 1, 1, 1) }), 'parents[1]');
});

test('select', () => {
  const input = { values: floats(1, 5, 5, NaN, 2, 2), groups: integers(0, 0, 0, 0, 1, 1) };
  const { where, top, topShare, softmax, resample } = blocks.select;
  expect([...where(input, { test: ({ std, count }) => std > 0 && count === 3 })]).toEqual([1, 1, 1, 0, 0, 0]);
  expect([...top(input)]).toEqual([0, 1, 0, 0, 1, 0]);
  expect([...topShare(input, { share: 0.5 })]).toEqual([0, 1, 1, 0, 1, 0]);
  expect(topShare({ values: new Float32Array(25) }, { share: 0.28 }).lastIndexOf(1)).toBe(6);
  expect(softmax(input, { temperature: 1e-3 })).toEqual(floats(0, 0.5, 0.5, NaN, 0.5, 0.5));
  expect([...resample({ ...input, values: floats(0, 0, 3, NaN, 1, 0) })]).toEqual([2, 2, 2, 4, 4]);
});

test.each([1, 2, 3, 5, 8, 9])(
  'maxVariance finds the best %i of 8, as a search of all subsets does',
  (count) => {
    const random = seeded(count);
    for (let trial = 0; trial < 20; trial++) {
      const values = [...random.normals(8)].map((value) => value ** 3);
      const subsets = Array.from({ length: 256 }, (_, bits) => values.filter((_, i) => (bits >> i) & 1));
      const allowed = subsets.filter((subset) => subset.length === Math.min(count, 8));
      const mask = blocks.select.maxVariance({ values: floats(...values) }, { count });
      const chosen = values.filter((_, i) => mask[i]);
      expect(allowed).toContainEqual(chosen);
      expect(variance(chosen)).toBe(Math.max(...allowed.map((subset) => variance(subset))));
    }
  },
);
