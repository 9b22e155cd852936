// The entry of a vector environment's worker. Piscina calls its exports by name.

import { CoppiceError, type ErrorCode, messageOf } from '../../core/errors.js';
import { importModule } from '../../envs/runtime/modules.js';
import { sendNotice } from '../../envs/runtime/threads.js';
import { checkDefinition, type VectorEnvironment, type VectorSpec } from '../define.js';
import { EventLoopYielder } from '../stepper.js';
import { Mailbox } from './mailbox.js';
import { Shard, type ShardPlan } from './shard.js';
import { DoneCounter, Waiter, waitLong } from './waiting.js';

interface Assignment extends ShardPlan {
  mailboxWords: Int32Array;
  counterWords: Int32Array;
  maySpin: boolean;
}

/** The only message that a worker sends once it serves, and its last. */
export interface ShardFailure {
  code: ErrorCode;
  message: string;
  stack?: string;
}

let definition: VectorEnvironment;

export async function load(path: string): Promise<VectorSpec> {
  definition = await importModule<VectorEnvironment>(path);
  return checkDefinition(definition);
}

/** Returns at once, since a call in progress would keep the process alive. */
export function start(assignment: Assignment): void {
  const mailbox = new Mailbox(assignment.mailboxWords);
  serve(new Shard(definition, assignment, mailbox), mailbox, assignment).catch((error) => {
    const isNonFinite = error instanceof CoppiceError && error.code === 'NON_FINITE';
    sendNotice<ShardFailure>({
      code: isNonFinite ? 'NON_FINITE' : 'INVALID_ENVIRONMENT',
      message: `${mailbox.describeCall()} failed: ${messageOf(error)}`,
      stack: error instanceof Error ? error.stack : undefined,
    });
  });
}

async function serve(shard: Shard, mailbox: Mailbox, { counterWords, maySpin }: Assignment): Promise<never> {
  const doneCounter = new DoneCounter(counterWords);
  const waiter = new Waiter(maySpin);
  const yielder = new EventLoopYielder();
  for (;;) {
    await waitLong(mailbox.nextOrder());
    do {
      while (mailbox.serve(shard)) doneCounter.add();
      if (yielder.isDue) await yielder.yield();
    } while (waiter.waitBriefly(mailbox.nextOrder()));
  }
}
