// A worker's time on one job.
import { CoppiceError, type ErrorCode, messageOf } from '../core/errors.js';
import { type Connection, pause } from './connection.js';
import { Intake } from './consumer.js';
import { UNDECIDED } from './options.js';
import { ANY, type Announcement, type Reply, type UnitRunner } from './protocol.js';
import { readPosting } from './registry.js';

const REPORT_MS = 250;

/** Faults of this worker or its machine, which others need not share. */
const OWN_FAULTS: readonly ErrorCode[] = ['RUN_MISMATCH', 'OUT_OF_MEMORY', 'UNAVAILABLE', 'IO_ERROR'];

export interface Shift {
  connection: Connection;
  announcement: Announcement;
  runner: UnitRunner;
  send(reply: Reply): Promise<unknown>;
  /** Take no more units, and finish those that are held. */
  draining: AbortSignal;
  /** Hand back those that are held. */
  stopping: AbortSignal;
  /** Called again and again while any unit is held. */
  onBusy(): void;
  onUnit(): void;
}

/** Returns when the job is no longer announced, or the worker leaves. Throws why this worker cannot serve it. */
export async function workShift(shift: Shift): Promise<void> {
  const { connection, runner, send } = shift;
  const ending = new AbortController();
  const ended = AbortSignal.any([shift.stopping, ending.signal]);
  const closing = AbortSignal.any([shift.draining, ended]);
  let intake: Intake | undefined;

  /** Gives the job's announcement as it is now. */
  async function report(): Promise<Announcement | undefined> {
    const posting = await readPosting(connection.redis, shift.announcement.id);
    if (!posting) return undefined;
    const { instructionSet } = runner;
    checkInstructionSet(posting.announcement.instructionSet, instructionSet);
    await send({
      type: 'status',
      instructionSet,
      heldUnits: intake?.size ?? 0,
      tokens: runner.tokenCounts(),
    });
    return posting.announcement;
  }

  for (;;) {
    const announcement = await connection.persist(report, closing);
    if (!announcement) return;
    if (announcement.instructionSet !== UNDECIDED) break;
    await pause(REPORT_MS, closing);
  }

  intake = new Intake(connection, shift.announcement, send, ended);
  const reporting = (async () => {
    do await pause(Math.min(REPORT_MS, shift.announcement.timeoutMs / 4), ended);
    while (await connection.persist(report, ended));
  })().finally(() => ending.abort());
  reporting.catch(() => {}); // it is awaited below
  const watching = setInterval(() => {
    if (intake.size > 0) shift.onBusy();
    else if (closing.aborted && connection.trouble) ending.abort();
  }, REPORT_MS / 5);

  try {
    for await (const [held, result] of runner.run(intake.units(closing), ended)) {
      await intake.finish(held, { type: 'result', unit: held.id, result, tokens: runner.tokenCounts() });
      shift.onBusy();
      shift.onUnit();
    }
  } catch (error) {
    const code = error instanceof CoppiceError ? error.code : 'INTERNAL';
    if (!OWN_FAULTS.includes(code)) {
      await connection.persist(() => send({ type: 'failure', code, message: messageOf(error) }), ended);
    }
    throw error;
  } finally {
    ending.abort();
    clearInterval(watching);
    await intake.close();
  }
  await reporting;
}

function checkInstructionSet(wanted: string, own: string): void {
  if (wanted === own || wanted === UNDECIDED || wanted === ANY || own === ANY) return;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `the run is computed on ${wanted} and this worker on ${own}, which gives other bits. ` +
      'Choose the same with --device or COPPICE_ISA, or give the job --mix-instruction-sets',
  );
}
