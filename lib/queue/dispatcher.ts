// The job's side of the queue: units go out, and each comes back as one result, whatever happens on the way.
import { resolve } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import type { Manifest } from '../data/run/manifest.js';
import { Backlog } from './backlog.js';
import { Connection, pause } from './connection.js';
import { DEFAULT_WORKER_TIMEOUT, type QueueOptions, queueAddress } from './options.js';
import {
  ANY,
  type Announcement,
  decode,
  type Executor,
  type Finished,
  type QueueObserver,
  repliesKey,
  type TokenCounts,
  UNDECIDED,
  type WorkerMessage,
} from './protocol.js';
import { announce, newJobId, readOrMakeKey, sign, withdraw, withdrawPredecessors } from './registry.js';
import { WorkerRegistry } from './worker-registry.js';

const POLL_MS = 10;
const CHECK_MS = 500;
const MESSAGES_AT_ONCE = 256;
const UNITS_NAMED = 10;

type Job = QueueOptions & { out: string; shard: { index: number } };

/** What the queue asks of the job. */
interface Owner<Unit> extends QueueObserver {
  /** For messages, such as "task '7'". */
  nameUnit(unit: Unit): string;
  /** Is offered that of the first worker, and gives the one that the run is computed on. */
  decideInstructionSet(offered: string): Promise<string>;
}

export class Dispatcher<Unit, Result> implements Executor<Unit, Result> {
  private readonly announcement: Announcement;
  private readonly workers: WorkerRegistry;
  private readonly warnings = new Set<string>();
  private readonly abandoned: Unit[] = [];
  private lacksWorkers = false;
  private isUndecided: boolean;

  constructor(
    private readonly job: Job,
    manifest: Manifest & { startedAt: string },
    private readonly owner: Owner<Unit>,
  ) {
    const { queue: _secret, ...options } = job;
    const { sources, startedAt, settings, createdWith } = manifest;
    const timeoutMs = (job.workerTimeout ?? DEFAULT_WORKER_TIMEOUT) * 1000;
    this.isUndecided = createdWith.instructionSet === UNDECIDED;
    this.workers = new WorkerRegistry(timeoutMs);
    this.announcement = {
      version: VERSION,
      id: newJobId([resolve(job.out), job.shard.index, startedAt]),
      name: job.out,
      job: manifest.job,
      options: { ...options, seed: settings.seed },
      ...{ cwd: process.cwd(), sources, startedAt, timeoutMs },
      instructionSet: job.mixInstructionSets ? ANY : createdWith.instructionSet,
    };
  }

  tokenCounts(): TokenCounts {
    return this.workers.tokenCounts();
  }

  /** Yields results as they come. A slow consumer stops the reading of `units`. Ends early if `interruption` aborts. */
  async *run<Item extends { unit: Unit }>(
    units: AsyncIterable<Item>,
    interruption: AbortSignal,
  ): AsyncGenerator<Finished<Item, Result>> {
    const { id, timeoutMs } = this.announcement;
    const key = await readOrMakeKey();
    const connection = new Connection(queueAddress(this.job.queue), this.owner.onNotice);
    const ending = new AbortController();
    const signal = AbortSignal.any([interruption, connection.refusal, ending.signal]);
    const since = Date.now();
    // Apart from the results, so that the announcement does not lapse while the disk is slow.
    const renewing = (async () => {
      await connection.persist(() => withdrawPredecessors(connection.redis, id), signal);
      while (!signal.aborted) {
        const signed = sign(this.announcement, key);
        await connection.persist(() => announce(connection.redis, signed, since), signal);
        await pause(Math.min(CHECK_MS, timeoutMs / 4), signal);
      }
    })();
    const stopWatching = this.watchForTimeout(connection, ending);
    try {
      yield* this.exchange(units, connection, signal);
      if (!interruption.aborted) signal.throwIfAborted();
    } finally {
      stopWatching();
      ending.abort();
      await renewing;
      await connection.briefly(() => withdraw(connection.redis, id));
      connection.close();
    }
    if (this.abandoned.length > 0 && !interruption.aborted) throw this.abandonment();
  }

