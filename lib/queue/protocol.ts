// What a job's process and its workers tell each other. Only equal releases work together, so of all this only
// the board's keys and an announcement's `version`, `id` and `name` must stay as they are.
import { deserialize, serialize } from 'node:v8';
import { CoppiceError, type ErrorCode, messageOf } from '../core/errors.js';
import type { Manifest, Work } from '../data/run/manifest.js';

/** Of every key in Redis. A job's own keys, BullMQ's included, go on with its id. */
export const PREFIX = 'coppice';

export const repliesKey = (jobId: string) => `${PREFIX}:${jobId}:replies`;

export type TokenCounts = Omit<Work, 'seconds'>;

export interface Announcement {
  version: string;
  id: string;
  /** The run folder, for messages. */
  name: string;
  /** The command. */
  job: string;
  /** The command's, with the seed in effect. Relative paths in them start from `cwd`. */
  flags: Record<string, unknown>;
  cwd: string;
  sources: Manifest['sources'];
  startedAt: string | undefined;
  /** The one that workers must have, `ANY`, or `UNDECIDED` until a worker has offered its own. */
  instructionSet: string;
  /** Whoever is silent for this long counts as dead. */
  timeoutMs: number;
}

export const ANY = 'any';

export type Reply =
  | { type: 'status'; instructionSet: string; heldUnits: number; tokens: TokenCounts }
  | { type: 'result'; unit: string; result: unknown; tokens: TokenCounts }
  /** The unit has outlived too many workers. */
  | { type: 'abandoned'; unit: string }
  | { type: 'warning' | 'refusal'; message: string }
  /** What would have ended the job on one machine. */
  | { type: 'failure'; code: ErrorCode; message: string }
  | { type: 'loading' | 'leaving' };

export type Letter = Reply & { worker: string };

/** A job as a worker has opened it. A unit is what one worker computes whole. */
export interface UnitRunner<Unit = unknown, Result = unknown> {
  /** The worker's own copies. */
  sources: Manifest['sources'];
  /** `ANY` if no model runs. */
  instructionSet: string;
  tokenCounts(): TokenCounts;
  /** Reads units only while it has room for them. One that `signal` cuts short yields nothing. */
  run<Held extends { unit: Unit }>(
    units: AsyncIterable<Held>,
    signal: AbortSignal,
  ): AsyncIterable<[Held, Result]>;
  close(): Promise<void>;
}

/** A structured clone, since JSON would lose typed arrays, -0, NaN and big integers. */
export function encode(value: unknown): Buffer {
  try {
    return serialize(value);
  } catch (cause) {
    throw new CoppiceError('INVALID_ARGUMENT', `--queue carries only data: ${messageOf(cause)}`, { cause });
  }
}

export const decode: <T>(bytes: Buffer) => T = deserialize;
