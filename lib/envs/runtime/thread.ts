// A worker thread whose functions are called by name. Rewards and vector environments both run on these.
import { pathToFileURL } from 'node:url';
import { parentPort, Worker } from 'node:worker_threads';
import { messageOf } from '../../core/errors.js';
import { packagePath } from '../../core/package.js';

type Functions = Record<string, (input: never) => unknown>;
type Request = { id: number; name: string; input: unknown };
type Response = { id: number; value?: unknown; error?: string } | { notice: unknown };

export interface ThreadOptions<Notice> {
  heapBytes?: number;
  onNotice(notice: Notice): void;
  /** Called when it exits without having been told to, before the callers hear of it. */
  onDeath(cause: unknown): void;
}

/** Far more than a thread needs to exit, unless it is blocked in native code, such as execFileSync. */
const EXIT_TIMEOUT_MS = 1000;
const exiting = new Set<Worker>();

/** Whether a thread that was told to end is still running. Node's exit waits for it. */
export function hasBlockedWorkers(): boolean {
  return exiting.size > 0;
}

/** It keeps the process alive only during a call. */
export class Thread<Api extends Functions, Notice> {
  readonly #worker: Worker;
  readonly #calls = new Map<number, { resolve(value: unknown): void; reject(cause: unknown): void }>();
  #lastId = 0;
  /** Set once it takes no more calls. */
  #stopped: { cause: unknown } | undefined;
  #ended: Promise<void> | undefined;

  /** `entry` is a module of the package that calls `serveCalls`. */
  constructor(entry: string, { heapBytes, onNotice, onDeath }: ThreadOptions<Notice>) {
    const resourceLimits = heapBytes
      ? { maxOldGenerationSizeMb: heapBytes / 2 ** 20, maxYoungGenerationSizeMb: 8 }
      : undefined;
    // Not by its file name, which Node refuses in a process that was started with --input-type.
    const source = `import(${JSON.stringify(pathToFileURL(packagePath(entry)))})`;
    this.#worker = new Worker(source, { eval: true, resourceLimits });

    // A user's module may post messages of its own.
    this.#worker.on('message', (message?: { coppice?: Response }) => {
      const response = message?.coppice;
      if (!response) return;
      if ('notice' in response) return onNotice(response.notice as Notice);
      const call = this.#calls.get(response.id);
      if (response.error === undefined) call?.resolve(response.value);
      else call?.reject(new Error(response.error));
    });
    let failure: unknown;
    this.#worker.on('error', (error) => {
      failure = error;
    });
    this.#worker.on('exit', (code) => {
      exiting.delete(this.#worker);
      if (this.#stopped) return;
      const cause = failure ?? new Error(`worker exited with code: ${code}`);
      this.#ended = Promise.resolve();
      this.#stop(cause);
      onDeath(cause);
    });
    this.#worker.unref();
  }

  get hasStopped(): boolean {
    return this.#stopped !== undefined;
  }

  async call<Name extends keyof Api & string>(
    name: Name,
    input: Parameters<Api[Name]>[0],
  ): Promise<Awaited<ReturnType<Api[Name]>>> {
    if (this.#stopped) throw this.#stopped.cause;
    const id = ++this.#lastId;
    this.#worker.postMessage({ id, name, input } satisfies Request);
    this.#worker.ref();
    try {
      return (await new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject }))) as never;
    } finally {
      this.#calls.delete(id);
      if (this.#calls.size === 0) this.#worker.unref();
    }
  }

  /** Waits for a call that loads a user's module, and ends the thread if that takes too long. */
  async loadWithin<T>(timeoutMs: number, loading: Promise<T>): Promise<T> {
    const timer = setTimeout(() => this.end(`it was still loading after ${timeoutMs} ms`), timeoutMs);
    return loading.finally(() => clearTimeout(timer));
  }

  /** Rejects its calls, and resolves when it has exited or proved to be blocked. */
  end(reason = 'the worker was ended'): Promise<void> {
    this.#ended ??= new Promise((resolve) => {
      this.#stop(new Error(reason));
      exiting.add(this.#worker);
      const timer = setTimeout(resolve, EXIT_TIMEOUT_MS);
      void this.#worker.terminate().then(() => resolve(clearTimeout(timer)));
    });
    return this.#ended;
  }

  #stop(cause: unknown): void {
    this.#stopped = { cause };
    for (const { reject } of this.#calls.values()) reject(cause);
  }
}

const respond = (response: Response) => parentPort?.postMessage({ coppice: response });

/** In the worker: answers the calls of its `Thread`. */
export function serveCalls(api: Functions): void {
  parentPort?.on('message', async ({ id, name, input }: Request) => {
    try {
      respond({ id, value: await api[name](input as never) });
    } catch (error) {
      const isUncloneable = Object(error).name === 'DataCloneError';
      const advice = 'the state could not be cloned; keep it plain data, or set mainThread';
      respond({ id, error: isUncloneable ? advice : messageOf(error) });
    }
  });
}

/** In the worker: a message for its `onNotice`. */
export function sendNotice<Notice>(notice: Notice): void {
  respond({ notice });
}
