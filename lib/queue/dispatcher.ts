// The job's side of the queue: units go out, and each comes back as one result, whatever happens on the way.
import { resolve } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { type Manifest, updateManifest } from '../data/run/manifest.js';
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
  UNDECIDED,
  type WorkerMessage,
} from './protocol.js';
import { announce, newJobId, readOrMakeKey, sign, withdraw, withdrawPredecessors } from './registry.js';
import { WorkerRegistry } from './worker-registry.js';

const POLL_MS = 10;
const CHECK_MS = 500;
const MESSAGES_AT_ONCE = 256;
const UNITS_NAMED = 10;

/** Its results come as workers send them. A slow consumer stops the reading of units. */
export function createDispatcher<Unit, Result>(
  job: QueueOptions & { out: string; shard: { index: number } },
  manifest: Manifest & { startedAt: string },
  nameUnit: (unit: Unit) => string,
  observer: QueueObserver,
): Executor<Unit, Result> {
  const { queue, ...options } = job; // the URL may hold a password, and is not announced
  const { out, queueTimeout = Infinity, workerTimeout = DEFAULT_WORKER_TIMEOUT } = options;
  const { sources, startedAt, settings } = manifest;
  const [address, timeoutMs] = [queueAddress(queue), workerTimeout * 1000];
  const id = newJobId([resolve(out), job.shard.index, startedAt]);
  const workers = new WorkerRegistry(observer);
  const abandoned: string[] = [];
  let { instructionSet } = manifest.createdWith;

  /** Apart from the results, so that the announcement does not lapse while the disk is slow. */
  async function keepAnnouncing(connection: Connection, key: string | undefined, signal: AbortSignal) {
    const since = Date.now();
    await connection.persist(() => withdrawPredecessors(connection.redis, id), signal);
    while (!signal.aborted) {
      const announcement: Announcement = {
        ...{
          version: VERSION,
          id,
          name: out,
          job: manifest.job,
          cwd: process.cwd(),
          sources,
          startedAt,
          timeoutMs,
        },
        options: { ...options, seed: settings.seed },
        instructionSet: job.mixInstructionSets ? ANY : instructionSet,
      };
      await connection.persist(() => announce(connection.redis, sign(announcement, key), since), signal);
      await pause(Math.min(CHECK_MS, timeoutMs / 4), signal);
    }
  }

  /** The run's first worker decides, for every shard and every resume. */
  async function decideInstructionSet(offered: string): Promise<void> {
    const { createdWith } = await updateManifest(out, (stored = manifest) =>
      stored.createdWith.instructionSet === UNDECIDED
        ? { ...stored, createdWith: { ...stored.createdWith, instructionSet: offered } }
        : stored,
    );
    instructionSet = createdWith.instructionSet;
  }

  async function* exchange<Item extends { unit: Unit }>(
    units: AsyncIterator<Item>,
    connection: Connection,
    signal: AbortSignal,
  ): AsyncGenerator<Finished<Item, Result>> {
    const backlog = new Backlog<Item>(connection.redis, id);
    const persist = <T>(action: () => Promise<T>) => connection.persist(action, signal);
    let hasEnded = false;
    let checkedAt = performance.now();
    // Units that Redis was seen to lack. They are lost if the replies run out without them.
    let missing: string[] = [];
    while (!signal.aborted) {
      for (const { window } = workers; !hasEnded && backlog.hasRoom(window); ) {
        const next = await units.next();
        if (next.done) hasEnded = true;
        else backlog.add(next.value);
      }
      if (backlog.size === 0) return;

      // Only once: if Redis is full, taking the replies makes room.
      await connection.attempt(() => backlog.post(), signal);
      const messages =
        (await persist(() => connection.redis.lpopBuffer(repliesKey(id), MESSAGES_AT_ONCE))) ?? [];
      for (const bytes of messages) {
        const message = decode<WorkerMessage>(bytes);
        workers.record(message);
        if (message.type === 'status' && instructionSet === UNDECIDED)
          await decideInstructionSet(message.instructionSet);
        const entry = 'unit' in message && backlog.settle(message.unit);
        if (!entry) continue;
        if (message.type === 'abandoned') {
          abandoned.push(nameUnit(entry.item.unit));
          observer.onWarning(`giving up on ${abandoned.at(-1)}: every worker that took it has died`);
        }
        yield { ...entry, result: message.type === 'result' ? (message.result as Result) : undefined };
      }
      if (messages.length === MESSAGES_AT_ONCE) continue;

      await persist(() => backlog.repost(missing));
      missing = [];
      if (performance.now() - checkedAt > CHECK_MS) {
        missing = (await persist(() => backlog.missing())) ?? [];
        if (!signal.aborted) workers.dropSilent(timeoutMs, address.name);
        checkedAt = performance.now();
      }
      if (messages.length === 0) await pause(POLL_MS, signal);
    }
  }

  function watchForTimeout(connection: Connection, ending: AbortController): NodeJS.Timeout {
    let wellAt = performance.now();
    return setInterval(() => {
      const lacking = connection.trouble ? 'Redis' : workers.isLacking && 'workers';
      if (!lacking) wellAt = performance.now();
      else if (performance.now() - wellAt > queueTimeout * 1000) {
        const problem = `waited ${queueTimeout} s for ${lacking} (\`queueTimeout\`). The same command resumes`;
        ending.abort(new CoppiceError('UNAVAILABLE', problem));
      }
    }, CHECK_MS / 2);
  }

  return {
    tokenCounts: () => workers.tokenCounts(),
    async *run(items, interruption) {
      const key = await readOrMakeKey();
      const connection = new Connection(address, observer.onNotice);
      const ending = new AbortController();
      const signal = AbortSignal.any([interruption, connection.refusal, ending.signal]);
      const announcing = keepAnnouncing(connection, key, signal);
      const watching = watchForTimeout(connection, ending);
      const units = items[Symbol.asyncIterator]();
      try {
        yield* exchange(units, connection, signal);
        if (!interruption.aborted) signal.throwIfAborted();
      } finally {
        clearInterval(watching);
        ending.abort();
        await announcing;
        await connection.briefly(() => withdraw(connection.redis, id));
        connection.close();
        await units.return?.();
      }
      if (abandoned.length === 0 || interruption.aborted) return;
      const names = abandoned.splice(0, UNITS_NAMED);
      if (abandoned.length > 0) names.push(`${abandoned.length} more`);
      const remedy = `All else is in ${out}, and the same command tries again`;
      throw new CoppiceError(
        'TOO_MANY_FAILURES',
        `every worker died that took ${names.join(', ')}. ${remedy}`,
      );
    },
  };
}
