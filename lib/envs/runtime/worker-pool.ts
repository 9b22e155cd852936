import type { Call, Outcome, Runner } from './call.js';
import { waitForEndedWorkers } from './ended-workers.js';
import { type EnvironmentId, type EnvironmentInfo, moduleChanged } from './load.js';
import { type LaneReply, WorkerThread } from './worker-thread.js';

/** Steps mostly wait, for a tool or a server. A thread for each would cost more than the waiting. */
const STEPS_PER_WORKER = 1024;

interface Waiting {
  signal: AbortSignal | undefined;
  /** Without a lane, the call is not to run. */
  dispatch(lane?: WorkerThread): void;
}

/** Hands calls to worker threads, in order of arrival. Their clocks do not run while they queue here. */
export class WorkerPool implements Runner {
  readonly #lanes = new Set<WorkerThread>();
  readonly #queue: Waiting[] = [];
  #callsPerWorker = 1;
  #hasChanged = false;
  #isClosed = false;

  constructor(
    private environment: EnvironmentId,
    private readonly limits: { workers: number; heapBytes: number },
  ) {}

  /** Loads the module in a worker. Rejects with whatever that throws. Null if the module has changed. */
  async load(): Promise<EnvironmentInfo | null> {
    const info = await this.#addLane().info();
    this.environment = { ...this.environment, dependencies: info?.dependencies };
    this.#callsPerWorker = info?.callsPerWorker ?? (info?.has.step ? STEPS_PER_WORKER : 1);
    return info;
  }

  async run(call: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome> {
    let reply: LaneReply = 'withdrawn';
    while (reply === 'withdrawn') {
      reply = await new Promise<LaneReply>((resolve) => {
        const dispatch = (lane?: WorkerThread) => {
          if (lane) resolve(lane.run(call, timeoutMs, this.#callsPerWorker > 1, signal));
          else resolve(this.#hasChanged ? 'changed' : { error: `${call.method} was aborted` });
        };
        this.#queue.push({ signal, dispatch });
        this.#pump();
      });
    }
    if (reply !== 'changed') return reply;
    this.#hasChanged = true;
    throw moduleChanged(this.environment);
  }

  /** Aborts the calls in flight. It does not wait for a worker that is blocked in native code. */
  async close(): Promise<void> {
    this.#isClosed = true;
    const lanes = [...this.#lanes];
    for (const lane of lanes) lane.close();
    await Promise.all(lanes.map((lane) => lane.ended));
    await waitForEndedWorkers();
  }

  #pump(): void {
    for (let next = this.#queue[0]; next; next = this.#queue[0]) {
      const isWanted = !this.#isClosed && !this.#hasChanged && !next.signal?.aborted;
      const lane = isWanted ? this.#freeLane() : undefined;
      if (isWanted && !lane) return;
      this.#queue.shift();
      next.dispatch(lane);
    }
  }

  #freeLane(): WorkerThread | undefined {
    const active = [...this.#lanes].filter((lane) => !lane.isRetired);
    const free = active.filter((lane) => lane.isFree && lane.calls < this.#callsPerWorker);
    if (free.length > 0) return free.reduce((best, lane) => (lane.calls < best.calls ? lane : best));
    return active.length < this.limits.workers ? this.#addLane() : undefined;
  }

  #addLane(): WorkerThread {
    const lane: WorkerThread = new WorkerThread(this.environment, this.limits.heapBytes, () => {
      void lane.ended?.then(() => this.#lanes.delete(lane));
      this.#pump();
    });
    this.#lanes.add(lane);
    return lane;
  }
}
