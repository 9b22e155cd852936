// A worker serves the oldest job that it can, until that ends, and then the next.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { messageOf } from '../core/errors.js';
import type { PolicyObserver } from '../jobs/models.js';
import { queueAddress } from './address.js';
import { Connection, pause } from './connection.js';
import type { QueueObserver } from './dispatcher.js';
import { openJob } from './open-job.js';
import { encode, type Reply, repliesKey, type UnitRunner } from './protocol.js';
import { livePostings, type Posting, readPosting, sweep } from './registry.js';
import { workShift } from './session.js';
import type { OwnFlags } from './worker-flags.js';

const POLL_MS = 200;
/** A job that is no longer announced stays loaded this long, in case it was Redis that forgot it. */
const KEEP_LOADED_MS = 10_000;

/** Times are in seconds. */
export interface WorkerOptions {
  queue?: string | true;
  exitWhenIdle?: number;
  drainTimeout: number;
  own: OwnFlags;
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
  private loaded: { id: string; runner: UnitRunner; usedAt: number } | undefined;
  /** Infinity while a job loads, which is not idling. */
  private busyAt = performance.now();

  constructor(
    private readonly options: WorkerOptions,
    private readonly observer: PolicyObserver & QueueObserver,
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
        const postings = await connection.persist(() => livePostings(connection.redis), draining);
        const posting = postings?.find(({ announcement }) => !this.refusedIds.has(announcement.id));
        if (posting) await this.serve(posting, draining, stopping);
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

  private async serve(posting: Posting, draining: AbortSignal, stopping: AbortSignal): Promise<void> {
    const { connection, observer, summary } = this;
    const { announcement } = posting;
    const { id, name } = announcement;
    const send = (reply: Reply) =>
      connection.redis.rpush(repliesKey(id), encode({ ...reply, worker: this.name }));
    const unitsBefore = summary.units;
    let farewell: Reply = { type: 'leaving' };
    try {
      const runner = await this.load(posting, send);
      observer.onNotice(`serving ${name}`);
      const onBusy = () => {
        this.busyAt = performance.now();
      };
      const onUnit = () => void summary.units++;
      await workShift({ connection, announcement, runner, send, draining, stopping, onBusy, onUnit });
      if (this.loaded) this.loaded.usedAt = performance.now();
      observer.onNotice(`left ${name}; units done: ${summary.units - unitsBefore}`);
    } catch (error) {
      farewell = { type: 'refusal', message: messageOf(error) };
      this.refusedIds.add(id);
      summary.refusals.push({ job: name, reason: farewell.message });
      observer.onWarning(`refusing ${name}: ${farewell.message}`);
      await this.unload();
    }
    // What this worker wrote after the job had cleared up is for the worker to clear.
    await connection.briefly(async () => {
      await send(farewell).catch(() => {});
      if (!(await readPosting(connection.redis, id))) await sweep(connection.redis, id);
    });
  }

  private async load(posting: Posting, send: (reply: Reply) => Promise<unknown>): Promise<UnitRunner> {
    const { id } = posting.announcement;
    if (this.loaded?.id === id) return this.loaded.runner;
    this.busyAt = Infinity;
    try {
      send({ type: 'loading' }).catch(() => {});
      await this.unload();
      const runner = await openJob(posting, this.options.own, {
        onDownload: this.observer.onDownload,
        onWarning: (message) => {
          this.observer.onWarning(message);
          send({ type: 'warning', message }).catch(() => {});
        },
      });
      this.loaded = { id, runner, usedAt: performance.now() };
      this.summary.jobs++;
      return runner;
    } finally {
      this.busyAt = performance.now();
    }
  }

  private async unload(): Promise<void> {
    const { loaded } = this;
    this.loaded = undefined;
    await loaded?.runner.close();
  }
}
