import type { Call, Outcome, Runner } from './call.js';
import { waitForEndedWorkers } from './ended-workers.js';
import { Lane, type LaneReply } from './worker-thread.js';
import { type EnvironmentId, moduleChanged, type Traits } from './load.js';

/** Steps mostly wait, for a tool or a server. A thread for each would cost more than the waiting. */
const STEPS_PER_WORKER = 1024;

interface Waiting {
  signal: AbortSignal | undefined;
  /** Without a lane, the call is not to run. */
  dispatch(lane?: Lane): void;
}

/** Hands calls to worker threads, in order of arrival. Their clocks do not run while they queue here. */
export class WorkerRunner implements Runner {
  readonly #lanes = new Set<Lane>();
  readonly #queue: Waiting[] = [];
  #callsPerWorker = 1;
  #hasChanged = false;
  #isClosed = false;

  constructor(
    private environment: EnvironmentId,
    private readonly limits: { workers: number; heapBytes: number },
  ) {}

  /** Loads the module in a worker. Rejects with whatever that throws. Null if the module has changed. */
  async load(): Promise<Traits | null> {
    const traits = await this.#addLane().traits();
    this.environment = { ...this.environment, dependencies: traits?.dependencies };
    this.#callsPerWorker = traits?.callsPerWorker ?? (traits?.has.step ? STEPS_PER_WORKER : 1);
    return traits;
  }

  async run(call: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome> {
    let reply: LaneReply = 'withdrawn';
    while (reply === 'withdrawn') {
      reply = await new Promise<LaneReply>((resolve) => {
        const dispatch = (lane?: Lane) => {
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

  #freeLane(): Lane | undefined {
    const active = [...this.#lanes].filter((lane) => !lane.isRetired);
    const free = active.filter((lane) => lane.isFree && lane.calls < this.#callsPerWorker);
    if (free.length > 0) return free.reduce((best, lane) => (lane.calls < best.calls ? lane : best));
    return active.length < this.limits.workers ? this.#addLane() : undefined;
  }

  #addLane(): Lane {
    const lane: Lane = new Lane(this.environment, this.limits.heapBytes, () => {
      void lane.ended?.then(() => this.#lanes.delete(lane));
      this.#pump();
    });
    this.#lanes.add(lane);
    return lane;
  }
}
