// Samples as the trees that they are a flat view of.
import { ROOT } from './blocks/tree-value.js';
import { sum } from './math/vector.js';

export interface Branch {
  sample: number;
  /** The sample of its group that it forked from, and at which token. */
  parent: number | null;
  forkAt: number | null;
  lossMask: Uint8Array;
  reward: number | null;
}

/** Node g is the prompt of group g. Every other is a run of tokens with no fork inside, and comes after its parent. */
export class Tree {
  readonly parents: Int32Array;
  /** Unmasked tokens in each node. */
  readonly lengths: Int32Array;
  /** NaN except at scored leaves. */
  readonly rewards: Float64Array;
  /** For each row, the row that it first descends from. */
  readonly origins: Int32Array;
  readonly #leaves: Int32Array;
  readonly #nodes: { parent: number; start: number; end: number; length: number }[];

  /** `groups` ascends from 0. */
  constructor(
    private readonly rows: readonly Branch[],
    groups: Int32Array,
  ) {
    const order = [...rows.keys()].sort((a, b) => rows[a].sample - rows[b].sample);
    const rowOfSample = new Map(rows.map(({ sample }, row) => [`${groups[row]} ${sample}`, row]));
    this.origins = new Int32Array(rows.length);
    this.#leaves = new Int32Array(rows.length);

    // A row hangs from the ancestor that wrote the token before its fork, or from the prompt.
    const joints: { owner: number; at: number }[] = [];
    const cuts = rows.map(() => new Set<number>());
    for (const row of order) {
      const parent = rowOfSample.get(`${groups[row]} ${rows[row].parent}`) ?? ROOT;
      const at = parent === ROOT ? 0 : Math.min(rows[row].forkAt ?? 0, rows[parent].lossMask.length);
      let owner = parent;
      while (owner !== ROOT && at <= joints[owner].at) owner = joints[owner].owner;
      joints[row] = { owner, at };
      cuts[owner]?.add(at);
      this.origins[row] = parent === ROOT ? row : this.origins[parent];
    }

    this.#nodes = Array((groups.at(-1) ?? 0) + 1).fill({ parent: ROOT, start: 0, end: 0, length: 0 });
    const nodeEndingAt = rows.map(() => new Map<number, number>());
    for (const row of order) {
      const { lossMask } = rows[row];
      let { owner, at: start } = joints[row];
      let parent = nodeEndingAt[owner]?.get(start) ?? groups[row];
      const add = (end: number) => {
        parent = this.#nodes.push({ parent, start, end, length: sum(lossMask.subarray(start, end)) }) - 1;
        start = end;
        return parent;
      };
      for (const cut of [...cuts[row]].sort((a, b) => a - b)) nodeEndingAt[row].set(cut, add(cut));
      this.#leaves[row] = add(lossMask.length);
    }
    this.parents = Int32Array.from(this.#nodes, ({ parent }) => parent);
    this.lengths = Int32Array.from(this.#nodes, ({ length }) => length);
    this.rewards = new Float64Array(this.#nodes.length).fill(NaN);
    for (const [row, { reward }] of rows.entries()) this.rewards[this.#leaves[row]] = reward ?? NaN;
  }

  /** Gives each row the value of its leaf. */
  atLeaves(perNode: Float32Array): Float32Array {
    return Float32Array.from(this.#leaves, (leaf) => perNode[leaf]);
  }

  /** Gives each token its node's value. With `split`, the rows that share a node share its value. */
  toTokens(perNode: Float32Array, split: boolean): Float32Array[] {
    const { parents } = this;
    const sharers = new Int32Array(perNode.length);
    for (const leaf of this.#leaves)
      for (let node = leaf; node !== ROOT; node = parents[node]) sharers[node]++;
    return this.rows.map(({ lossMask }, row) => {
      const values = new Float32Array(lossMask.length);
      for (let node = this.#leaves[row]; node !== ROOT; node = parents[node]) {
        const { start, end } = this.#nodes[node];
        values.fill(perNode[node] / (split ? sharers[node] : 1), start, end);
      }
      return values;
    });
  }
}
