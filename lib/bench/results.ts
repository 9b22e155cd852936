// What `--json` prints and `--baseline` reads. A change that old readers would misread raises the version.
import type { Comparison } from './baseline.js';
import type { Target } from './case.js';
import type { Ceiling } from './ceilings.js';
import type { examineMachine } from './machine.js';
import type { Summary } from './measure.js';

export const FORMAT = 'coppice-bench';
export const FORMAT_VERSION = 1;
export const OURS = 'coppice';

export interface Result extends Target {
  case: string;
  /** 'coppice', or the name of a user's module. */
  contender: string;
  /** In each round. */
  calls: number;
  /** Of one call, in each round. */
  rounds: number[];
  /** The seconds of some fixed work in the same rounds, which tell a slow machine from slow code. Null on a GPU. */
  yardstick: number[] | null;
  seconds: Summary;
  /** Of one call. */
  work: { count: number; unit: string } & Record<Ceiling, number>;
  /** The least time over the time taken. Null where there is no ceiling. */
  share: (Summary & { of: Ceiling | 'floor' }) | null;
  /** Of a user's kernel: our time over its time. */
  speedup: Summary | null;
}

/** Per second, over all the rounds of all races. Null where no case needed it. */
export type Ceilings = Target & Record<Ceiling, Summary | null>;

export interface Omission {
  case: string;
  reason: string;
}

export interface BenchReport extends ReturnType<typeof examineMachine> {
  format: typeof FORMAT;
  formatVersion: typeof FORMAT_VERSION;
  createdAt: string;
  settings: { sampleSeconds: number; rotationBytes: number };
  ceilings: Ceilings[];
  results: Result[];
  skipped: Omission[];
  comparison?: Comparison;
}
