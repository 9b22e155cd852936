// From scores to a mask or to weights, within each group. A row without a score is never chosen.

import { seededUniforms } from '../../core/random.js';
import type { Groups } from '../math/groups.js';
import { countOfShare, moments } from '../math/statistics.js';
import { flagsWhere, type Vector } from '../math/vector.js';

/** The rows of the groups that pass a test. */
export function where(scores: Vector, { ids }: Groups, passes: (group: number) => boolean): Uint8Array {
  return flagsWhere(scores.length, (row) => !Number.isNaN(scores[row]) && passes(ids[row]));
}

/** `choose` gets the rows of a group from the highest score down, ties by index, and gives runs of them. */
function fromRanking(
  scores: Vector,
  groups: Groups,
  choose: (ranked: Int32Array, group: number) => Int32Array[],
): Uint8Array {
  const kept = new Uint8Array(scores.length);
  groups.forEach(scores, (rows, group) => {
    rows.sort((a, b) => scores[b] - scores[a] || a - b);
    for (const run of choose(rows, group)) for (const row of run) kept[row] = 1;
  });
  return kept;
}

/** The highest scores of each group. */
export function top(scores: Vector, groups: Groups, count: (size: number, group: number) => number) {
  return fromRanking(scores, groups, (ranked, group) => [ranked.subarray(0, count(ranked.length, group))]);
}

/** The highest share of each group, rounded up. */
export function topShare(scores: Vector, groups: Groups, share: number): Uint8Array {
  return top(scores, groups, (size) => countOfShare(share, size));
}

/** The `count` rows of each group that vary most. They are always some highest ones and some lowest ones. */
export function maxVariance(scores: Vector, groups: Groups, count: number): Uint8Array {
  return fromRanking(scores, groups, (ranked) => {
    const spare = ranked.length - count;
    if (spare <= 0) return [ranked];

    // Start with the lowest, and trade them one by one for the highest.
    let [sum, squares] = [0, 0];
    const add = (rank: number, sign: 1 | -1) => {
      const score = scores[ranked[rank]] - scores[ranked[0]];
      sum += sign * score;
      squares += sign * score ** 2;
    };
    for (let rank = spare; rank < ranked.length; rank++) add(rank, 1);
    let [highest, widest] = [0, squares - sum ** 2 / count];
    for (let traded = 1; traded <= count; traded++) {
      add(traded - 1, 1);
      add(spare + traded - 1, -1);
      const spread = squares - sum ** 2 / count;
      if (spread >= widest) [highest, widest] = [traded, spread];
    }
    return [ranked.subarray(0, highest), ranked.subarray(spare + highest)];
  });
}

export function softmax(scores: Vector, groups: Groups, temperature: number): Vector {
  const { ids } = groups;
  const { max } = moments(scores, groups);
  const weights = scores.map((score, row) => Math.exp((score - max[ids[row]]) / temperature));
  const { sum } = moments(weights, groups);
  return weights.map((weight, row) => weight / sum[ids[row]]);
}

/** For each row with a weight, a row of its group, drawn with replacement in proportion to the weights. */
export function resample(weights: Vector, groups: Groups, seed: number): Int32Array {
  const draw = seededUniforms(seed);
  const cumulative = new Float64Array(weights.length);
  const drawn = new Int32Array(weights.length).fill(-1);
  groups.forEach(weights, (rows) => {
    let total = 0;
    for (const row of rows) cumulative[row] = total += weights[row];
    if (total === 0) return;
    for (const row of rows) {
      let [low, high] = [0, rows.length - 1];
      while (low < high) {
        const middle = (low + high) >>> 1;
        if (cumulative[rows[middle]] > draw(row) * total) high = middle;
        else low = middle + 1;
      }
      drawn[row] = rows[low];
    }
  });
  return drawn.filter((row) => row >= 0);
}
