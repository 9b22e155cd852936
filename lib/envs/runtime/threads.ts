// A piscina pool whose threads hold state, so that none may be replaced. Rewards and vector environments run on these.
import { isDeepStrictEqual } from 'node:util';
import { parentPort } from 'node:worker_threads';
import type { Piscina } from 'piscina';
import { packagePath } from '../../core/package.js';

export interface ThreadOptions<Notice> {
  count: number;
  heapBytes?: number;
  onNotice(notice: Notice): void;
  /** Called when a thread ends without having been told to, before the callers hear of it. The rest are then ended. */
  onDeath(cause: unknown): void;
}

/** Far more than a thread needs to exit, unless it is blocked in native code, such as execFileSync. */
const EXIT_TIMEOUT_MS = 1000;
let poolsEnding = 0;

/** Whether a thread that was told to end is still running. Node's exit waits for it. */
export function hasBlockedWorkers(): boolean {
  return poolsEnding > 0;
}

/** They keep the process alive only during a call. `Api` is the module `entry`, whose exports are called by name. */
export class Threads<Api extends Record<string, (input: never) => unknown>, Notice> {
  readonly #pool: Promise<Piscina>;
  #exits: Promise<unknown>[] = [];
  /** Set once they take no more calls. */
  #stopped: { cause: unknown } | undefined;
  #ended: Promise<void> | undefined;

  constructor(entry: string, options: ThreadOptions<Notice>) {
    this.#pool = this.#start(entry, options);
  }

  get hasStopped(): boolean {
    return this.#stopped !== undefined;
  }

  /** An idle thread gets it, so calls that are made together go to one each. */
  async call<Name extends keyof Api & string>(
    name: Name,
    input: Parameters<Api[Name]>[0],
  ): Promise<Awaited<ReturnType<Api[Name]>>> {
    const pool = await this.#pool;
    if (this.#stopped) throw this.#stopped.cause;
    return pool.run(input, { name }).catch((error) => Promise.reject(this.#stopped?.cause ?? error));
  }

  /** Waits for calls that load a user's module, and ends the threads if that takes too long. */
  async loadWithin<T>(timeoutMs: number, loading: Promise<T>): Promise<T> {
    const timer = setTimeout(() => this.end(`it was still loading after ${timeoutMs} ms`), timeoutMs);
    return loading.finally(() => clearTimeout(timer));
  }

  /** Rejects their calls, and resolves when each has exited or proved to be blocked. */
  end(reason = 'the worker was ended'): Promise<void> {
    this.#stopped ??= { cause: new Error(reason) };
    this.#ended ??= new Promise((resolve) => {
      const timer = setTimeout(resolve, EXIT_TIMEOUT_MS);
      void this.#pool.then((pool) => this.#destroy(pool), ignore).then(() => resolve(clearTimeout(timer)));
    });
    return this.#ended;
  }

  async #start(entry: string, { count, heapBytes, onNotice, onDeath }: ThreadOptions<Notice>) {
    const { Piscina } = await import('piscina');
    const pool = new Piscina({
      filename: packagePath(entry),
      minThreads: count,
      maxThreads: count,
      concurrentTasksPerWorker: Number.MAX_SAFE_INTEGER,
      atomics: 'disabled', // or an idle thread's timers, sockets and output would freeze
      recordTiming: false,
      resourceLimits: heapBytes
        ? { maxOldGenerationSizeMb: heapBytes / 2 ** 20, maxYoungGenerationSizeMb: 8 }
        : {},
    });
    // A user's module may post messages of its own.
    pool.on('message', (message?: { coppice?: Notice }) => message?.coppice && onNotice(message.coppice));
    pool.on('error', ignore); // each thread's own events say more

    const died = (error: unknown) => {
      if (this.#stopped) return;
      // A result that cannot be sent ends its thread with a DOMException, which may arrive as an empty object.
      const isUncloneable = isDeepStrictEqual(error, {}) || Object(error).name === 'DataCloneError';
      const advice = 'the state could not be cloned; keep it plain data, or set mainThread';
      this.#stopped = { cause: isUncloneable ? new Error(advice) : error };
      onDeath(this.#stopped.cause);
      void this.end();
    };
    this.#exits = pool.threads.map((thread) => {
      thread.on('error', died).on('exit', (code) => died(new Error(`worker exited with code: ${code}`)));
      return new Promise((resolve) => thread.once('exit', resolve));
    });
    return pool;
  }

  async #destroy(pool: Piscina): Promise<void> {
    poolsEnding++;
    await Promise.all([pool.destroy(), ...this.#exits]);
    poolsEnding--;
    await pool.destroy(); // what piscina started in place of a dead thread that exited last
  }
}

function ignore(): void {}

/** In a thread: a message for its pool's `onNotice`. */
export function sendNotice<Notice>(notice: Notice): void {
  parentPort?.postMessage({ coppice: notice });
}
