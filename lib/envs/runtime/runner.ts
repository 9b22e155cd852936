// One environment, loaded where it runs, and called with its deadlines and retries.

import { availableParallelism } from 'node:os';
import * as s from '../../core/schema.js';
import { type InteractiveEnvironment, type RewardInput, TIMEOUT_MS } from '../define.js';
import type { Inputs, Method, Outcome } from './call.js';
import type { FoundEnvironment } from './find.js';
import {
  type EnvironmentId,
  type EnvironmentInfo,
  inspectEnvironment,
  loadEnvironment,
  loadError,
  moduleChanged,
} from './load.js';
import { onMainThread } from './main-thread.js';
import { WorkerPool } from './worker-pool.js';

const REWARD_FIELDS = {
  /** For the reward of one episode. Overrides the environment's own. */
  timeoutMs: s.optional(TIMEOUT_MS),
  /** For a call of `reset` or `step`. Overrides the environment's own. */
  toolTimeoutMs: s.optional(TIMEOUT_MS),
  /** Overrides the environment's own. */
  retries: s.optional(s.integer(0)),
  /** The most worker threads of an environment, each started when it is first needed. Default: one a core, up to 4. */
  workers: s.nullish(s.count, () => Math.min(availableParallelism(), 4)),
  /** The JavaScript heap of one worker. Default 1 GiB. */
  heapBytes: s.nullish(s.integer(2 ** 25), 2 ** 30),
};

export type RewardOptions = s.InputOf<typeof REWARD_FIELDS>;

/** While idle it does not keep the process alive. */
export interface EnvironmentRunner {
  info: EnvironmentInfo;
  /** With retries. Rejects only if the module has changed. Once `signal` has aborted, the outcome means nothing. */
  call<M extends Method>(method: M, input: Inputs[M], signal?: AbortSignal): Promise<Outcome<M>>;
  release?: InteractiveEnvironment<unknown>['release'];
  close(): Promise<void>;
}

export async function openRunner(
  found: FoundEnvironment,
  given: RewardOptions,
  batches = false,
): Promise<EnvironmentRunner> {
  const options = s.parse('rewards', s.options(REWARD_FIELDS), given, { qualified: true });
  const started = await start(found, options).catch((error) => Promise.reject(loadError(found.label, error)));
  if (!started) throw moduleChanged(found.id as EnvironmentId);
  const { executor, info, release } = started;
  const rewardMs = options.timeoutMs ?? info.timeoutMs ?? 60_000;
  const toolMs = options.toolTimeoutMs ?? info.timeoutMs ?? 600_000;
  const retries = options.retries ?? info.retries ?? 0;

  const call: Caller = async (method, input, signal) => {
    const episodes = 'episodes' in input ? input.episodes.length : 1;
    const timeoutMs = method.startsWith('reward') ? Math.min(rewardMs * episodes, s.INT32_MAX) : toolMs;
    for (let attempt = 0; ; attempt++) {
      const outcome = await executor.run({ method, input }, timeoutMs, signal);
      const isLast = attempt === retries || method === 'rewards' || signal?.aborted;
      if ('value' in outcome || isLast) return outcome as never;
    }
  };
  const close = () => executor.close();
  return { info, release, close, call: batches && found.isPure ? batchRewards(call, options.workers) : call };
}

type Caller = EnvironmentRunner['call'];

/** Sets it up in workers, unless it must run on this thread. Null if its module has changed. */
async function start({ id, environment }: FoundEnvironment, limits: s.OutputOf<typeof REWARD_FIELDS>) {
  let inWorker: EnvironmentInfo | null = null;
  if (id && !environment) {
    const pool = new WorkerPool(id, limits);
    inWorker = await pool.load().catch((error) => pool.close().then(() => Promise.reject(error)));
    if (inWorker && !inWorker.mainThread) return { executor: pool, info: inWorker };
    await pool.close();
    environment = (inWorker && (await loadEnvironment(id))) ?? undefined;
  }
  if (!environment) return null;
  await environment.setUp?.();
  const info = await inspectEnvironment(environment, inWorker ? id : undefined);
  // This thread may have made other built-ins than the module's.
  info.builtIns = inWorker?.builtIns ?? [];
  return { executor: onMainThread(environment), info, release: environment.release?.bind(environment) };
}

const LARGEST_BATCH = 256;

interface Waiting {
  input: RewardInput<unknown>;
  signal: AbortSignal | undefined;
  resolve(outcome: Outcome<'reward'> | Promise<Outcome<'reward'>>): void;
}

/**
 * Sends many quick rewards in one message, which costs far more than comparing two numbers does. Only for rewards
 * without side effects: when a batch hangs or ends its worker, its calls are made again one by one, so that the fault
 * is that of one row. A batch grows only while the worker gets through it within its time slice.
 */
function batchRewards(call: Caller, workers: number): Caller {
  const queue: Waiting[] = [];
  let size = 1;
  let inFlight = 0;
  let isDue = false;

  const alone = ({ input, signal }: Waiting) => call('reward', input, signal);

  async function send(batch: Waiting[]): Promise<void> {
    const inputs = batch.map(({ input }) => input);
    const reply = await call('rewards', { inputs }, batch[0].signal).catch(() => undefined);
    const outcomes = reply && 'value' in reply ? reply.value : undefined;
    const done = outcomes?.length ?? batch.length;
    if (!outcomes) size = 1;
    else size = done < batch.length ? done : Math.min(Math.max(size, 2 * done), LARGEST_BATCH);
    queue.unshift(...batch.slice(done));
    for (const [i, waiting] of batch.slice(0, done).entries()) {
      const outcome = outcomes?.[i];
      waiting.resolve(outcome && 'value' in outcome ? outcome : alone(waiting));
    }
  }

  function flush(): void {
    isDue = false;
    // One batch more than there are workers, so that none waits for this thread.
    while (queue.length > 0 && inFlight <= workers) {
      const other = queue.findIndex(({ signal }, i) => i === size || signal !== queue[0].signal);
      inFlight++;
      void send(queue.splice(0, other < 0 ? size : other)).finally(() => {
        inFlight--;
        flush();
      });
    }
  }

  return (method, input, signal) => {
    if (method !== 'reward') return call(method, input, signal);
    if (!isDue) setImmediate(flush);
    isDue = true;
    return new Promise((resolve) => queue.push({ input, signal, resolve } as Waiting));
  };
}
