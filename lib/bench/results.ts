// What `--json` prints and a baseline holds. A change that old readers would misread raises the version.
import { type Target, targetName } from './case.js';
import type { Ceiling } from './ceilings.js';
import type { Summary } from './harness.js';
import type { examineMachine } from './machine.js';

export const FORMAT = 'coppice-bench';
export const FORMAT_VERSION = 1;
export const OURS = 'coppice';

export interface Result extends Target {
  case: string;
  /** 'coppice', or the name of a user's module. */
  contender: string;
  /** In each round. */
  calls: number;
  /** The seconds of one call, in each round. */
  rounds: number[];
  /** The seconds of some fixed work in the same rounds, which tell a slow machine from slow code. Null on a GPU. */
  yardstick: number[] | null;
  seconds: Summary;
  /** Of one call. */
  work: { count: number; unit: string } & Record<Ceiling, number>;
  /** The least time over the time taken: by a ceiling, or by the case's lower bound ('floor'). */
  share: (Summary & { of: Ceiling | 'floor' }) | null;
  /** Of a user's kernel: our time over its time. */
  speedup: Summary | null;
}

/** Per second, over all the rounds of all groups. Null where no case needed it. */
export type Ceilings = Target & Record<Ceiling, Summary | null>;

export type Omission = { case: string; reason: string };

export interface Change {
  name: string;
  /** 'unclear' is slower by more than the limit, but within the noise or on a machine that has slowed too. */
  verdict: 'regressed' | 'unclear' | 'unchanged' | 'improved';
  /** The median time over the baseline's. */
  ratio: number;
  /** The same, with each time taken relative to the machine's speed in its round. Null on a GPU. */
  adjustedRatio: number | null;
}

export interface Comparison {
  baseline: string;
  maxRegression: number;
  changes: Change[];
  notCompared: Omission[];
  /** How the two runs' conditions differ. */
  cautions: string[];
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

export function resultId(result: Target & Pick<Result, 'case' | 'contender'>): string {
  return `${result.contender === OURS ? '' : `${result.contender}: `}${result.case} on ${targetName(result)}`;
}
