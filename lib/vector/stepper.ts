// What VectorEnv asks of whatever steps its environments.

import { setImmediate } from 'node:timers/promises';
import type { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
import { cpuInfo } from '../kernels/device.js';
import type { BatchArrays } from './arrays.js';
import type { VectorSpec } from './define.js';

/** In the order of native/control/batch.h. */
export const AUTORESET_MODES = ['next-step', 'same-step', 'disabled'] as const;
export type Autoreset = (typeof AUTORESET_MODES)[number];

const MAX_WORKERS = 256;

export const VECTOR_FIELDS = {
  /** Default 1. */
  count: s.optional(s.integer(1, 2 ** 24), 1),
  /** Environment i takes all its randomness from seed + i. Default: random. */
  seed: s.optional(s.unknown() as s.Schema<number | bigint>),
  /** Default 'next-step'. */
  autoreset: s.optional(s.oneOf(AUTORESET_MODES), 'next-step'),
  /** Replaces the environment's time limit. Null removes it. */
  maxSteps: s.nullish(s.integer(1, s.INT32_MAX)),
  /** The most threads that step environments. Results do not depend on it. Default: one a logical CPU. */
  workers: s.optional(s.integer(1, MAX_WORKERS), () => Math.min(cpuInfo().logicalCpus, MAX_WORKERS)),
  /** For one call of a module's `reset` or `step`. Default 60,000. */
  timeoutMs: s.optional(s.integer(1, s.INT32_MAX), 60_000),
  /** Any cloneable value, for a module's `reset` and `step`. */
  config: s.optional(s.unknown()),
};

export type VectorEnvOptions = s.InputOf<typeof VECTOR_FIELDS>;
export type VectorSettings = s.OutputOf<typeof VECTOR_FIELDS>;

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

/** Visits the ranges of environments from `first` to `end` that are in the mask. */
export function forEachRange(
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

const YIELD_INTERVAL_MS = 20;

/** A loop that awaits only settled promises starves timers, signals and output. This tells it when to yield. */
export class EventLoopYielder {
  private dueAt = performance.now() + YIELD_INTERVAL_MS;

  get isDue(): boolean {
    return performance.now() >= this.dueAt;
  }

  async yield(): Promise<void> {
    await setImmediate();
    this.dueAt = performance.now() + YIELD_INTERVAL_MS;
  }
}
