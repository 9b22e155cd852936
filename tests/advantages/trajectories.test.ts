import { expect, test } from 'vitest';
import { aLol, aw, rw, saco, sirius, tq } from '../../lib/advantages/index.js';
import { expectClose, expectError } from '../expect.js';

const floats = (...values: number[]) => Float32Array.from(values);

test('rw is a softmax over transitions, of returns scaled to [0, 1]', () => {
  const total = 2 + Math.exp(10) + 3 * Math.exp(5);
  const weights = rw({ rewards: floats(-4, 16, NaN, 6, 99), lengths: Int32Array.of(2, 1, 5, 3, 0) });
  expectClose(weights, [1 / total, Math.exp(10) / total, 0, Math.exp(5) / total, 0], 1e-7);
  expectClose(rw({ rewards: floats(0, 1) }, { temperature: 1e-9 }), [0, 1], 0);
});

test('equal returns are drawn evenly', () => {
  expectClose(rw({ rewards: floats(0.1, 0.1), lengths: Int32Array.of(1, 3) }), [0.25, 0.25], 0);
});

test('aw takes out a linear fit on the first state, whatever its constant and repeated dimensions', () => {
  // 3 + 2x - y, plus residuals that are orthogonal to 1, x and y.
  const [x, y, residuals] = [floats(0, 1, 2, 3, 50), floats(1, 0, 0, 1, 9), floats(1, -3, 3, -1, NaN)];
  const rewards = x.map((_, i) => 3 + 2 * x[i] - y[i] + residuals[i]);
  const firstStates = floats(...[...x].flatMap((_, i) => [7, x[i], 2 * x[i] + 1, y[i]]));
  expectClose(
    aw({ rewards, firstStates }, { temperature: 1 }),
    rw({ rewards: residuals }, { temperature: 1 }),
    1e-7,
  );
});

test('aw is uniform when the first state explains everything', () => {
  const firstStates = floats(0.1, 0.7, 0.3, 1.9);
  expectClose(aw({ rewards: firstStates.map((x) => 3 * x + 1), firstStates }), [0.25, 0.25, 0.25, 0.25], 0);
});

test('aw and aLol take a baseline from values, else from groups', () => {
  const batch = { rewards: floats(1, 0, 5, 11, NaN), groups: ['a', 'a', 'b', 'b', 'b'] };
  const values = floats(0, 1, 2, 11, 0);
  expect(aw(batch)).toEqual(rw({ rewards: floats(0.5, -0.5, -3, 3, NaN) }));
  expect(aw({ ...batch, values })).toEqual(rw({ rewards: floats(1, -1, 3, 0, NaN) }));
  expectClose(aLol(batch), [1 / 7, 0, 0, 6 / 7, 0], 1e-7);
  expectClose(aLol({ ...batch, values }), [0.25, 0, 0.75, 0, 0], 0);
});

test('sirius gives each class its share', () => {
  const classes = Int32Array.of(-1, -1, 0, 0, 0, 0, -10, 1, 1, 0);
  const rollout = 0.298 / 0.5;
  expectClose(sirius({ classes }), [1, 1, rollout, rollout, rollout, rollout, 0.02, 2.5, 2.5, rollout], 1e-7);
  expectClose(sirius({ classes: ['demo', 'Rollout', 'rollout'] }), [1, 1, 1], 1e-7);
});

test('tq and saco', () => {
  expect(tq({ rewards: floats(10, NaN, 30) }, { random: 10, expert: 50 })).toBe(0.25);
  const steps = { states: ['a', 'a', 'b', 'a', 'b'], actions: Int32Array.of(0, 1, 0, 0, 0) };
  expect([saco(steps), saco(steps, { referencePairs: 12 })]).toEqual([3, 0.25]);
});

test('an empty batch has no weights', () => {
  const empty = { rewards: floats(), groups: [] };
  for (const weights of [
    rw(empty),
    aw({ ...empty, firstStates: floats() }),
    aLol(empty),
    sirius({ classes: [] }),
  ]) {
    expect(weights).toHaveLength(0);
  }
});

test('refusals', () => {
  const rewards = floats(1, 2);
  expectError(() => aw({ rewards }), 'firstStates or groups');
  expectError(() => aw({ rewards, firstStates: floats(1, 2, 3) }), 'each of the 2 rows');
  expectError(() => aLol({ rewards, values: floats(1, 3) }), 'none is above its baseline');
  expectError(() => sirius({ classes: ['robot'] }), "got 'robot'");
  expectError(
    () => sirius({ classes: Int32Array.of(-1, -1, -1, 0, 1) }),
    'interventionShare: expected at most 0.4',
  );
  expectError(() => tq({ rewards }), 'random: expected');
  expectError(() => tq({ rewards }, { random: 1, expert: 1 }), 'expert: expected');
});
