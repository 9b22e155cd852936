import { fromNative } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import {
  type EngineStats,
  loadEngine,
  type NativeEngine,
  type NativeRequest,
  type NativeResult,
  type ProgressListener,
  type Staged,
  type Staging,
} from './native.js';
import { type EngineLimits, enforceLimit } from './requests.js';

function rethrow(error: unknown): never {
  throw fromNative(error);
}

function sequenceCount(request: NativeRequest): number {
  if (request.kind === 'generate') return request.n;
  return request.kind === 'score' ? request.completions.length : 0;
}

/** The addon holds the result for good, so it must not be able to reach the engine, which could never be collected. */
function routeTo(listeners: ReadonlyMap<number, ProgressListener>) {
  return (id: number, ...progress: Parameters<ProgressListener>) => listeners.get(id)?.(...progress);
}

/** Owns the native engine: the calls in flight, their abort signals, and closing. */
export class Dispatcher {
  readonly #native: NativeEngine;
  readonly #limits: EngineLimits;
  readonly #calls = new Set<Promise<unknown>>();
  /** Submitted requests by signal: thousands may share one, and get one listener between them. */
  readonly #watched = new Map<AbortSignal, { ids: Set<number>; abortAll: () => void }>();
  readonly #closing = new AbortController();
  /** Requests that have been made, and are still being tokenized or wait for their turn. */
  readonly #unsent = new Set<Promise<unknown>>();
  #lastControl: Promise<unknown> | undefined;
  #closed: Promise<void> | undefined;
  #queuedSequences = 0;

  private constructor(
    native: NativeEngine,
    limits: EngineLimits,
    /** By id, for the requests that stream. */
    private readonly listeners: Map<number, ProgressListener>,
  ) {
    this.#native = native;
    this.#limits = limits;
  }

  static async load(
    model: Omit<Parameters<typeof loadEngine>[0], 'onProgress'>,
    limits: EngineLimits,
  ): Promise<Dispatcher> {
    const listeners = new Map<number, ProgressListener>();
    const native = await loadEngine({ ...model, onProgress: routeTo(listeners) }).catch(rethrow);
    return new Dispatcher(native, limits, listeners);
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  async stage(staging: Staging): Promise<Staged> {
    try {
      return await this.#native.stage(staging);
    } catch (error) {
      throw fromNative(error);
    }
  }

  weights(): Staged {
    return this.#native.weights();
  }

  /** Runs a whole call, tokenizing included, so that `close` can wait for it. */
  async call<T>(body: () => Promise<T>): Promise<T> {
    this.#requireOpen();
    const result = body();
    this.#calls.add(result);
    try {
      return await result;
    } finally {
      this.#calls.delete(result);
    }
  }

  /**
   * Null if the call was aborted before the engine got it. Work comes as a promise, since it is tokenized first.
   * Anything else, such as a pause, reaches the engine after all earlier requests and before all later ones.
   */
  async submit<Request extends NativeRequest>(
    request: Request | Promise<Request>,
    signal?: AbortSignal,
    listener?: ProgressListener,
  ): Promise<NativeResult<Request> | null> {
    const isWork = request instanceof Promise;
    const sending = Promise.all([request, isWork ? this.#lastControl : this.allSent()]).then(([ready]) => ({
      result: this.#send(ready as Request, signal, listener),
    }));
    const sent: Promise<unknown> = sending.catch(() => {}).then(() => this.#unsent.delete(sent));
    this.#unsent.add(sent);
    if (!isWork) this.#lastControl = sent;
    return (await sending).result;
  }

  /** Resolves when the engine has every request that has been made so far. */
  allSent(): Promise<unknown> {
    return Promise.all(this.#unsent);
  }

  async #send<Request extends NativeRequest>(
    request: Request,
    signal?: AbortSignal,
    listener?: ProgressListener,
  ): Promise<NativeResult<Request> | null> {
    const signals = signal ? [signal, this.#closing.signal] : [this.#closing.signal];
    if (signals.some(({ aborted }) => aborted)) return null;
    const count = sequenceCount(request);
    enforceLimit(this.#limits, 'queuedSequences', this.#queuedSequences + count);
    let unwatch: (() => unknown)[] = [];
    this.#queuedSequences += count;
    try {
      const pending = this.#native.submit(request);
      unwatch = signals.map((each) => this.#watch(each, pending.id));
      if (listener) {
        this.listeners.set(pending.id, listener);
        unwatch.push(() => this.listeners.delete(pending.id));
      }
      return await pending;
    } catch (error) {
      throw fromNative(error);
    } finally {
      this.#queuedSequences -= count;
      for (const stop of unwatch) stop();
    }
  }

  stats(): EngineStats {
    this.#requireOpen();
    return this.#native.stats();
  }

  close(): Promise<void> {
    this.#closing.abort();
    this.#closed ??= Promise.allSettled(this.#calls).then(() => this.#native.close());
    return this.#closed;
  }

  #requireOpen(): void {
    if (this.#closed) throw new CoppiceError('CLOSED', 'the engine is closed');
  }

  #watch(signal: AbortSignal, id: number): () => void {
    let watch = this.#watched.get(signal);
    if (!watch) {
      const ids = new Set<number>();
      const abortAll = (): void => {
        for (const each of ids) this.#native.abort(each);
      };
      watch = { ids, abortAll };
      this.#watched.set(signal, watch);
      signal.addEventListener('abort', abortAll);
    }
    const { ids, abortAll } = watch;
    ids.add(id);
    return () => {
      ids.delete(id);
      if (ids.size > 0) return;
      this.#watched.delete(signal);
      signal.removeEventListener('abort', abortAll);
    };
  }
}
