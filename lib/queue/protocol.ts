// What a job's process and its workers tell each other. Only equal releases work together, so of all this only
// the registry's keys and an announcement's `version`, `id` and `name` must stay as they are.
import { deserialize, serialize } from 'node:v8';
import { badOptions, type ErrorCode, messageOf } from '../core/errors.js';
import type { Manifest, Work } from '../data/run/manifest.js';

/** Of every key in Redis. A job's own keys, BullMQ's included, go on with its id. */
export const PREFIX = 'coppice';

export const repliesKey = (jobId: string) => `${PREFIX}:${jobId}:replies`;

export type TokenCounts = Omit<Work, 'seconds'>;

export function sumTokenCounts(all: readonly TokenCounts[]): TokenCounts {
  const sum = (key: keyof TokenCounts) => all.reduce((total, each) => total + each[key], 0);
  return {
    generatedTokens: sum('generatedTokens'),
    prefilledTokens: sum('prefilledTokens'),
    cachedTokens: sum('cachedTokens'),
  };
}

export interface Finished<Item, Result> {
  item: Item;
  /** Its place among the items, from 0. */
  index: number;
  /** Undefined if the unit was given up. */
  result?: Result;
}

/** Computes units, in this process or on workers. A unit is what one worker computes whole, and is plain data. */
export interface Executor<Unit = unknown, Result = unknown> {
  /** Reads items only while it has room, and yields them as they finish. One that `signal` cuts short is left out. */
  run<Item extends { unit: Unit }>(
    items: AsyncIterable<Item>,
    signal: AbortSignal,
  ): AsyncIterable<Finished<Item, Result>>;
  tokenCounts(): TokenCounts;
}

export interface Announcement {
  version: string;
  id: string;
  /** The run folder, for messages. */
  name: string;
  /** The command. */
  job: string;
  /** With the seed in effect. Relative paths in them start from `cwd`. */
  options: Record<string, unknown>;
  cwd: string;
  sources: Manifest['sources'];
  startedAt: string;
  /** The one that workers must have, `ANY`, or `UNDECIDED` until a worker has offered its own. */
  instructionSet: string;
  /** Whoever is silent for this long counts as dead. */
  timeoutMs: number;
}

export const ANY = 'any';
/** Stands in the manifest too, until the first worker has told its own. */
export const UNDECIDED = 'workers yet to join';

export interface SignedJob {
  announcement: Announcement;
  /** The announcement as it was signed. */
  text: string;
  signature: string;
}

export type Reply =
  | { type: 'status'; instructionSet: string; heldUnits: number; tokens: TokenCounts }
  | { type: 'result'; unit: string; result: unknown; tokens: TokenCounts }
  /** The unit has outlived too many workers. */
  | { type: 'abandoned'; unit: string }
  | { type: 'warning' | 'refusal'; message: string }
  /** What would have ended the job on one machine. */
  | { type: 'failure'; code: ErrorCode; message: string }
  | { type: 'loading' | 'leaving' };

export type WorkerMessage = Reply & { worker: string };

/** A job as a worker has opened it. */
export interface OpenJob extends Executor {
  /** `ANY` if no model runs. */
  instructionSet: string;
  close(): Promise<void>;
}

export interface QueueObserver {
  onWarning(message: string): void;
  /** Such as that the job is waiting, and for what. */
  onNotice(message: string): void;
}

/** A structured clone, since JSON would lose typed arrays, -0, NaN and big integers. */
export function encode(value: unknown): Buffer {
  try {
    return serialize(value);
  } catch (cause) {
    throw badOptions(`\`queue\` carries only data: ${messageOf(cause)}`, { cause });
  }
}

export const decode: <T>(bytes: Buffer) => T = deserialize;
