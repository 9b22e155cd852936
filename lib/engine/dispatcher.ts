import { callNative } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
import * as native from './native.js';

export const limitsSchema = s.options({
  /** Samples in one `generate` call. Default 4,096. */
  n: s.optional(s.integer(1, s.INT32_MAX), 4096),
  /** Completions in one `score` call. Default 65,536. */
  sequencesPerRequest: s.optional(s.count, 65_536),
  /** Unfinished sequences of all calls. Default 262,144. */
  queuedSequences: s.optional(s.count, 262_144),
});
type Limits = s.Output<typeof limitsSchema>;

function countSequences(request: native.NativeRequest): number {
  if (request.kind === 'generate') return request.n;
  return request.kind === 'score' ? request.completions.length : 0;
}

/** Owns the native engine: the calls in flight, their order, limits and abort signals, and closing. */
export class Dispatcher {
  readonly #calls = new Set<Promise<unknown>>();
  /** Submitted requests by signal: thousands may share one, and get one listener between them. */
  readonly #watched = new Map<AbortSignal, Set<number>>();
  readonly #abortAll = ({ target }: Event): void => {
    for (const id of this.#watched.get(target as AbortSignal) ?? []) this.engine.abort(id);
  };
  readonly #closing = new AbortController();
  /** Requests that have been made, and are still being tokenized or wait for their turn. */
  readonly #unsent = new Set<Promise<unknown>>();
  #lastControl: Promise<unknown> | undefined;
  #closed: Promise<void> | undefined;
  #queuedSequences = 0;

  private constructor(
    private readonly engine: native.NativeEngine,
    private readonly limits: Limits,
    /** By id, for the requests that stream. */
    private readonly listeners: Map<number, native.ProgressListener>,
  ) {}

  static async load(model: native.NativeModel, limits: Limits): Promise<Dispatcher> {
    const listeners = new Map<number, native.ProgressListener>();
    // The addon holds this function for good, so it must not reach the engine, which could never be collected.
    const onProgress: native.ProgressRouter = (id, progress) => listeners.get(id)?.(progress);
    return new Dispatcher(await native.loadEngine({ ...model, onProgress }), limits, listeners);
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  async stage(staging: native.Staging): Promise<native.Staged> {
    return callNative(() => this.engine.stage(staging));
  }

  weights(): native.Staged {
    return this.engine.weights();
  }

  enforceLimit(name: keyof Limits, count: number): void {
    if (count <= this.limits[name]) return;
    const message = `${name}: expected at most ${this.limits[name]}, got ${count}; raise limits.${name} of Engine.load`;
    throw new CoppiceError('LIMIT_EXCEEDED', message);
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
  async submit<Request extends native.NativeRequest>(
    request: Request | Promise<Request>,
    signal?: AbortSignal,
    listener?: native.ProgressListener,
  ): Promise<native.NativeResult<Request> | null> {
    const isWork = request instanceof Promise;
    const sending = Promise.all([request, isWork ? this.#lastControl : this.allSent()]).then(([ready]) => ({
      result: callNative(() => this.#send(ready as Request, signal, listener)),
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

  async #send<Request extends native.NativeRequest>(
    request: Request,
    signal?: AbortSignal,
    listener?: native.ProgressListener,
  ): Promise<native.NativeResult<Request> | null> {
    const signals = signal ? [signal, this.#closing.signal] : [this.#closing.signal];
    if (signals.some(({ aborted }) => aborted)) return null;
    const count = countSequences(request);
    this.enforceLimit('queuedSequences', this.#queuedSequences + count);
    const pending = this.engine.submit(request);
    const unwatch = signals.map((each) => this.#watch(each, pending.id));
    if (listener) this.listeners.set(pending.id, listener);
    this.#queuedSequences += count;
    return pending.finally(() => {
      this.#queuedSequences -= count;
      this.listeners.delete(pending.id);
      for (const stop of unwatch) stop();
    });
  }

  stats(): native.EngineStats {
    this.#requireOpen();
    return this.engine.stats();
  }

  close(): Promise<void> {
    this.#closing.abort();
    this.#closed ??= Promise.allSettled(this.#calls).then(() => this.engine.close());
    return this.#closed;
  }

  #requireOpen(): void {
    if (this.#closed) throw new CoppiceError('CLOSED', 'the engine is closed');
  }

  #watch(signal: AbortSignal, id: number): () => void {
    const ids = this.#watched.get(signal) ?? new Set();
    this.#watched.set(signal, ids);
    signal.addEventListener('abort', this.#abortAll); // adding it again changes nothing
    ids.add(id);
    return () => {
      ids.delete(id);
      if (ids.size > 0) return;
      this.#watched.delete(signal);
      signal.removeEventListener('abort', this.#abortAll);
    };
  }
}
