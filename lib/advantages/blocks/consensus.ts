import { Groups } from '../core/groups.js';
import { tabulate, type Vector } from '../core/vector.js';

/** In place of an answer's id, and of a row's index. */
export const NONE = -1;

export interface Consensus {
  /** For each row: the part of its group's votes that went to its answer. */
  shares: Vector;
  /** For each group: the first row that holds the most voted answer, or NONE. The earlier answer wins a tie. */
  majority: Int32Array;
  /** For each group: the entropy of its shares, in nats. */
  entropy: Vector;
}

/**
 * Counts the votes of each group, one for each row or its weight. A row without an answer agrees with no
 * other and cannot win. A row whose weight is absent does not vote.
 */
export function consensus(answers: Int32Array, groups: Groups, weights?: Vector): Consensus {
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
