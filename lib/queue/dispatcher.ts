// The job's side of the queue: units go out, and each comes back as one result, whatever happens on the way.
import { resolve } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { type Manifest, updateManifest } from '../data/run/manifest.js';
import { queueAddress } from './address.js';
import { Backlog, type Entry } from './backlog.js';
import { Connection, pause } from './connection.js';
import { DEFAULT_WORKER_TIMEOUT, type QueueOptions, UNDECIDED } from './options.js';
import { ANY, type Announcement, decode, type Letter, repliesKey, type TokenCounts } from './protocol.js';
import { announce, newJobId, withdraw, withdrawPredecessors } from './registry.js';
import { Roster } from './roster.js';
import { readOrMakeKey, sign } from './signature.js';

const POLL_MS = 10;
const CHECK_MS = 500;
const LETTERS_AT_ONCE = 256;
const UNITS_NAMED = 10;

type Job = QueueOptions & { out: string; shard: { index: number } };

export interface QueueObserver {
  onWarning(message: string): void;
  /** Such as that the job is waiting, and for what. */
  onNotice(message: string): void;
}

export class Dispatcher<Unit, Result> {
  private readonly announcement: Announcement;
  private readonly roster: Roster;
  private readonly warnings = new Set<string>();
  private readonly abandoned: Unit[] = [];
  /** Since when the job has had no workers. */
  private waitingSince: number | undefined;

  constructor(
    private readonly job: Job,
    private readonly manifest: Manifest,
    private readonly observer: QueueObserver,
    /** Such as "task '7'". */
    private readonly nameOf: (unit: Unit) => string,
  ) {
    const { queue: _secret, ...flags } = job;
    const { sources, startedAt, settings, createdWith } = manifest;
    const timeoutMs = (job.workerTimeout ?? DEFAULT_WORKER_TIMEOUT) * 1000;
    this.roster = new Roster(timeoutMs);
    this.announcement = {
      version: VERSION,
      id: newJobId([resolve(job.out), job.shard.index, startedAt]),
      name: job.out,
      job: manifest.job,
      flags: { ...flags, seed: settings.seed },
      ...{ cwd: process.cwd(), sources, startedAt, timeoutMs },
      instructionSet: job.mixInstructionSets ? ANY : createdWith.instructionSet,
    };
  }

  tokenCounts(): TokenCounts {
    return this.roster.tokenCounts();
  }

