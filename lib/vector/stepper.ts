import type { CoppiceError } from '../core/errors.js';
import type { BatchArrays } from './arrays.js';
import type { VectorSpec } from './spec.js';

/** The values of native/control/batch.h. */
export const Order = {
  step: 0,
  reset: 1,
  /** A reset that starts the series of `seeds` again. */
  reseed: 2,
} as const;
export type Order = (typeof Order)[keyof typeof Order];

/** What steps the environments of a VectorEnv, which has checked every argument. */
export interface Stepper {
  readonly spec: VectorSpec;
  readonly arrays: BatchArrays;
  /** Set once it can step no more. */
  readonly failure?: CoppiceError;
  /** For all environments, or those in `mask`. It finishes any steps that were sent, and forgets them. */
  run(order: Order, mask?: Uint8Array): Promise<void> | void;
  /** Starts a step in each of these. */
  send(ids: Int32Array): void;
  /** Fills `ids` with environments whose sent step is done. */
  receive(ids: Int32Array): Promise<void> | void;
  close(): Promise<void> | void;
}

/** Visits the stretches of environments from `first` to `end` that are in the mask. */
export function forEachStretch(
  mask: Uint8Array | undefined,
  first: number,
  end: number,
  visit: (first: number, end: number) => void,
): void {
  for (let start = first; start < end; start++) {
    if (mask && !mask[start]) continue;
    let stop = mask ? start + 1 : end;
    while (stop < end && mask?.[stop]) stop++;
    visit(start, stop);
    start = stop;
  }
}
