// Actions are copied into the batch's memory and then checked there: the caller's array may be shared too.
import { invalid } from '../core/errors.js';
import { typedArray } from '../kernels/arrays.js';
import type { Actions } from './arrays.js';
import type { VectorSpec } from './spec.js';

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
