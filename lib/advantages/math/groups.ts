import { tabulate, type Vector } from './vector.js';

/** A partition of rows. Groups are numbered from 0, in the order of their first rows. */
export class Groups {
  constructor(
    /** The group of each row. */
    readonly ids: Int32Array,
    readonly count: number,
  ) {}

  /** Rows with equal labels form a group. Open addressing, since a Map is several times slower. */
  static of(labels: Int32Array | Vector): Groups {
    const ids = new Int32Array(labels.length);
    // The rows of a group are mostly adjacent, and only the first of such a run needs the table.
    let runs = 1;
    for (let row = 1; row < ids.length; row++) if (labels[row] !== labels[row - 1]) runs++;
    const shift = Math.clz32(runs) - 1; // leaves the table less than half full
    const firstRows = new Int32Array(2 ** (32 - shift)).fill(-1);
    let count = 0;
    for (let row = 0; row < ids.length; row++) {
      const label = labels[row];
      if (row > 0 && label === labels[row - 1]) {
        ids[row] = ids[row - 1];
        continue;
      }
      let slot =
        Math.imul(label ^ (label / 2 ** 32) ^ ((label - Math.floor(label)) * 2 ** 32), 0x9e3779b1) >>> shift;
      while (firstRows[slot] >= 0 && labels[firstRows[slot]] !== label) slot = (slot + 1) % firstRows.length;
      if (firstRows[slot] < 0) firstRows[slot] = row;
      ids[row] = firstRows[slot] === row ? count++ : ids[firstRows[slot]];
    }
    return new Groups(ids, count);
  }

  static whole(rows: number): Groups {
    return new Groups(new Int32Array(rows), 1);
  }

  /** Splits each group by a second key, a non-negative integer for each row. */
  splitBy(keys: ArrayLike<number>): Groups {
    return Groups.of(tabulate(this.ids.length, (row) => keys[row] * this.count + this.ids[row]));
  }

  /** From one value for each group to one for each row. */
  spread(perGroup: ArrayLike<number>): Vector {
    const { ids } = this;
    const perRow = new Float64Array(ids.length);
    for (let row = 0; row < ids.length; row++) perRow[row] = perGroup[ids[row]];
    return perRow;
  }

  /** The reverse of `spread`, for values that the rows of a group share. */
  gather(perRow: ArrayLike<number>): Vector {
    const perGroup = new Float64Array(this.count);
    for (let row = 0; row < this.ids.length; row++) perGroup[this.ids[row]] = perRow[row];
    return perGroup;
  }

  /** Visits each group with those of its rows that have a value, ascending. The visitor may reorder them. */
  forEach(values: Vector, visit: (rows: Int32Array, group: number) => void): void {
    const { ids, count } = this;
    const starts = new Int32Array(count + 1);
    for (let row = 0; row < ids.length; row++) if (!Number.isNaN(values[row])) starts[ids[row] + 1]++;
    for (let group = 0; group < count; group++) starts[group + 1] += starts[group];

    const rows = new Int32Array(starts[count]);
    const ends = starts.slice();
    for (let row = 0; row < ids.length; row++) if (!Number.isNaN(values[row])) rows[ends[ids[row]]++] = row;
    for (let group = 0; group < count; group++) visit(rows.subarray(starts[group], ends[group]), group);
  }
}