  private async *exchange<Item extends { unit: Unit }>(
    units: AsyncIterable<Item>,
    connection: Connection,
    signal: AbortSignal,
  ): AsyncGenerator<Finished<Item, Result>> {
    const { id } = this.announcement;
    const backlog = new Backlog<Item>(connection.redis, id);
    const source = units[Symbol.asyncIterator]();
    const persist = <T>(action: () => Promise<T>) => connection.persist(action, signal);
    let hasEnded = false;
    let checkedAt = performance.now();
    // Units that Redis was seen to lack. They are lost if the replies run out without them.
    let missing: string[] = [];
    try {
      while (!signal.aborted) {
        for (const { window } = this.workers; !hasEnded && backlog.hasRoom(window); ) {
          const next = await source.next();
          if (next.done) hasEnded = true;
          else backlog.add(next.value);
        }
        if (backlog.size === 0) return;

        // Only once: if Redis is full, taking the replies makes room.
        await connection.attempt(() => backlog.post(), signal);
        const messages =
          (await persist(() => connection.redis.lpopBuffer(repliesKey(id), MESSAGES_AT_ONCE))) ?? [];
        for (const bytes of messages) yield* this.read(decode<WorkerMessage>(bytes), backlog);
        if (messages.length === MESSAGES_AT_ONCE) continue;

        await persist(() => backlog.repost(missing));
        missing = [];
        if (performance.now() - checkedAt > CHECK_MS) {
          missing = (await persist(() => backlog.missing())) ?? [];
          if (!signal.aborted) this.checkWorkers();
          checkedAt = performance.now();
        }
        if (messages.length === 0) await pause(POLL_MS, signal);
      }
    } finally {
      await source.return?.();
    }
  }

  private async *read<Item extends { unit: Unit }>(
    message: WorkerMessage,
    backlog: Backlog<Item>,
  ): AsyncGenerator<Finished<Item, Result>> {
    const { worker } = message;
    this.workers.record(message);
    switch (message.type) {
      case 'status':
        if (this.lacksWorkers) this.owner.onNotice(`worker ${worker} has joined`);
        this.lacksWorkers = false;
        return await this.decideInstructionSet(message.instructionSet);
      case 'result':
      case 'abandoned': {
        const entry = backlog.settle(message.unit);
        if (!entry) return;
        if (message.type === 'abandoned') {
          this.abandoned.push(entry.item.unit);
          this.warn(
            `giving up on ${this.owner.nameUnit(entry.item.unit)}: every worker that took it has died`,
          );
        }
        yield { ...entry, result: message.type === 'result' ? (message.result as Result) : undefined };
        return;
      }
      case 'loading':
        if (this.workers.size === 0) this.owner.onNotice(`worker ${worker} is loading the job`);
        return;
      case 'warning':
        return this.warn(`worker ${worker}: ${message.message}`);
      case 'refusal':
        return this.warn(`worker ${worker} refuses the job: ${message.message}`);
      case 'failure':
        throw new CoppiceError(message.code, `${message.message} (on worker ${worker})`);
    }
  }

  private async decideInstructionSet(offered: string): Promise<void> {
    if (!this.isUndecided) return;
    const decided = await this.owner.decideInstructionSet(offered);
    this.isUndecided = false;
    if (!this.job.mixInstructionSets) this.announcement.instructionSet = decided;
  }

  private checkWorkers(): void {
    for (const worker of this.workers.dropSilent())
      this.warn(`worker ${worker} is lost; others will redo its work`);
    if (this.workers.size > 0 || this.lacksWorkers) return;
    this.lacksWorkers = true;
    const { name } = queueAddress(this.job.queue);
    this.owner.onNotice(`waiting for workers; start some with: coppice worker --queue ${name}`);
  }

  private watchForTimeout(connection: Connection, ending: AbortController): () => void {
    const { queueTimeout = Infinity } = this.job;
    let wellAt = performance.now();
    const timer = setInterval(() => {
      const lacking = connection.trouble ? 'Redis' : this.lacksWorkers && 'workers';
      if (!lacking) wellAt = performance.now();
      else if (performance.now() - wellAt > queueTimeout * 1000) {
        const problem = `waited ${queueTimeout} s for ${lacking} (\`queueTimeout\`). The same command resumes`;
        ending.abort(new CoppiceError('UNAVAILABLE', problem));
      }
    }, CHECK_MS / 2);
    return () => clearInterval(timer);
  }

  private warn(message: string): void {
    if (!this.warnings.has(message)) this.owner.onWarning(message);
    this.warnings.add(message);
  }

  private abandonment(): CoppiceError {
    const names = this.abandoned.slice(0, UNITS_NAMED).map(this.owner.nameUnit);
    if (this.abandoned.length > UNITS_NAMED) names.push(`${this.abandoned.length - UNITS_NAMED} more`);
    return new CoppiceError(
      'TOO_MANY_FAILURES',
      `every worker died that took ${names.join(', ')}. All else is in ${this.job.out}, and the same command tries again`,
    );
  }
}
