import { describe, expect, it } from 'vitest';
import { lowerBound } from '../../bench/lower-bound.js';
import { keepFastest } from '../../bench/results.js';
import { interleave, label, measurementTable, ratio, ratioColumn } from '../../lib/bench/harness.js';
import { parseShape } from '../../lib/bench/shapes.js';
import type { KvDtype } from '../../lib/engine/numerics.js';

/** Takes these seconds in turn, and fails when they run out. */
function candidate(name: string, times: number[], settings?: string) {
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

describe('a comparison with peers', () => {
  it('drops a peer that fails late, and forms the ratios of the others within rounds', async () => {
    const candidates = [
      candidate('ours', [1, 2, 4]),
      candidate('late', [1, 1], '-x'),
      candidate('peer', [5, 4, 12]),
    ];
    const failures: string[] = [];
    const measurements = await interleave(candidates, 3, (each, error) =>
      failures.push(`${label(each)}: ${error}`),
    );
    expect(failures).toEqual(['late -x: Error: broke']);
    expect(
      measurementTable('a|b', measurements, { ratio: ratioColumn(measurements[0]) }).split('\n'),
    ).toEqual([
      '| a\\|b |               ratio |',
      '| ---- | ------------------: |',
      '| ours | 1.00 (1.00 to 1.00) |',
      '| peer | 3.00 (2.00 to 5.00) |',
    ]);
  });

  it('gives a slow peer its first rounds only, and forms ratios within those', async () => {
    const slow = { ...candidate('slow', [6]), rounds: 1 };
    const [ours, peer] = await interleave([candidate('ours', [2, 1, 1]), slow], 3);
    expect(ratio(peer, ours)).toEqual({ median: 3, min: 3, max: 3 });
    expect(ratio(ours, peer).max).toBe(1 / 3);
  });

  it('ends when the system that the ratios are to fails', async () => {
    await expect(interleave([candidate('ours', [1]), candidate('peer', [1, 1])], 2, quiet)).rejects.toThrow(
      'broke',
    );
  });

  it("keeps each peer's fastest saved settings, and all settings of a peer without any", async () => {
    const tried = [
      candidate('a', [3], 'slow'),
      candidate('a', [2], 'fast'),
      candidate('a', [], 'broken'),
      candidate('b', [9], 'only'),
    ];
    const measurements = await interleave(tried, 1, quiet);
    const kept = keepFastest([...tried, candidate('c', [], 'one'), candidate('c', [], 'two')], measurements);
    expect(kept.map(label)).toEqual(['a fast', 'b only', 'c one', 'c two']);
  });

  it('ranks settings by the token where they drew different numbers', async () => {
    const tried = [
      { name: 'a', settings: 'lucky', run: async () => ({ seconds: 9, generatedTokens: 80 }) },
      { name: 'a', settings: 'fast', run: async () => ({ seconds: 10, generatedTokens: 100 }) },
    ];
    const measurements = await interleave(tried, 1, quiet);
    expect(keepFastest(tried, measurements).map(label)).toEqual(['a fast']);
  });
});

it('counts one row in the lower bound for the samples of a prompt that have not diverged', () => {
  const sizes = { promptCount: 2, promptLength: 8, sharedLength: 0, n: 2, newTokens: 3 };
  const bound = (rows: number[][], n = 2) => {
    const samples = rows.map((tokens) => ({ tokens, logprobs: [] }));
    return lowerBound(parseShape('135M'), { ...sizes, n }, { precision: 'exact', kvDtype: 'f32' }, samples, {
      flops: 1e9,
      bytes: 1e15,
    });
  };
  const apart = bound([1, 2, 1, 2].map((first) => [first, 5, 5]));
  expect(apart.computedSeconds).toBe(apart.seconds);
  // The last token needs no row.
  const together = bound([1, 2, 3, 4].map((last) => [5, 5, last]));
  const alone = bound(
    [
      [5, 5, 1],
      [5, 5, 3],
    ],
    1,
  );
  expect(together.computedSeconds).toBeCloseTo(alone.seconds, 9);
});

it('charges the lower bound for keys and values in their own type', () => {
  const sizes = { promptCount: 1, promptLength: 8, sharedLength: 0, n: 1, newTokens: 2 };
  const samples = [{ tokens: [1, 2], logprobs: [] }];
  const bytes = (kvDtype: KvDtype) =>
    lowerBound(parseShape('135M'), sizes, { precision: 'exact', kvDtype }, samples, { flops: 1e30, bytes: 1 })
      .seconds;
  const values = 8 * 30 * 2 * 3 * 64; // one step reads the prompt
  expect([bytes('f32') - bytes('f16'), bytes('bf16') - bytes('int8')]).toEqual([2 * values, values]);
});
