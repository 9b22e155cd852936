// What a job must know of the queue without loading it.

import { CoppiceError } from '../core/errors.js';
import type { Manifest } from '../data/run/manifest.js';
import { flagOf } from '../text/names.js';
import { queueAddress } from './address.js';

/** The flags of a job that hands its work to a queue. Times are in seconds. */
export interface QueueOptions {
  /** True stands for the URL in COPPICE_QUEUE. */
  queue?: string | true;
  queueTimeout?: number;
  workerTimeout?: number;
  mixInstructionSets?: boolean;
}

export const DEFAULT_WORKER_TIMEOUT = 20;

/** Stands in the manifest for the instruction set, until the first worker has told its own. */
export const UNDECIDED = 'workers yet to join';

export function workersInstructionSet(stored: Manifest | undefined): string {
  return stored?.createdWith.instructionSet ?? UNDECIDED;
}

export function checkQueueFlags(job: QueueOptions): void {
  if (job.queue !== undefined) return void queueAddress(job.queue);
  const stray = (['queueTimeout', 'workerTimeout', 'mixInstructionSets'] as const).find((name) => job[name]);
  if (stray) throw new CoppiceError('INVALID_ARGUMENT', `${flagOf(stray)} needs a --queue`);
}
