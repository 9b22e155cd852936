// Runs an environment's calls on worker threads.

import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../core/errors.js';
import { type Call, type Executor, type Outcome, timedOut } from './call.js';
import { Deadline } from './deadline.js';
import { type EnvironmentId, type EnvironmentInfo, moduleChanged } from './load.js';
import { Threads } from './threads.js';
import type * as api from './worker.js';

/** For a worker to start, import the module and set it up, which a call's own deadline does not count. */
const LOAD_TIMEOUT_MS = 600_000;
/** From the abort of a call's signal to the end of its worker: time to stop a child process or a request. */
const GRACE_MS = 500;
const POLL_MS = 20;
/** Steps mostly wait, for a tool or a server. A thread for each would cost more than the waiting. */
const STEPS_PER_WORKER = 1024;

type Reply = Exclude<api.WorkerReply, 'interrupted'>;

/** Hands calls to workers in order of arrival. Their deadlines do not run while they queue here. */
export class WorkerPool implements Executor {
  readonly #workers = new Set<RewardWorker>();
  /** `dispatch` without a worker means that the call is not to run. */
  readonly #queue: { signal?: AbortSignal; dispatch(worker?: RewardWorker): void }[] = [];
  #callsPerWorker = 1;
  #hasChanged = false;
  #isClosed = false;

  constructor(
    private environment: EnvironmentId,
    private readonly limits: { workers: number; heapBytes: number },
  ) {}

  /** Loads the module in a first worker. Rejects with whatever that throws. Null if the module has changed. */
  async load(): Promise<EnvironmentInfo | null> {
    const { thread } = this.#addWorker();
    const info = await thread.loadWithin(LOAD_TIMEOUT_MS, thread.call('inspect', this.environment));
    this.environment = { ...this.environment, dependencies: info?.dependencies };
    this.#callsPerWorker = info?.callsPerWorker ?? (info?.has.step ? STEPS_PER_WORKER : 1);
    return info;
  }

