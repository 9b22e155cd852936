// A worker serves one job: it reports to it, takes its units and sends their results.
import { CoppiceError, type ErrorCode, messageOf } from '../core/errors.js';
import { type Connection, pause } from './connection.js';
import { Consumer } from './consumer.js';
import { ANY, type Announcement, type OpenJob, type Reply, UNDECIDED } from './protocol.js';
import { readJob } from './registry.js';

const REPORT_MS = 250;

/** Faults of this worker or its machine, which others need not share. */
const OWN_FAULTS: readonly ErrorCode[] = ['RUN_MISMATCH', 'OUT_OF_MEMORY', 'UNAVAILABLE', 'IO_ERROR'];

export interface Session {
  connection: Connection;
  announcement: Announcement;
  job: OpenJob;
  send(reply: Reply): Promise<unknown>;
  /** Take no more units, and finish those that are held. */
  draining: AbortSignal;
  /** Hand back those that are held. */
  stopping: AbortSignal;
  /** Called again and again while any unit is held, with how many have been finished since. */
  onBusy(finished: number): void;
}

/** Returns when the job is no longer announced, or the worker leaves. Throws why this worker cannot serve it. */
export async function runSession(session: Session): Promise<void> {
  const { connection, job, send } = session;
  const ending = new AbortController();
  const ended = AbortSignal.any([session.stopping, ending.signal]);
  const closing = AbortSignal.any([session.draining, ended]);
  let consumer: Consumer | undefined;

  /** Gives the job's announcement as it is now. */
  async function report(): Promise<Announcement | undefined> {
    const signed = await readJob(connection.redis, session.announcement.id);
    if (!signed) return undefined;
    const { instructionSet } = job;
    checkInstructionSet(signed.announcement.instructionSet, instructionSet);
    const heldUnits = consumer?.size ?? 0;
    await send({ type: 'status', instructionSet, heldUnits, tokens: job.tokenCounts() });
    return signed.announcement;
  }

  for (;;) {
    const announcement = await connection.persist(report, closing);
    if (!announcement) return;
    if (announcement.instructionSet !== UNDECIDED) break;
    await pause(REPORT_MS, closing);
  }

  consumer = new Consumer(connection, session.announcement, send, ended);
  const reporting = (async () => {
    do await pause(Math.min(REPORT_MS, session.announcement.timeoutMs / 4), ended);
    while (await connection.persist(report, ended));
  })().finally(() => ending.abort());
  reporting.catch(() => {}); // it is awaited below
  const watching = setInterval(() => {
    if (consumer.size > 0) session.onBusy(0);
    else if (closing.aborted && connection.trouble) ending.abort();
  }, REPORT_MS / 5);

  try {
    for await (const { item: held, result } of job.run(consumer.units(closing), ended)) {
      await consumer.finish(held, { type: 'result', unit: held.id, result, tokens: job.tokenCounts() });
      session.onBusy(1);
    }
  } catch (error) {
    const code = error instanceof CoppiceError ? error.code : 'INTERNAL';
    if (!OWN_FAULTS.includes(code))
      await connection.persist(() => send({ type: 'failure', code, message: messageOf(error) }), ended);
    throw error;
  } finally {
    ending.abort();
    clearInterval(watching);
    await consumer.close();
  }
  await reporting;
}

function checkInstructionSet(wanted: string, own: string): void {
  if (wanted === own || wanted === UNDECIDED || wanted === ANY || own === ANY) return;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `the run is computed on ${wanted} and this worker on ${own}, which gives other bits. ` +
      'Choose the same with `device` or COPPICE_ISA, or give the job `mixInstructionSets`',
  );
}
