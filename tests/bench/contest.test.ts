import { describe, expect, it } from 'vitest';
import { bestOf, contest, labelOf, ratioOf } from '../../bench/contest.js';
import { floorOf } from '../../bench/floor.js';
import { parseShape } from '../../lib/bench/shapes.js';

/** Takes these seconds in turn, and fails when they run out. */
function entrant(name: string, times: number[], settings?: string) {
  return {
    name,
    settings,
    async run() {
      const seconds = times.shift();
      if (seconds === undefined) throw new Error('broke');
      return { seconds };
    },
  };
}

const quiet = () => {};

describe('a contest with peers', () => {
  it('drops a peer that fails late, and forms the ratios of the others within rounds', async () => {
    const entrants = [entrant('ours', [1, 2, 4]), entrant('late', [1, 1], '-x'), entrant('peer', [5, 4, 12])];
    const { measurements, failures } = await contest(entrants, 3, quiet);
    expect(failures).toEqual([{ label: 'late -x', error: 'broke' }]);
    expect(measurements.map(labelOf)).toEqual(['ours', 'peer']);
    const [ours, peer] = measurements;
    expect(ratioOf(peer, ours, (run) => run.seconds)).toEqual({ median: 3, min: 2, max: 5 });
  });

  it('ends when the system that the ratios are to fails', async () => {
    await expect(contest([entrant('ours', [1]), entrant('peer', [1, 1])], 2, quiet)).rejects.toThrow('broke');
  });

  it("keeps each peer's fastest settings in a trial, and all of a peer that was not tried", async () => {
    const tried = [
      entrant('a', [3], 'slow'),
      entrant('a', [2], 'fast'),
      entrant('a', [], 'broken'),
      entrant('b', [9], 'only'),
    ];
    const { measurements } = await contest(tried, 1, quiet);
    const kept = bestOf([...tried, entrant('c', [], 'one'), entrant('c', [], 'two')], measurements);
    expect(kept.map(labelOf)).toEqual(['a fast', 'b only', 'c one', 'c two']);
  });

  it('ranks settings by the token where they drew different numbers', async () => {
    const tried = [
      { name: 'a', settings: 'lucky', run: async () => ({ seconds: 9, generatedTokens: 80 }) },
      { name: 'a', settings: 'fast', run: async () => ({ seconds: 10, generatedTokens: 100 }) },
    ];
    const { measurements } = await contest(tried, 1, quiet);
    expect(bestOf(tried, measurements).map(labelOf)).toEqual(['a fast']);
  });
});

it('counts one row in the floor for the samples of a prompt that have not diverged', () => {
  const sizes = { promptCount: 2, promptLength: 8, sharedLength: 0, n: 2, newTokens: 3 };
  const floor = (rows: number[][], n = 2) => {
    const samples = rows.map((tokens) => ({ tokens, logprobs: [] }));
    return floorOf(parseShape('135M'), { ...sizes, n }, 'exact', samples, { flops: 1e9, bytes: 1e15 });
  };
  const apart = floor([1, 2, 1, 2].map((first) => [first, 5, 5]));
  expect(apart.computedSeconds).toBe(apart.seconds);
  // The last token needs no row.
  const together = floor([1, 2, 3, 4].map((last) => [5, 5, last]));
  const alone = floor(
    [
      [5, 5, 1],
      [5, 5, 3],
    ],
    1,
  );
  expect(together.computedSeconds).toBeCloseTo(alone.seconds, 9);
});
