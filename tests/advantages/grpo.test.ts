import { expect, test } from 'vitest';
import { grpo } from '../../lib/advantages/index.js';

const run = (rewards: number[], groups: number[], options?: { epsilon: number }) => [
  ...grpo({ rewards: Float32Array.from(rewards), groups: Int32Array.from(groups) }, options),
];

test('divides by the sample standard deviation plus epsilon', () => {
  expect(run([1, 0, 0, 0], [0, 0, 0, 0])).toEqual(
    [0.75, -0.25, -0.25, -0.25].map((a) => Math.fround(a / 0.500001)),
  );
  expect(run([1, 0, 0, 0], [0, 0, 0, 0], { epsilon: 0.5 })).toEqual([0.75, -0.25, -0.25, -0.25]);
});

test('takes any group labels in any order', () => {
  expect(run([1, 30, 2, 20, 3, 10], [7, -1, 7, -1, 7, -1], { epsilon: 0 })).toEqual([-1, 1, 0, 0, 1, -1]);
});

test('gives exact zeros to equal rewards and to groups of one', () => {
  const rewards = Float64Array.of(0.1, 0.1, 0.1, 5); // their float64 mean is not 0.1
  expect([...grpo({ rewards, groups: Int32Array.of(0, 0, 0, 1) }, { epsilon: 0 })]).toEqual([0, 0, 0, 0]);
  expect(run([], [])).toEqual([]);
});

test('leaves NaN out of the statistics and gives it 0', () => {
  expect(run([1, NaN, 2, 3, NaN, 4], [0, 0, 0, 0, 1, 1], { epsilon: 0 })).toEqual([-1, 0, 0, 1, 0, 0]);
});

test('keeps small differences between large rewards', () => {
  expect(run([16777213, 16777214, 16777215], [0, 0, 0], { epsilon: 0 })).toEqual([-1, 0, 1]);
});

test('names what is wrong with its arguments', () => {
  const batch = { rewards: new Float32Array(2), groups: new Int32Array(2) };
  expect(() => run([1, Infinity], [0, 0])).toThrow(/rewards\[1\]/);
  expect(() => run([1, 2], [0])).toThrow(/groups: expected an Int32Array\(2\)/);
  expect(() => grpo({ ...batch, lengths: new Int32Array(3) })).toThrow(/lengths/);
  expect(() => grpo({ ...batch, rewards: [1, 2] as never })).toThrow(/rewards: expected a Float32Array/);
  expect(() => grpo(batch, { epsilon: NaN })).toThrow(/epsilon/);
  expect(() => grpo(batch, { eps: 1 } as never)).toThrow(/unknown option 'eps'/);
});
