// The entry of a vector environment's worker. Piscina calls its exports by name.
import { parentPort } from 'node:worker_threads';
import { CoppiceError, type ErrorCode, messageOf } from '../../core/errors.js';
import { importModule } from '../../envs/runtime/modules.js';
import { Breather } from '../breather.js';
import { specOf, type VectorEnvironment } from '../define.js';
import type { VectorSpec } from '../spec.js';
import { Mailbox } from './mailbox.js';
import { Shard, type ShardPlan } from './shard.js';
import { Tally, Waiter, waitLong } from './waiting.js';

export interface Assignment extends ShardPlan {
  path: string;
  mailboxWords: Int32Array;
  tallyWords: Int32Array;
  maySpin: boolean;
}

/** The only message that a worker sends once it serves, and its last. */
export interface Failure {
  vectorFailure: { code: ErrorCode; message: string; stack?: string };
}

let loading: Promise<VectorEnvironment> | undefined;

function load(path: string): Promise<VectorEnvironment> {
  loading ??= importModule<VectorEnvironment>(path);
  return loading;
}

export async function describe(path: string): Promise<VectorSpec> {
  return specOf(await load(path));
}

/** The shard is served after this task has ended, since a pool with a task would keep the process alive. */
export async function start(assignment: Assignment): Promise<void> {
  const mailbox = new Mailbox(assignment.mailboxWords);
  const shard = new Shard(await load(assignment.path), assignment, mailbox);
  serve(shard, mailbox, new Tally(assignment.tallyWords), new Waiter(assignment.maySpin)).catch((error) => {
    const isNonFinite = error instanceof CoppiceError && error.code === 'NON_FINITE';
    parentPort?.postMessage({
      vectorFailure: {
        code: isNonFinite ? 'NON_FINITE' : 'INVALID_ENVIRONMENT',
        message: `${mailbox.describeCall()} failed: ${messageOf(error)}`,
        stack: error instanceof Error ? error.stack : undefined,
      },
    } satisfies Failure);
  });
}

async function serve(shard: Shard, mailbox: Mailbox, tally: Tally, waiter: Waiter): Promise<never> {
  const breather = new Breather();
  for (;;) {
    await waitLong(mailbox.doorbell());
    do {
      while (mailbox.serve(shard)) tally.add();
      if (breather.isDue) await breather.breathe();
    } while (waiter.waitBriefly(mailbox.doorbell()));
  }
}
