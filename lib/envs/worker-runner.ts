import { MessageChannel } from 'node:worker_threads';
import { Piscina } from 'piscina';
import { messageOf } from '../errors.js';
import { Deadline } from './deadline.js';
import type { RewardInput } from './define.js';
import { noteEnded, waitForEndedWorkers } from './ended-workers.js';
import { type EnvironmentId, moduleChanged } from './load.js';
import { type Runner, timedOut } from './runner.js';
import { Semaphore } from './semaphore.js';
import { failure, type Verdict } from './verdict.js';
import type { Call, Settings } from './worker.js';

/** For a worker to start and import the module, which a call's own deadline does not count. */
const LOAD_TIMEOUT_MS = 60_000;
/** From the abort of a call's signal to the end of its worker: time to stop a child process or a request. */
const GRACE_MS = 500;

/** Runs each call in a worker thread of its own, which is ended and replaced if the call overruns. */
export class WorkerRunner implements Runner {
  private readonly pool: Piscina;
  /** Calls queue here and not in the pool, where their clock would already be running. */
  private readonly places: Semaphore;
  private readonly onStarted = new Map<number, () => void>();
  private readonly running = new Map<Deadline, Promise<unknown>>();
  private nextId = 0;
  private hasChanged = false;
  private isClosed = false;

  constructor(
    private readonly environment: EnvironmentId,
    { workers, heapBytes }: { workers: number; heapBytes: number },
  ) {
    this.places = new Semaphore(workers);
    this.pool = new Piscina({
      filename: new URL('../../dist/envs/worker.js', import.meta.url).href,
      name: 'reward',
      minThreads: 0,
      maxThreads: workers,
      idleTimeout: Infinity,
      atomics: 'disabled', // or an idle worker's timers, sockets and output would freeze
      recordTiming: false,
      resourceLimits: { maxOldGenerationSizeMb: heapBytes / 2 ** 20, maxYoungGenerationSizeMb: 8 },
    });
    this.pool.on('message', (message) => this.onStarted.get(message?.started)?.());
    // A worker that dies between calls costs nothing: the next call starts another.
    this.pool.on('error', () => {});
  }

  /** Loads the module in a worker. Rejects with whatever that throws. Null if the module has changed. */
  async settings(): Promise<Settings | null> {
    const deadline = new Deadline(LOAD_TIMEOUT_MS);
    const end = new AbortController();
    deadline.signal.addEventListener('abort', () => this.endWorkers(() => end.abort()));
    try {
      return await this.pool.run(this.environment, { name: 'settings', signal: end.signal });
    } catch (error) {
      throw deadline.signal.aborted ? new Error(`it was still loading after ${LOAD_TIMEOUT_MS} ms`) : error;
    } finally {
      deadline.clear();
    }
  }

  run(input: RewardInput<unknown>, timeoutMs: number, signal?: AbortSignal): Promise<Verdict> {
    return this.places.run(async () => {
      if (this.isClosed || signal?.aborted) return failure('reward was aborted');
      if (this.hasChanged) throw moduleChanged(this.environment);
      const deadline = new Deadline(LOAD_TIMEOUT_MS, signal);
      const pending = this.call(input, timeoutMs, deadline);
      this.running.set(deadline, pending);
      const verdict = await pending;
      this.running.delete(deadline);
      if (verdict) return verdict;
      this.hasChanged = true;
      throw moduleChanged(this.environment);
    });
  }

  /** Aborts the calls in flight. It does not wait for a worker that is blocked in native code. */
  async close(): Promise<void> {
    this.isClosed = true;
    for (const deadline of this.running.keys()) deadline.abort();
    await Promise.all(this.running.values());
    this.endWorkers(() => void this.pool.destroy());
    await waitForEndedWorkers();
  }

  /** Never rejects. Null if the module has changed. */
  private async call(
    input: RewardInput<unknown>,
    timeoutMs: number,
    deadline: Deadline,
  ): Promise<Verdict | null> {
    const { port1, port2: aborts } = new MessageChannel();
    const call: Call = { id: this.nextId++, environment: this.environment, input, aborts };
    const end = new AbortController();
    let grace: NodeJS.Timeout | undefined;
    deadline.signal.addEventListener('abort', () => {
      port1.postMessage(null);
      grace = setTimeout(() => this.endWorkers(() => end.abort()), GRACE_MS);
    });
    this.onStarted.set(call.id, () => deadline.restart(timeoutMs));
    try {
      const verdict = await this.pool.run(call, { signal: end.signal, transferList: [aborts] });
      return deadline.signal.aborted ? timedOut(timeoutMs) : verdict;
    } catch (error) {
      return deadline.signal.aborted ? timedOut(timeoutMs) : workerFailure(error);
    } finally {
      deadline.clear();
      clearTimeout(grace);
      port1.close();
      this.onStarted.delete(call.id);
    }
  }

  /** The pool forgets a worker as soon as it has told it to end, which `action` makes it do. */
  private endWorkers(action: () => void): void {
    const before = this.pool.threads;
    action();
    const kept = new Set(this.pool.threads);
    for (const worker of before) if (!kept.has(worker)) noteEnded(worker);
  }
}

function workerFailure(error: unknown): Verdict {
  const outOfMemory = error instanceof Error && 'code' in error && error.code === 'ERR_WORKER_OUT_OF_MEMORY';
  return failure(
    `reward worker failed: ${outOfMemory ? 'out of memory (--reward-memory)' : messageOf(error)}`,
  );
}
