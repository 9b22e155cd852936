import { Groups } from './groups.js';
import { moments } from './statistics.js';
import { only, type Vector } from './vector.js';

/** Where each list starts when they are put end to end, and where the last one ends. */
export function packOffsets(lists: readonly ArrayLike<unknown>[]): Int32Array {
  const offsets = new Int32Array(lists.length + 1);
  for (let row = 0; row < lists.length; row++) offsets[row + 1] = offsets[row] + lists[row].length;
  return offsets;
}

/** Packed sequences, of tokens or of an agent's steps. */
export class Sequences {
  readonly count: number;
  /** Masked tokens too. */
  readonly size: number;
  #rows: Groups | undefined;
  #mask: Uint8Array | undefined;

  constructor(
    readonly offsets: Int32Array,
    private readonly givenMask?: Uint8Array,
  ) {
    this.count = offsets.length - 1;
    this.size = offsets[this.count];
  }

  /** Nonzero at the tokens that count. A private copy, made once the other lengths have been checked. */
  get mask(): Uint8Array {
    this.#mask ??= this.givenMask ? new Uint8Array(this.givenMask) : new Uint8Array(this.size).fill(1);
    return this.#mask;
  }

  /** Tokens, grouped by their sequence. */
  get rows(): Groups {
    if (this.#rows) return this.#rows;
    const ids = new Int32Array(this.size);
    for (let row = 0; row < this.count; row++) ids.fill(row, this.offsets[row], this.offsets[row + 1]);
    this.#rows = new Groups(ids, this.count);
    return this.#rows;
  }

  /** Copies each sequence's value to its tokens. Masked ones are absent. */
  spread(perRow: ArrayLike<number>): Vector {
    return only(this.rows.spread(perRow), (token) => this.mask[token] > 0);
  }

  /** Tokens, grouped as their sequences are. */
  groupTokens({ ids, count }: Groups): Groups {
    return new Groups(new Int32Array(this.rows.spread(ids)), count);
  }

  /** Absent for a sequence without unmasked tokens. */
  means(perToken: Vector): Vector {
    return moments(perToken, this.rows).mean;
  }

  /** In unmasked tokens. */
  lengths(): Vector {
    return moments(this.spread(new Float64Array(this.count)), this.rows).count;
  }

  /** The indices of a sequence's unmasked tokens. */
  unmasked(row: number): number[] {
    const tokens: number[] = [];
    for (let token = this.offsets[row]; token < this.offsets[row + 1]; token++) {
      if (this.mask[token]) tokens.push(token);
    }
    return tokens;
  }

  /** For each token, the value at the next unmasked one. After a sequence's last comes `final`, or 0. */
  next(perToken: Vector, final?: Vector): Vector {
    const shifted = new Float64Array(perToken.length);
    for (let row = 0; row < this.count; row++) {
      let following = final ? final[row] : 0;
      for (let token = this.offsets[row + 1] - 1; token >= this.offsets[row]; token--) {
        shifted[token] = following;
        if (this.mask[token]) following = perToken[token];
      }
    }
    return shifted;
  }
}
