import { Piscina } from 'piscina';
import { messageOf } from '../errors.js';
import { Deadline } from './deadline.js';
import type { RewardInput } from './define.js';
import { type Runner, timedOut } from './runner.js';
import { Semaphore } from './semaphore.js';
import { failure, type Verdict } from './verdict.js';
import type { Call, Settings } from './worker.js';

/** For a worker to start and import the module, which a call's own deadline does not count. */
const LOAD_TIMEOUT_MS = 60_000;

/** Runs each call in a worker thread of its own, which is ended and replaced if the call overruns. */
export class WorkerRunner implements Runner {
  private readonly pool: Piscina;
  /** Calls queue here and not in the pool, where their clock would already be running. */
  private readonly places: Semaphore;
  private readonly onStarted = new Map<number, () => void>();
  private nextId = 0;

  constructor(
    private readonly nameOrPath: string,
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

  /** Loads the module in a worker. Rejects with whatever that throws. */
  async settings(): Promise<Settings> {
    const deadline = new Deadline(LOAD_TIMEOUT_MS);
    const call: Call = { id: this.nextId++, nameOrPath: this.nameOrPath };
    try {
      return await this.pool.run(call, { name: 'settings', signal: deadline.signal });
    } catch (error) {
      throw deadline.signal.aborted ? new Error(`it was still loading after ${LOAD_TIMEOUT_MS} ms`) : error;
    } finally {
      deadline.clear();
    }
  }

  run(input: RewardInput<unknown>, timeoutMs: number, signal?: AbortSignal): Promise<Verdict> {
    return this.places.run(async () => {
      const call: Call = { id: this.nextId++, nameOrPath: this.nameOrPath, input };
      const deadline = new Deadline(LOAD_TIMEOUT_MS, signal);
      this.onStarted.set(call.id, () => deadline.restart(timeoutMs));
      try {
        return await this.pool.run(call, { signal: deadline.signal });
      } catch (error) {
        return deadline.signal.aborted ? timedOut(timeoutMs) : workerFailure(error);
      } finally {
        deadline.clear();
        this.onStarted.delete(call.id);
      }
    });
  }

  close(): Promise<void> {
    return this.pool.destroy();
  }
}

function workerFailure(error: unknown): Verdict {
  const outOfMemory = error instanceof Error && 'code' in error && error.code === 'ERR_WORKER_OUT_OF_MEMORY';
  return failure(
    `reward worker failed: ${outOfMemory ? 'out of memory (--reward-memory)' : messageOf(error)}`,
  );
}
