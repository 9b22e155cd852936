import { tabulate, type Vector } from './vector.js';

/** A partition of rows. Groups are numbered from 0, in the order of their first rows. */
export class Groups {
  constructor(
    /** The group of each row. */
    readonly ids: Int32Array,
    readonly count: number,
  ) {}

  /** Rows with equal labels form a group. `distinct` gets the label of each group. */
  static of<Label>(labels: ArrayLike<Label>, distinct: Label[] = []): Groups {
    const ids = new Int32Array(labels.length);
    const idOf = new Map<Label, number>();
    for (let row = 0; row < ids.length; row++) {
      const label = labels[row];
      let id = idOf.get(label);
      if (id === undefined) {
        id = distinct.push(label) - 1;
        idOf.set(label, id);
      }
      ids[row] = id;
    }
    return new Groups(ids, distinct.length);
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
    return tabulate(this.ids.length, (row) => perGroup[this.ids[row]]);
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
