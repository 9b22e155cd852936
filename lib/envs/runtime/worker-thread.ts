import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Piscina } from 'piscina';
import { messageOf } from '../../core/errors.js';
import { packagePath } from '../../core/package.js';
import { type Call, type Outcome, timedOut } from './call.js';
import { Deadline } from './deadline.js';
import { noteEnded } from './ended-workers.js';
import type { EnvironmentId, EnvironmentInfo } from './load.js';
import type { Notice, Order, Reply } from './worker.js';

/** For a worker to start, import the module and set it up, which a call's own deadline does not count. */
const LOAD_TIMEOUT_MS = 600_000;
/** From the abort of a call's signal to the end of its worker: time to stop a child process or a request. */
const GRACE_MS = 500;
const POLL_MS = 20;

export type LaneReply = Exclude<Reply, 'interrupted'>;

interface Flight {
  deadline: Deadline;
  timeoutMs: number;
  /** The lane's `heldMs` when the call began to wait. */
  heldBeforeMs?: number;
  resolve(reply: LaneReply): void;
}

/**
 * One worker thread and its calls. Any number may wait there, but only one is handed over at a time, so that
 * none queues behind a long computation. An overrun may leave work running, so it retires the lane: the other
 * calls finish, and then the thread is ended. Piscina can end one task only by giving it a whole thread, which is
 * why each lane is a pool of its own.
 */
export class WorkerThread {
  readonly #pool: Piscina;
  readonly #ticket = new Int32Array(new SharedArrayBuffer(4));
  readonly #flights = new Map<number, Flight>();
  #lastId = 0;
  /** The call that has been handed over and has not yet returned or begun to wait. */
  #current: { id: number; startedAt?: number } | undefined;
  /** The time that such calls have held the thread, which is not counted against those that wait. */
  #heldMs = 0;
  #isRetired = false;
  #hasRunCalls = false;
  #grace: Promise<void> | undefined;
  #ended: Promise<void> | undefined;

