// From raw scores to rewards.
import { badOptions } from '../../core/errors.js';
import { Groups } from '../math/groups.js';
import { tabulate, type Vector } from '../math/vector.js';

/** At least one named score, each with an entry for every row. */
export type Parts = ReadonlyMap<string, Vector>;

export const REDUCTIONS = ['sum', 'mean', 'min'] as const;

export interface Combination {
  reduce: (typeof REDUCTIONS)[number];
  /** Factors by name. Default 1. */
  weights?: Readonly<Record<string, number>>;
  /** This multiple of the parts' population variance is subtracted. */
  variancePenalty?: number;
  /** The name of a part. The others count only in rows where it is positive. */
  gate?: string;
}

/** One reward for each row, from the parts that it has. A row without any is absent. */
export function combine(parts: Parts, how: Combination): Vector {
  const { reduce, weights = {}, variancePenalty = 0, gate } = how;
  const named = (option: string, name: string) => {
    const part = parts.get(name);
    if (part) return part;
    throw badOptions(`${option}: unknown part '${name}', expected one of ${[...parts.keys()].join(', ')}`);
  };
  for (const name of Object.keys(weights)) named('weights', name);
  const opener = gate === undefined ? undefined : named('gate', gate);
  const columns = [...parts.values()];
  const factors = [...parts.keys()].map((name) => (Object.hasOwn(weights, name) ? weights[name] : 1));

  return tabulate(columns[0].length, (row) => {
    let [count, sum, mean, squares, min] = [0, 0, 0, 0, Infinity];
    for (let k = 0; k < columns.length; k++) {
      const score = factors[k] * columns[k][row];
      const isShut = opener !== undefined && opener !== columns[k] && !(opener[row] > 0);
      if (isShut || Number.isNaN(score)) continue;
      const gap = score - mean;
      sum += score;
      mean += gap / ++count;
      squares += gap * (score - mean);
      min = Math.min(min, score);
    }
    const reduced = reduce === 'sum' ? sum : reduce === 'mean' ? mean : min;
    return count > 0 ? reduced - (variancePenalty * squares) / count : NaN;
  });
}

export type LengthCurve = (reward: number, length: number, row: number) => number;

/** Replaces the reward of each scored row. */
export function byLength(rewards: Vector, lengths: Vector, curve: LengthCurve): Vector {
  return rewards.map((reward, row) => (Number.isNaN(reward) ? NaN : curve(reward, lengths[row], row)));
}

export function klPenalty(
  rewards: Vector,
  logprobs: Vector,
  refLogprobs: Vector,
  coefficient: number,
): Vector {
  return rewards.map((reward, t) => reward - coefficient * (logprobs[t] - refLogprobs[t]));
}

/** In place of an answer's id, and of a row's index. */
export const NONE = -1;

/**
 * Counts the votes of each group, one for each row or its weight. A row without an answer agrees with no
 * other and cannot win. A row whose weight is absent does not vote.
 *
 * For each row, `shares` has the part of its group's votes that went to its answer. For each group, `majority` has the
 * first row with the most voted answer (the earlier in a tie) or NONE, and `entropy` that of its shares, in nats.
 */
export function consensus(answers: Int32Array, groups: Groups, weights?: Vector) {
  const { ids } = groups;
  const rows = answers.length;
  const clusters = Groups.of(
    tabulate(rows, (row) => (answers[row] === NONE ? -1 - row : answers[row] * groups.count + ids[row])),
  );
  const votes = new Float64Array(clusters.count);
  const totals = new Float64Array(groups.count);
  for (let row = 0; row < rows; row++) {
    const weight = weights ? weights[row] || 0 : 1;
    votes[clusters.ids[row]] += weight;
    totals[ids[row]] += weight;
  }
  const shares = tabulate(rows, (row) => votes[clusters.ids[row]] / totals[ids[row]]);

  const majority = new Int32Array(groups.count).fill(NONE);
  const entropy = new Float64Array(groups.count);
  let clustersSeen = 0;
  for (let row = 0; row < rows; row++) {
    if (clusters.ids[row] < clustersSeen) continue; // not the first row of its cluster
    clustersSeen++;
    const [group, share] = [ids[row], shares[row]];
    if (!(share > 0)) continue;
    entropy[group] -= share * Math.log(share);
    const leads = majority[group] === NONE || share > shares[majority[group]];
    if (leads && answers[row] !== NONE) majority[group] = row;
  }
  return { shares, majority, entropy };
}
