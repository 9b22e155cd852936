// A forest is `parents`: for each node the index of an earlier node, or ROOT.
import { Groups } from '../math/groups.js';
import { only, type Vector } from '../math/vector.js';

export const ROOT = -1;

/** One entry for each node. A node with no scored leaf below it has no value. */
export interface TreeValue {
  values: Vector;
  /** The scored leaves below the node; a scored leaf counts itself. */
  leaves: Vector;
  /** The population standard deviation of what the value is the mean of. */
  std: Vector;
}

/** A node's value is the mean of the leaves below it, or of its children's values. */
export function treeValue(parents: Int32Array, rewards: Vector, over: 'leaves' | 'children'): TreeValue {
  const values = atLeaves(parents, rewards);
  const leaves = values.map((value) => (Number.isNaN(value) ? 0 : 1));
  const counts = leaves.slice();
  const squares = new Float64Array(parents.length);

  // Backwards, a node is complete before it joins its parent. A running mean stays exact for equal rewards.
  for (let node = parents.length - 1; node >= 0; node--) {
    const parent = parents[node];
    if (parent === ROOT || leaves[node] === 0) continue;
    const weight = over === 'leaves' ? leaves[node] : 1;
    const share = weight / (counts[parent] + weight);
    const mean = counts[parent] > 0 ? values[parent] : 0;
    const gap = values[node] - mean;
    values[parent] = mean + gap * share;
    squares[parent] += (over === 'leaves' ? squares[node] : 0) + gap ** 2 * counts[parent] * share;
    counts[parent] += weight;
    leaves[parent] += leaves[node];
  }
  return { values, leaves, std: squares.map((sum, node) => Math.sqrt(sum / counts[node])) };
}

/** For each node, the sum of the terms from its root down to itself. Absent terms add nothing. */
export function pathSums(parents: Int32Array, terms: Vector): Vector {
  const sums = new Float64Array(parents.length);
  parents.forEach((parent, node) => {
    sums[node] = (terms[node] || 0) + (parent === ROOT ? 0 : sums[parent]);
  });
  return sums;
}

/** `values`, absent at every node that has children. */
export function atLeaves(parents: Int32Array, values: Vector): Vector {
  const hasChildren = new Uint8Array(parents.length);
  for (const parent of parents) if (parent !== ROOT) hasChildren[parent] = 1;
  return only(values, (node) => !hasChildren[node]);
}

/** Nodes, grouped by their root. */
export function groupByRoot(parents: Int32Array): Groups {
  const ids = new Int32Array(parents.length);
  let count = 0;
  parents.forEach((parent, node) => {
    ids[node] = parent === ROOT ? count++ : ids[parent];
  });
  return new Groups(ids, count);
}
