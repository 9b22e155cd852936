import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { advantages } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { columnsOf, makeBatch } from './batch.js';
import { statefulFormulas } from './formulas/stateful.js';

const { tracker: trackerFrom } = advantages.blocks;
const floats = (...values: number[]) => Float32Array.from(values);

test('a tracker that is saved and restored at every step gives the same bits', () => {
  const step = (tracker: advantages.Tracker, seed: number) =>
    Object.entries(statefulFormulas).map(([name, { input }]) =>
      advantages[name as 'dcpo'](input(columnsOf(makeBatch(seed)), tracker) as never),
    );
  const unbroken = trackerFrom();
  let saved = JSON.stringify(unbroken);
  for (const seed of [1, 2, 3]) {
    const restored = trackerFrom(JSON.parse(saved));
    expect(step(restored, seed)).toEqual(step(unbroken, seed));
    saved = JSON.stringify(restored);
  }
});

test('every method goes on from a stored tracker of version 1', () => {
  const stored = JSON.parse(readFileSync(new URL('../fixtures/tracker-v1.json', import.meta.url), 'utf8'));
  const tracker = trackerFrom(stored);
  expect(tracker.toJSON()).toEqual(stored);
  const groups = Int32Array.of(7, 7);

  const priority = advantages.singleStreamPriority({ groups: ['easy', 'new'], tracker });
  expectClose(priority, [Math.sqrt(3 / 16) + 0.05, 0.55], 1e-7);
  // The fourth visit has mean 5/8 and variance 15/64, and equal rewards get a quarter of their standard score.
  const fourth = 3 / 8 / Math.sqrt(15 / 64) / 4;
  expectClose(advantages.dcpo({ rewards: floats(1, 1), groups, tracker }), [fourth, fourth], 1e-7);
  expectClose(
    advantages.hapoHistory({ rewards: floats(1, 1), lengths: floats(100, 200), groups, tracker }),
    [1, 0.3],
    1e-7,
  );
  const risk = advantages.riskPo({ rewards: floats(1, 3), groups, tracker });
  expectClose(risk, [-1 / 0.6 / 2.5 / Math.SQRT2, 0], 1e-6);
  const token = {
    offsets: Int32Array.of(0, 1),
    rewards: floats(1),
    logprobs: floats(-1),
    refLogprobs: floats(-3),
  };
  expectClose(advantages.adaptiveKlInReward({ ...token, tracker }), [0.5], 0);
});

test('a warm-up is worth eight samples', () => {
  const tracker = trackerFrom();
  advantages.singleStreamWarmUp({ rewards: floats(1, 1, 0), groups: ['a', 'a', 'a'], tracker });
  expect(tracker.toJSON().tables).toEqual({ singleStream: { a: { successes: 5, failures: 3 } } });
});

test('a call that is refused, or has nothing scored, leaves the tracker as it was', () => {
  const tracker = trackerFrom();
  const input = { rewards: floats(NaN, NaN), groups: ['a', 'b'], lengths: floats(1, 1), tracker };
  for (const name of ['dcpo', 'singleStream', 'singleStreamWarmUp', 'riskPo', 'hapoHistory'] as const) {
    advantages[name](input);
    expect(() => advantages[name]({ ...input, rewards: floats(1, Infinity) })).toThrow('rewards[1]');
  }
  expect(tracker.toJSON().tables).toEqual({});
});

test('any label is a key', () => {
  const tracker = trackerFrom();
  tracker.write('mine', '__proto__', { count: 2 });
  expect(trackerFrom(JSON.parse(JSON.stringify(tracker))).read('mine', '__proto__', { count: 0 })).toEqual({
    count: 2,
  });
});

test('names what is wrong with a saved tracker', () => {
  expectError(() => trackerFrom('{}' as never), 'saved: expected an object');
  expectError(() => trackerFrom({ version: 2, tables: {} }), 'upgrade coppice');
  expectError(() => trackerFrom({ version: 1 } as never), 'saved.tables');
  expectError(
    () => trackerFrom({ version: 1, tables: { dcpo: { a: { mean: null as never } } } }),
    'dcpo.a.mean',
  );
  const tracker = trackerFrom({ version: 1, tables: { dcpo: { a: { mean: 1 } } } });
  expectError(() => advantages.dcpo({ rewards: floats(1), groups: ['a'], tracker }), 'dcpo.a.visits');
});