  /** Yields results as they come. A slow consumer stops the reading of `units`. Ends early if `interruption` aborts. */
  async *run<Item extends { unit: Unit }>(
    units: AsyncIterable<Item>,
    interruption: AbortSignal,
  ): AsyncGenerator<Answer<Item, Result>> {
    const { id, timeoutMs } = this.announcement;
    const key = await readOrMakeKey();
    const connection = new Connection(queueAddress(this.job.queue), this.observer.onNotice);
    const ending = new AbortController();
    const signal = AbortSignal.any([interruption, connection.refusal, ending.signal]);
    const since = Date.now();
    // Apart from the results, so that the announcement does not lapse while the disk is slow.
    const renewing = (async () => {
      await connection.persist(() => withdrawPredecessors(connection.redis, id), signal);
      while (!signal.aborted) {
        await connection.persist(
          () => announce(connection.redis, sign(this.announcement, key), since),
          signal,
        );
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
  ): AsyncGenerator<Answer<Item, Result>> {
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
        for (const { window } = this.roster; !hasEnded && backlog.hasRoom(window); ) {
          const next = await source.next();
          if (next.done) hasEnded = true;
          else backlog.add(next.value);
        }
        if (backlog.size === 0) return;

        // Only once: if Redis is full, taking the replies makes room.
        await connection.attempt(() => backlog.post(), signal);
        const letters =
          (await persist(() => connection.redis.lpopBuffer(repliesKey(id), LETTERS_AT_ONCE))) ?? [];
        for (const bytes of letters) yield* this.read(decode<Letter>(bytes), backlog);
        if (letters.length === LETTERS_AT_ONCE) continue;

        await persist(() => backlog.repost(missing));
        missing = [];
        if (performance.now() - checkedAt > CHECK_MS) {
          missing = (await persist(() => backlog.missing())) ?? [];
          if (!signal.aborted) this.callRoll();
          checkedAt = performance.now();
        }
        if (letters.length === 0) await pause(POLL_MS, signal);
      }
    } finally {
      await source.return?.();
    }
  }

  private async *read<Item extends { unit: Unit }>(
    letter: Letter,
    backlog: Backlog<Item>,
  ): AsyncGenerator<Answer<Item, Result>> {
    const { worker } = letter;
    this.roster.hear(letter);
    switch (letter.type) {
      case 'status':
        if (this.waitingSince !== undefined) this.observer.onNotice(`worker ${worker} has joined`);
        this.waitingSince = undefined;
        return await this.decideInstructionSet(letter.instructionSet);
      case 'result':
      case 'abandoned': {
        const entry = backlog.settle(letter.unit);
        if (!entry) return;
        if (letter.type === 'abandoned') {
          this.abandoned.push(entry.item.unit);
          this.warn(`giving up on ${this.nameOf(entry.item.unit)}: every worker that took it has died`);
        }
        yield { ...entry, result: letter.type === 'result' ? (letter.result as Result) : undefined };
        return;
      }
      case 'loading':
        if (this.roster.size === 0) this.observer.onNotice(`worker ${worker} is loading the job`);
        return;
      case 'warning':
        return this.warn(`worker ${worker}: ${letter.message}`);
      case 'refusal':
        return this.warn(`worker ${worker} refuses the job: ${letter.message}`);
      case 'failure':
        throw new CoppiceError(letter.code, `${letter.message} (on worker ${worker})`);
    }
  }

  /** The run's first worker decides, for every shard and every resume. */
  private async decideInstructionSet(offered: string): Promise<void> {
    const { createdWith } = this.manifest;
    if (createdWith.instructionSet !== UNDECIDED) return;
    const updated = await updateManifest(this.job.out, (stored = this.manifest) =>
      stored.createdWith.instructionSet === UNDECIDED
        ? { ...stored, createdWith: { ...stored.createdWith, instructionSet: offered } }
        : stored,
    );
    createdWith.instructionSet = updated.createdWith.instructionSet;
    if (!this.job.mixInstructionSets) this.announcement.instructionSet = createdWith.instructionSet;
  }

  private callRoll(): void {
    for (const worker of this.roster.dropSilent())
      this.warn(`worker ${worker} is lost; others will redo its work`);
    if (this.roster.size > 0 || this.waitingSince !== undefined) return;
    this.waitingSince = performance.now();
    const { name } = queueAddress(this.job.queue);
    this.observer.onNotice(`waiting for workers; start some with: coppice worker --queue ${name}`);
  }

  private watchForTimeout(connection: Connection, ending: AbortController): () => void {
    const { queueTimeout = Infinity } = this.job;
    let wellAt = performance.now();
    const timer = setInterval(() => {
      const lacking = connection.trouble ? 'Redis' : this.waitingSince !== undefined && 'workers';
      if (!lacking) wellAt = performance.now();
      else if (performance.now() - wellAt > queueTimeout * 1000) {
        const problem = `waited ${queueTimeout} s for ${lacking} (--queue-timeout). The same command resumes`;
        ending.abort(new CoppiceError('UNAVAILABLE', problem));
      }
    }, CHECK_MS / 2);
    return () => clearInterval(timer);
  }

  private warn(message: string): void {
    if (!this.warnings.has(message)) this.observer.onWarning(message);
    this.warnings.add(message);
  }

  private abandonment(): CoppiceError {
    const names = this.abandoned.slice(0, UNITS_NAMED).map(this.nameOf);
    if (this.abandoned.length > UNITS_NAMED) names.push(`${this.abandoned.length - UNITS_NAMED} more`);
    return new CoppiceError(
      'TOO_MANY_FAILURES',
      `every worker died that took ${names.join(', ')}. All else is in ${this.job.out}, and the same command tries again`,
    );
  }
}

/** Without a result if the unit was given up. */
type Answer<Item, Result> = Entry<Item> & { result: Result | undefined };
