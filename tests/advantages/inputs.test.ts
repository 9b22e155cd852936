import { expect, test } from 'vitest';
import * as advantages from '../../lib/advantages/index.js';
import { expectClose, expectError } from '../expect.js';

const floats = (...values: number[]) => Float32Array.from(values);
const integers = (...values: number[]) => Int32Array.from(values);
const pair = { rewards: floats(1, 0), groups: integers(0, 0) };

test.each([Uint8Array, Uint32Array, Float32Array, Float64Array])('lengths may be a $name', (type) => {
  expect([...advantages.opo({ ...pair, lengths: new type([1, 3]) })]).toEqual([0.75, -0.25]);
});

test('lengths may be bigints, as numpy gives them', () => {
  expect([...advantages.opo({ ...pair, lengths: BigInt64Array.of(1n, 3n) })]).toEqual([0.75, -0.25]);
});

test('takes strings as labels, views of shared memory, and standard inputs that it does not need', () => {
  const rewards = new Float32Array(new SharedArrayBuffer(16), 4, 3);
  rewards.set([1, 5, 0]);
  const input = { rewards, groups: ['a', 'b', 'a'], offsets: integers(0, 1, 2, 3), entropy: floats(1, 1, 1) };
  expect([...advantages.drGrpo(input)]).toEqual([0.5, 0, -0.5]);
});

test('without a mask or a bootstrap, every token counts and every sequence has ended', () => {
  const input = { offsets: integers(0, 2), rewards: floats(0, 1), values: floats(0.25, 0.5) };
  expect(advantages.gae(input, { whiten: false })).toEqual({
    advantages: floats(0.75, 0.5),
    returns: floats(1, 1),
  });
});

test('whitening a single token gives 0', () => {
  expect(advantages.reinforcePlusPlus({ offsets: integers(0, 1), rewards: floats(3) })).toEqual(floats(0));
});

test('an overflowing importance ratio is truncated', () => {
  const input = { offsets: integers(0, 1), rewards: floats(1), values: floats(0) };
  const result = advantages.vTrace({ ...input, logprobs: floats(0), behaviorLogprobs: floats(-1e4) });
  expect(result).toEqual({ advantages: floats(1), returns: floats(1) });
});

test('bnpo is drGrpo where the group means fit no distribution', () => {
  const rewards = Float64Array.of(0.1, 0.2, 0.3, 0.3, 0.2, 0.1);
  for (const groups of [integers(0, 0, 0, 1, 1, 1), integers(0, 0, 0, 0, 0, 0)]) {
    expectClose(advantages.bnpo({ rewards, groups }), [-0.1, 0, 0.1, 0.1, 0, -0.1], 1e-7);
  }
});

test.each([Float32Array, Float64Array])(
  'riskPo takes sums that differ by rounding as equal, in a $name',
  (type) => {
    const groups = integers(0, 0, 1, 1, 2, 2, 3, 3);
    const firstBundle = (...rewards: number[]) =>
      advantages
        .riskPo(
          { rewards: new type([...rewards, 1, 1, 1, 0]), groups, tracker: advantages.blocks.tracker() },
          { bundleSize: 2 },
        )
        .subarray(0, 4);
    expectClose(firstBundle(0.1, 0.3, 0.2, 0), [0, 0, 0, 0], 0);
    expectClose(firstBundle(100.1, 0.1, -100, 0), [0, 0, 0, 0], 0);
    expect(firstBundle(0.1, 0.3, 0.201, 0)[0]).toBeLessThan(0);
  },
);

test('names a value that is out of range', () => {
  const tokens = { rewards: floats(0, 1), values: floats(0, 0) };
  const tracker = advantages.blocks.tracker();
  expectError(() => advantages.gae({ ...tokens, offsets: integers(1, 2) }), 'offsets[0]');
  expectError(() => advantages.gae({ ...tokens, offsets: integers(0, 3, 2) }), 'offsets[2]');
  expectError(() => advantages.gae({ ...tokens, offsets: integers(0, 3) }), 'rewards: expected');
  expectError(() => advantages.gae({ ...tokens, offsets: integers(0, 2) }, { gamma: 1.5 }), 'gamma');
  expectError(
    () => advantages.gae({ ...tokens, offsets: integers(0, 2), values: floats(0, NaN) }),
    'values[1]',
    'NON_FINITE',
  );
  expectError(() => advantages.opo({ ...pair, lengths: integers(1, -1) }), 'lengths[1]');
  expectError(() => advantages.bnpo({ ...pair, rewards: floats(1, 2) }), 'rewards[1]');
  expectError(() => advantages.grpo({ ...pair, groups: ['a', 1] as never }), 'groups[1]');
  expectError(() => advantages.grpo(null as never), 'input: expected an object');
  expectError(() => advantages.passAtK(pair, { k: 0 }), 'k: expected');
  expectError(() => advantages.riskPo({ ...pair, tracker }, { highLevel: 0.1 }), 'highLevel');
  expectError(() => advantages.singleStream({ ...pair, tracker }, { minDecay: 0.99 }), 'minDecay');
  expectError(
    () => advantages.dapoOverlong({ ...pair, lengths: integers(1, 1) }, { maxLength: 100 }),
    'buffer',
  );
  expectError(() => advantages.brpo({ ...pair, offsets: integers(0, 1, 2) }), '4 steps in sequence 0');
  expectError(() => advantages.aer({ candidates: integers(2), ranks: integers(3) }), 'ranks[0]');
});

test('refuses a result that float32 cannot hold', () => {
  expectError(() => advantages.rloo({ ...pair, rewards: floats(3e38, -3e38) }), 'result[0]', 'NON_FINITE');
});
