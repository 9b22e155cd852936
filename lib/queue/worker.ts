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
import { runSession } from './session.js';

const POLL_MS = 200;
/** A job that is no longer announced stays loaded this long, in case it was Redis that forgot it. */
const KEEP_LOADED_MS = 10_000;

/** Times are in seconds. */
export interface WorkerOptions {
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

export class QueueWorker {
  private readonly name = `${hostname()}-${process.pid}-${randomBytes(2).toString('hex')}`;
  private readonly summary: WorkerSummary = { jobs: 0, units: 0, refusals: [] };
  private readonly refusedIds = new Set<string>();
  private readonly connection: Connection;
  private loaded: { id: string; job: OpenJob; usedAt: number } | undefined;
  /** Infinity while a job loads, which is not idling. */
  private busyAt = performance.now();

  constructor(
    private readonly options: WorkerOptions,
    private readonly observer: QueueObserver,
  ) {
    const address = queueAddress(options.queue);
    observer.onNotice(`worker ${this.name} is looking for jobs at ${address.name}`);
    this.connection = new Connection(address, observer.onNotice);
  }

  /** Until `interruption` aborts and the units in hand are finished, or it has been idle for long enough. */
  async run(interruption: AbortSignal): Promise<WorkerSummary> {
    const { connection } = this;
    const { exitWhenIdle = Infinity, drainTimeout } = this.options;
    const [idle, overdue] = [new AbortController(), new AbortController()];
    const draining = AbortSignal.any([interruption, idle.signal, connection.refusal]);
    const stopping = AbortSignal.any([overdue.signal, connection.refusal]);
    draining.addEventListener('abort', () => {
      if (interruption.aborted) this.observer.onNotice('finishing the work in hand, and taking no more');
      setTimeout(() => overdue.abort(), drainTimeout * 1000).unref();
    });
    const watching = setInterval(() => {
      if (performance.now() - this.busyAt > exitWhenIdle * 1000) idle.abort();
    }, POLL_MS);

    try {
      while (!draining.aborted) {
        const jobs = await connection.persist(() => listJobs(connection.redis), draining);
        const signed = jobs?.find(({ announcement }) => !this.refusedIds.has(announcement.id));
        if (signed) await this.serve(signed, draining, stopping);
        else if (this.loaded && performance.now() - this.loaded.usedAt > KEEP_LOADED_MS) await this.unload();
        await pause(POLL_MS, draining);
      }
      connection.refusal.throwIfAborted();
      return this.summary;
    } finally {
      clearInterval(watching);
      await this.unload();
      connection.close();
    }
  }

  private async serve(signed: SignedJob, draining: AbortSignal, stopping: AbortSignal): Promise<void> {
    const { connection, observer, summary } = this;
    const { announcement } = signed;
    const { id, name } = announcement;
    const send = (reply: Reply) =>
      connection.redis.rpush(repliesKey(id), encode({ ...reply, worker: this.name }));
    const unitsBefore = summary.units;
    let lastReply: Reply = { type: 'leaving' };
    try {
      const job = await this.load(signed, send);
      observer.onNotice(`serving ${name}`);
      const onBusy = (finished: number) => {
        this.busyAt = performance.now();
        summary.units += finished;
      };
      await runSession({ connection, announcement, job, send, draining, stopping, onBusy });
      if (this.loaded) this.loaded.usedAt = performance.now();
      observer.onNotice(`left ${name}; units done: ${summary.units - unitsBefore}`);
    } catch (error) {
      lastReply = { type: 'refusal', message: messageOf(error) };
      this.refusedIds.add(id);
      summary.refusals.push({ job: name, reason: lastReply.message });
      observer.onWarning(`refusing ${name}: ${lastReply.message}`);
      await this.unload();
    }
    // What this worker wrote after the job had cleared up is for the worker to clear.
    await connection.briefly(async () => {
      await send(lastReply).catch(() => {});
      if (!(await readJob(connection.redis, id))) await sweep(connection.redis, id);
    });
  }

  private async load(signed: SignedJob, send: (reply: Reply) => Promise<unknown>): Promise<OpenJob> {
    const { id } = signed.announcement;
    if (this.loaded?.id === id) return this.loaded.job;
    this.busyAt = Infinity;
    try {
      send({ type: 'loading' }).catch(() => {});
      await this.unload();
      const job = await this.options.open(signed, (message) => {
        this.observer.onWarning(message);
        send({ type: 'warning', message }).catch(() => {});
      });
      this.loaded = { id, job, usedAt: performance.now() };
      this.summary.jobs++;
      return job;
    } finally {
      this.busyAt = performance.now();
    }
  }

  private async unload(): Promise<void> {
    const { loaded } = this;
    this.loaded = undefined;
    await loaded?.job.close();
  }
}
