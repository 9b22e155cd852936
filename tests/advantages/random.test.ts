import { expect, test } from 'vitest';
import { balancedDrop, pfPpo, pfPpoResample } from '../../lib/advantages/index.js';
import { expectClose } from '../expect.js';

const COPIES = 20_000;

function repeated(pattern: number[]) {
  const length = COPIES * pattern.length;
  return {
    rewards: Float32Array.from({ length }, (_, row) => pattern[row % pattern.length]),
    groups: Int32Array.from({ length }, (_, row) => row / pattern.length),
  };
}

/** How often each place in the pattern is among the rows, for each copy of the pattern. */
function frequencies(rows: Iterable<number>, period: number): number[] {
  const counts = new Array(period).fill(0);
  for (const row of rows) counts[row % period] += 1 / COPIES;
  return counts;
}

const kept = (mask: Uint8Array) => [...mask.keys()].filter((row) => mask[row]);

test('pfPpo draws the second row evenly', () => {
  expectClose(
    frequencies(kept(pfPpo(repeated([0, 3, 1, NaN, 2]), { seed: 1 })), 5),
    [1 / 3, 1, 1 / 3, 0, 1 / 3],
    0.015,
  );
});

test('balancedDrop drops evenly', () => {
  const { keep } = balancedDrop(repeated([0, 0.1, 1, 0, 0]), { seed: 1 });
  expectClose(frequencies(kept(keep), 5), [0.25, 0.25, 1, 0.25, 0.25], 0.015);
});

test.each([
  [{}, [1, 0, 1, 0, 4]],
  [{ power: 1 }, [1, 0, 1, 0, 2]],
  [{ weighting: 'extremes' }, [1, 0, 0, 0, 1]],
  [{ weighting: 'best' }, [1, 1, 1, 0, 4]],
] as const)('pfPpoResample draws in proportion, with %j', (options, weights) => {
  const drawn = pfPpoResample(repeated([-1, 0, 1, NaN, 2]), { ...options, seed: 1 });
  const total = weights.reduce<number>((sum, weight) => sum + weight, 0);
  expectClose(
    frequencies(drawn, 5),
    weights.map((weight) => (4 * weight) / total),
    0.03,
  );
});

test('a seed repeats a draw, and another or none does not', () => {
  const input = repeated([1, 2]);
  const draw = (seed?: number) => pfPpoResample(input, { seed }).join();
  expect(draw(7)).toBe(draw(7));
  expect(new Set([draw(7), draw(8), draw(7 + 2 ** 32), draw(), draw()]).size).toBe(5);
});
