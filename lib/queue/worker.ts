// A worker serves the oldest job that it can, until that ends, and then the next.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { messageOf } from '../core/errors.js';
import { Connection, pause } from './connection.js';
import { queueAddress } from './options.js';
import {
  encode,
  type OpenJob,
  type QueueObserver,
  type Reply,
  repliesKey,
  type SignedJob,
} from './protocol.js';
import { listJobs, readJob, sweep } from './registry.js';
import { runSession, type Session } from './session.js';

const POLL_MS = 200;
/** A job that is no longer announced stays loaded this long, in case it was Redis that forgot it. */
const KEEP_LOADED_MS = 10_000;

/** Times are in seconds. */
interface WorkerOptions {
  queue?: string | true;
  exitWhenIdle?: number;
  drainTimeout: number;
  /** Throws why this worker cannot serve the job. */
  open(signed: SignedJob, onWarning: (message: string) => void): Promise<OpenJob>;
}

export interface WorkerSummary {
  /** Those that it took on. */
  jobs: number;
  units: number;
  refusals: { job: string; reason: string }[];
}

/** Until `interruption` aborts and the units in hand are finished, or it has been idle for long enough. */
export async function serveQueue(
  { queue, exitWhenIdle = Infinity, drainTimeout, open }: WorkerOptions,
  { onNotice, onWarning }: QueueObserver,
  interruption: AbortSignal,
): Promise<WorkerSummary> {
  const worker = `${hostname()}-${process.pid}-${randomBytes(2).toString('hex')}`;
  const address = queueAddress(queue);
  onNotice(`worker ${worker} is looking for jobs at ${address.name}`);
  const connection = new Connection(address, onNotice);
  const summary: WorkerSummary = { jobs: 0, units: 0, refusals: [] };
  const refusedIds = new Set<string>();
  let loaded: { id: string; job: OpenJob; usedAt: number } | undefined;
  /** Infinity while a job loads, which is not idling. */
  let busyAt = performance.now();

  const [idle, overdue] = [new AbortController(), new AbortController()];
  const draining = AbortSignal.any([interruption, idle.signal, connection.refusal]);
  const stopping = AbortSignal.any([overdue.signal, connection.refusal]);
  draining.addEventListener('abort', () => {
    if (interruption.aborted) onNotice('finishing the work in hand, and taking no more');
    setTimeout(() => overdue.abort(), drainTimeout * 1000).unref();
  });
  const watching = setInterval(() => {
    if (performance.now() - busyAt > exitWhenIdle * 1000) idle.abort();
  }, POLL_MS);

  function onBusy(finished = 0): void {
    busyAt = performance.now();
    summary.units += finished;
  }

  async function unload(): Promise<void> {
    const job = loaded?.job;
    loaded = undefined;
    await job?.close();
  }

  async function load(signed: SignedJob, send: Session['send']) {
    busyAt = Infinity;
    send({ type: 'loading' }).catch(() => {});
    await unload();
    const job = await open(signed, (message) => {
      onWarning(message);
      send({ type: 'warning', message }).catch(() => {});
    });
    summary.jobs++;
    return { id: signed.announcement.id, job, usedAt: performance.now() };
  }

  async function serve(signed: SignedJob): Promise<void> {
    const { announcement } = signed;
    const { id, name } = announcement;
    const send = (reply: Reply) => connection.redis.rpush(repliesKey(id), encode({ ...reply, worker }));
    const unitsBefore = summary.units;
    let lastReply: Reply = { type: 'leaving' };
    try {
      if (loaded?.id !== id) loaded = await load(signed, send).finally(onBusy);
      onNotice(`serving ${name}`);
      await runSession({ connection, announcement, job: loaded.job, send, draining, stopping, onBusy });
      loaded.usedAt = performance.now();
      onNotice(`left ${name}; units done: ${summary.units - unitsBefore}`);
    } catch (error) {
      lastReply = { type: 'refusal', message: messageOf(error) };
      refusedIds.add(id);
      summary.refusals.push({ job: name, reason: lastReply.message });
      onWarning(`refusing ${name}: ${lastReply.message}`);
      await unload();
    }
    // What this worker wrote after the job had cleared up is for the worker to clear.
    await connection.briefly(async () => {
      await send(lastReply).catch(() => {});
      if (!(await readJob(connection.redis, id))) await sweep(connection.redis, id);
    });
  }

  try {
    while (!draining.aborted) {
      const jobs = await connection.persist(() => listJobs(connection.redis), draining);
      const signed = jobs?.find(({ announcement }) => !refusedIds.has(announcement.id));
      if (signed) await serve(signed);
      else if (loaded && performance.now() - loaded.usedAt > KEEP_LOADED_MS) await unload();
      await pause(POLL_MS, draining);
    }
    connection.refusal.throwIfAborted();
    return summary;
  } finally {
    clearInterval(watching);
    await unload();
    connection.close();
  }
}