  async run(call: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome> {
    const reply = await new Promise<Reply>((resolve) => {
      const dispatch = (worker?: RewardWorker) => {
        if (worker) resolve(worker.run(call, timeoutMs, this.#callsPerWorker > 1, signal));
        else resolve(this.#hasChanged ? 'changed' : { error: `${call.method} was aborted` });
      };
      this.#queue.push({ signal, dispatch });
      this.#dispatch();
    });
    if (reply === 'withdrawn') return this.run(call, timeoutMs, signal);
    if (reply !== 'changed') return reply;
    this.#hasChanged = true;
    throw moduleChanged(this.environment);
  }

  /** Aborts the calls in progress. It does not wait for a worker that is blocked in native code. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#workers].map((worker) => worker.close()));
  }

  #dispatch(): void {
    for (let next = this.#queue[0]; next; next = this.#queue[0]) {
      const isWanted = !this.#isClosed && !this.#hasChanged && !next.signal?.aborted;
      const worker = isWanted ? this.#findFreeWorker() : undefined;
      if (isWanted && !worker) return;
      this.#queue.shift();
      next.dispatch(worker);
    }
  }

  #findFreeWorker(): RewardWorker | undefined {
    const active = [...this.#workers].filter((worker) => !worker.isRetired);
    const free = active.filter((worker) => !worker.isBusy && worker.calls.size < this.#callsPerWorker);
    if (free.length > 0)
      return free.reduce((best, each) => (each.calls.size < best.calls.size ? each : best));
    return active.length < this.limits.workers ? this.#addWorker() : undefined;
  }

  #addWorker(): RewardWorker {
    const worker: RewardWorker = new RewardWorker(this.environment, this.limits.heapBytes, () => {
      void worker.ended?.then(() => this.#workers.delete(worker));
      this.#dispatch();
    });
    this.#workers.add(worker);
    return worker;
  }
}

interface PendingCall {
  deadline: Deadline;
  timeoutMs: number;
  /** The worker's `busyMs` when the call began to wait. */
  busyBeforeMs?: number;
  resolve(reply: Reply): void;
}

/**
 * One thread and its calls. Any number may wait there, but only one is handed over at a time, so that none queues
 * behind a long computation. An overrun may leave work running, so it retires the worker: the other calls finish,
 * and then the thread is ended. Piscina ends a task only with its whole thread, so each is a pool of its own.
 */
class RewardWorker {
  readonly thread: Threads<typeof api, api.Notice>;
  readonly calls = new Map<number, PendingCall>();
  isRetired = false;
  /** Set once it is retired and has no calls left. */
  ended: Promise<void> | undefined;
  readonly #claim = new Int32Array(new SharedArrayBuffer(4));
  #lastId = 0;
  /** The call that has been handed over and has not yet returned or begun to wait. */
  #current: { id: number; startedAt?: number } | undefined;
  /** The time that such calls have held the thread, which is not counted against those that wait. */
  #busyMs = 0;
  #hasRunCalls = false;
  #grace: Promise<void> | undefined;

  constructor(
    private readonly environment: EnvironmentId,
    heapBytes: number,
    /** Called when the worker may have become free, or has retired. */
    private readonly onChange: () => void,
  ) {
    this.thread = new Threads('dist/envs/runtime/worker.js', {
      count: 1,
      heapBytes,
      onNotice: (notice) => ('started' in notice ? this.#start(notice.started) : this.#free(notice.waiting)),
      onDeath: () => {
        this.isRetired = true;
        this.#changed();
      },
    });
  }

  get isBusy(): boolean {
    return this.#current !== undefined;
  }

  /** Not while `isBusy`. Never rejects. 'withdrawn' means that the call never started, and may go elsewhere. */
  run(call: Call, timeoutMs: number, isShared: boolean, signal?: AbortSignal): Promise<Reply> {
    const id = (this.#lastId % 2 ** 30) + 1;
    this.#lastId = id;
    this.#current = { id };
    Atomics.store(this.#claim, 0, id);
    const failed = (reason: string) => ({ error: `${call.method} worker failed: ${reason}` });

    const deadline = new Deadline(LOAD_TIMEOUT_MS, signal);
    deadline.signal.addEventListener('abort', () => {
      const hasStarted = !this.#withdraw(id);
      if (hasStarted) {
        this.thread.call('abort', id).catch(() => {});
        this.#grace = sleep(GRACE_MS);
      }
      this.#retire();
      this.#settle(id, hasStarted ? timedOut(call.method, timeoutMs) : failed('it never started'));
    });

    const interruptAfterMs = isShared ? timeoutMs : undefined;
    this.thread
      .call('run', { call, id, environment: this.environment, claim: this.#claim, interruptAfterMs })
      .then(
        (reply) => (reply === 'interrupted' ? deadline.abort() : this.#settle(id, reply)),
        (error) => {
          const hasStarted = !this.#withdraw(id);
          const isBystander = !hasStarted && this.thread.hasStopped && this.#hasRunCalls;
          if (!hasStarted) this.#retire();
          const isOutOfMemory = Object(error).code === 'ERR_WORKER_OUT_OF_MEMORY';
          const reason = isOutOfMemory ? 'out of memory (`rewardMemory`)' : messageOf(error);
          this.#settle(id, isBystander ? 'withdrawn' : failed(reason));
        },
      );
    return new Promise((resolve) => this.calls.set(id, { deadline, timeoutMs, resolve }));
  }

  /** Aborts its calls. */
  async close(): Promise<void> {
    for (const { deadline } of [...this.calls.values()]) deadline.abort();
    this.#retire();
    await this.ended;
  }

  /** Takes no more calls, and ends the thread once those that have started are over. */
  #retire(): void {
    this.isRetired = true;
    const id = this.#current?.id;
    // The call that a dead thread was handed is settled by its rejection, which has the cause.
    if (id && !this.thread.hasStopped && this.#withdraw(id)) this.#settle(id, 'withdrawn');
    else this.#changed();
  }

  /** A call is given back what others held the thread for, within reason: a busy worker must not hide a hang. */
  #start(id: number): void {
    this.#hasRunCalls = true;
    const call = this.calls.get(id);
    if (!call || this.#current?.id !== id) return;
    const startedAt = performance.now();
    this.#current.startedAt = startedAt;
    call.deadline.restart(call.timeoutMs, () => {
      const now = performance.now();
      const held = this.#busyMs + now - (this.#current?.startedAt ?? now) - (call.busyBeforeMs ?? Infinity);
      const left = startedAt + call.timeoutMs + Math.min(Math.max(held, 0), 2 * call.timeoutMs) - now;
      return left > 0 ? Math.max(left, POLL_MS) : 0;
    });
  }

  /** False if the thread has claimed the call. */
  #withdraw(id: number): boolean {
    return Atomics.compareExchange(this.#claim, 0, id, 0) === id;
  }

  #settle(id: number, reply: Reply): void {
    const call = this.calls.get(id);
    if (!call) return;
    this.calls.delete(id);
    call.deadline.clear();
    call.resolve(reply);
    this.#free(id);
  }

  #free(id: number): void {
    if (this.#current?.id === id) {
      this.#busyMs += performance.now() - (this.#current.startedAt ?? performance.now());
      this.#current = undefined;
      const call = this.calls.get(id);
      if (call) call.busyBeforeMs = this.#busyMs;
    }
    this.#changed();
  }

  #changed(): void {
    if (this.isRetired && this.calls.size === 0)
      this.ended ??= Promise.resolve(this.#grace).then(() => this.thread.end());
    this.onChange();
  }
}
