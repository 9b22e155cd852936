// Checked copies of what a caller passes: actions, masks and ids. They are copied first, since its arrays may be shared.

import { isList } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { typedArray } from '../kernels/arrays.js';
import type { Actions } from './arrays.js';
import type { VectorSpec } from './define.js';

export class ActionWriter {
  /** Elements for each environment. */
  private readonly width: number;
  /** The number of choices in each dimension. Null for a box. */
  private readonly choices: Int32Array | null;

  constructor(
    { actionSpace, actionSize, agents }: VectorSpec,
    private readonly target: Actions,
  ) {
    this.width = agents * actionSize;
    this.choices = actionSpace.type === 'box' ? null : Int32Array.from([actionSpace.n].flat());
  }

  writeAll(actions: unknown): void {
    this.target.set(this.typed(actions, this.target.length));
    this.check(0, this.target.length, 0);
  }

  /** Row r of `actions` is for environment ids[r]. */
  writeRows(actions: unknown, ids: Int32Array): void {
    const { target, width } = this;
    const source = this.typed(actions, ids.length * width);
    for (let row = 0; row < ids.length; row++) {
      const start = ids[row] * width;
      for (let i = 0; i < width; i++) target[start + i] = source[row * width + i];
      this.check(start, start + width, row * width - start);
    }
  }

  private typed(actions: unknown, length: number): Actions {
    return typedArray<Actions>('actions', actions, this.choices ? Int32Array : Float32Array, length);
  }

  /** `shift` leads from an index here to the caller's. */
  private check(start: number, end: number, shift: number): void {
    const { target, choices } = this;
    const index = choices ? findOutside(target, start, end, choices) : findNonFinite(target, start, end);
    if (index < 0) return;
    const name = `actions[${index + shift}] (environment ${Math.floor(index / this.width)})`;
    if (!choices) throw invalid(name, 'a finite number', target[index], 'NON_FINITE');
    throw invalid(name, `an integer from 0 to ${choices[index % choices.length] - 1}`, target[index]);
  }
}

function findOutside(values: Actions, start: number, end: number, choices: Int32Array): number {
  const stride = choices.length;
  for (let dimension = 0; dimension < stride; dimension++) {
    const limit = choices[dimension];
    for (let i = start + dimension; i < end; i += stride) if (values[i] >>> 0 >= limit) return i;
  }
  return -1;
}

/** The first such index from `start` to `end`, or -1. */
export function findNonFinite(values: Actions, start: number, end: number): number {
  for (let i = start; i < end; i++) if (!Number.isFinite(values[i])) return i;
  return -1;
}

export type Mask = ArrayLike<number | boolean>;

export function checkMask(mask: unknown, count: number): Uint8Array {
  if (!isList(mask) || mask.length !== count) throw invalid('mask', `a list of ${count} flags`, mask);
  const copy = new Uint8Array(count);
  for (let env = 0; env < count; env++) {
    const flag = mask[env];
    if (flag === 1 || flag === true) copy[env] = 1;
    else if (flag !== 0 && flag !== false) throw invalid(`mask[${env}]`, '0, 1, true or false', flag);
  }
  return copy;
}

/** The environments that were sent an action, and not yet received. */
export class InFlight {
  size = 0;
  private readonly flags: Uint8Array;

  constructor(count: number) {
    this.flags = new Uint8Array(count);
  }

  /** Adds all of `ids` (by default, every environment) or none, and returns a copy of them. */
  add(ids: unknown): Int32Array {
    const { flags } = this;
    if (ids !== undefined && !isList(ids)) throw invalid('ids', 'a list of environment indices', ids);
    if (ids && ids.length > flags.length)
      throw invalid('ids', `at most ${flags.length} environment indices`, ids);
    const copy = new Int32Array(ids?.length ?? flags.length);
    for (let row = 0; row < copy.length; row++) {
      const env = ids ? ids[row] : row;
      if (typeof env !== 'number' || flags[env] !== 0) {
        this.remove(copy.subarray(0, row));
        s.parse(`ids[${row}]`, s.integer(0, flags.length - 1), env);
        throw invalid(`ids[${row}]`, 'an environment that is not in flight already', env);
      }
      copy[row] = env;
      flags[env] = 1;
      this.size++;
    }
    return copy;
  }

  remove(ids: Int32Array): void {
    for (const env of ids) this.flags[env] = 0;
    this.size -= ids.length;
  }

  clear(): void {
    this.flags.fill(0);
    this.size = 0;
  }
}