  constructor(
    private readonly environment: EnvironmentId,
    heapBytes: number,
    /** Called when the lane may have become free, or has retired. */
    private readonly onChange: () => void,
  ) {
    this.#pool = new Piscina({
      filename: packagePath('dist/envs/runtime/worker.js'),
      name: 'run',
      minThreads: 0,
      maxThreads: 1,
      concurrentTasksPerWorker: Number.MAX_SAFE_INTEGER,
      idleTimeout: Infinity,
      atomics: 'disabled', // or an idle worker's timers, sockets and output would freeze
      recordTiming: false,
      resourceLimits: { maxOldGenerationSizeMb: heapBytes / 2 ** 20, maxYoungGenerationSizeMb: 8 },
    });
    this.#pool.on('message', (notice: Notice | undefined) => this.#hear(Object(notice)));
    // A worker that dies between calls costs nothing: the next call starts another.
    this.#pool.on('error', () => {});
  }

  get calls(): number {
    return this.#flights.size;
  }

  get isFree(): boolean {
    return !this.#isRetired && !this.#current;
  }

  get isRetired(): boolean {
    return this.#isRetired;
  }

  /** Set once a retired lane has no calls left. */
  get ended(): Promise<void> | undefined {
    return this.#ended;
  }

  /** Loads the module. Rejects with whatever that throws. Null if the module has changed. */
  async info(): Promise<EnvironmentInfo | null> {
    const deadline = new Deadline(LOAD_TIMEOUT_MS);
    deadline.signal.addEventListener('abort', () => this.retire());
    try {
      return await this.#pool.run(this.environment, { name: 'info' });
    } catch (error) {
      throw deadline.signal.aborted ? new Error(`it was still loading after ${LOAD_TIMEOUT_MS} ms`) : error;
    } finally {
      deadline.clear();
    }
  }

  /** Only while `isFree`. Never rejects. 'withdrawn' means that the call never started, and may go elsewhere. */
  run(call: Call, timeoutMs: number, isShared: boolean, signal?: AbortSignal): Promise<LaneReply> {
    const id = (this.#lastId % 2 ** 30) + 1;
    this.#lastId = id;
    this.#current = { id };
    Atomics.store(this.#ticket, 0, id);

    const deadline = new Deadline(LOAD_TIMEOUT_MS, signal);
    deadline.signal.addEventListener('abort', () => {
      const hasStarted = !this.#takeBack(id);
      if (hasStarted) this.#abort(id);
      this.retire();
      this.#settle(
        id,
        hasStarted ? timedOut(call.method, timeoutMs) : workerFailure(call, 'it never started'),
      );
    });
    const reply = new Promise<LaneReply>((resolve) =>
      this.#flights.set(id, { deadline, timeoutMs, resolve }),
    );

    const interruptAfterMs = isShared ? timeoutMs : undefined;
    const order: Order = {
      ...call,
      id,
      environment: this.environment,
      ticket: this.#ticket,
      interruptAfterMs,
    };
    this.#pool.run(order).then(
      (answer: Reply) => (answer === 'interrupted' ? deadline.abort() : this.#settle(id, answer)),
      (error) => {
        const hasStarted = !this.#takeBack(id);
        const hasDied = this.#pool.threads.length === 0;
        const isBystander = !hasStarted && hasDied && this.#hasRunCalls;
        if (hasDied || !hasStarted) this.retire();
        this.#settle(id, isBystander ? 'withdrawn' : workerFailure(call, error));
      },
    );
    return reply;
  }

  /** Takes no more calls, and ends the thread once those that have started are over. */
  retire(): void {
    this.#isRetired = true;
    if (this.#current && this.#takeBack(this.#current.id)) this.#settle(this.#current.id, 'withdrawn');
    else this.#changed();
  }

  /** Aborts the calls in flight, and retires. */
  close(): void {
    for (const { deadline } of [...this.#flights.values()]) deadline.abort();
    this.retire();
  }

  #hear(notice: Notice): void {
    if ('waiting' in notice) this.#free(notice.waiting);
    if (!('started' in notice)) return;
    const id = notice.started;
    const flight = this.#flights.get(id);
    this.#hasRunCalls = true;
    if (!flight || this.#current?.id !== id) return;
    this.#current.startedAt = performance.now();
    flight.deadline.restart(flight.timeoutMs, this.#timeLeft(flight));
  }

  /** A call is given back what others held the thread for, within reason: a busy lane must not hide a hang. */
  #timeLeft(flight: Flight): () => number {
    const startedAt = performance.now();
    return () => {
      const now = performance.now();
      const held = this.#heldMs + now - (this.#current?.startedAt ?? now) - (flight.heldBeforeMs ?? Infinity);
      const left = startedAt + flight.timeoutMs + Math.min(Math.max(held, 0), 2 * flight.timeoutMs) - now;
      return left > 0 ? Math.max(left, POLL_MS) : 0;
    };
  }

  #takeBack(id: number): boolean {
    return Atomics.compareExchange(this.#ticket, 0, id, 0) === id;
  }

  #abort(id: number): void {
    this.#pool.run(id, { name: 'abort' }).catch(() => {});
    this.#grace = sleep(GRACE_MS);
  }

  #settle(id: number, reply: LaneReply): void {
    const flight = this.#flights.get(id);
    if (!flight) return;
    this.#flights.delete(id);
    flight.deadline.clear();
    flight.resolve(reply);
    this.#free(id);
  }

  #free(id: number): void {
    if (this.#current?.id === id) {
      this.#heldMs += performance.now() - (this.#current.startedAt ?? performance.now());
      this.#current = undefined;
      const flight = this.#flights.get(id);
      if (flight) flight.heldBeforeMs = this.#heldMs;
    }
    this.#changed();
  }

  #changed(): void {
    if (this.#isRetired && this.#flights.size === 0) this.#ended ??= this.#end();
    this.onChange();
  }

  async #end(): Promise<void> {
    await this.#grace;
    for (const thread of this.#pool.threads) noteEnded(thread);
    void this.#pool.destroy();
  }
}

function workerFailure({ method }: Call, error: unknown): Outcome {
  return { error: `${method} worker failed: ${reasonOf(error)}` };
}

function reasonOf(error: unknown): string {
  if (Object(error).code === 'ERR_WORKER_OUT_OF_MEMORY') return 'out of memory (--reward-memory)';
  // A DOMException crosses threads as an empty object.
  if (isDeepStrictEqual(error, {}))
    return 'the state could not be cloned; keep it plain data, or set mainThread';
  return messageOf(error);
}
