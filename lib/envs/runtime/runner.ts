import { availableParallelism } from 'node:os';
import * as check from '../../core/check.js';
import type { InteractiveEnvironment } from '../define.js';
import { withBatchedRewards } from './batched-rewards.js';
import type { Inputs, Method, Outcome, Runner } from './call.js';
import { type FoundEnvironment, loadError } from './find.js';
import {
  type EnvironmentId,
  type EnvironmentInfo,
  inspectEnvironment,
  loadEnvironment,
  moduleChanged,
} from './load.js';
import { MainThreadRunner } from './main-thread.js';

export interface RewardOptions {
  /** For the reward of one episode. Overrides the environment's own. */
  timeoutMs?: number;
  /** For a call of `reset` or `step`. Overrides the environment's own. */
  toolTimeoutMs?: number;
  /** Overrides the environment's own. */
  retries?: number;
  /** The most worker threads of an environment, each started when it is first needed. Default: one a core, up to 4. */
  workers?: number;
  /** The JavaScript heap of one worker. Default 1 GiB. */
  heapBytes?: number;
}

/** One environment, loaded where it runs. While idle it does not keep the process alive. */
export interface EnvironmentRunner {
  info: EnvironmentInfo;
  /** With retries. Rejects only if the module has changed. Once `signal` has aborted, the outcome means nothing. */
  call<M extends Method>(method: M, input: Inputs[M], signal?: AbortSignal): Promise<Outcome<M>>;
  release?: InteractiveEnvironment<unknown>['release'];
  close(): Promise<void>;
}

export async function openRunner(
  found: FoundEnvironment,
  options: RewardOptions,
  batches = false,
): Promise<EnvironmentRunner> {
  check.options('rewards', options, ['timeoutMs', 'toolTimeoutMs', 'retries', 'workers', 'heapBytes']);
  for (const name of ['timeoutMs', 'toolTimeoutMs'] as const) {
    if (options[name] !== undefined) check.finite(`rewards.${name}`, options[name], 1, check.INT32_MAX);
  }
  if (options.retries !== undefined) check.integer('rewards.retries', options.retries, 0);
  const workers = check.integer('rewards.workers', options.workers ?? Math.min(availableParallelism(), 4), 1);
  const heapBytes = check.integer('rewards.heapBytes', options.heapBytes ?? 2 ** 30, 2 ** 25);

  const starting = found.environment
    ? onMainThread(found.environment)
    : inWorkers(found.id as EnvironmentId, { workers, heapBytes });
  const started = await starting.catch((error) => Promise.reject(loadError(found.label, error)));
  if (!started) throw moduleChanged(found.id as EnvironmentId);
  const { runner, info, release } = started;
  const rewardMs = options.timeoutMs ?? info.timeoutMs ?? 60_000;
  const toolMs = options.toolTimeoutMs ?? info.timeoutMs ?? 600_000;
  const retries = options.retries ?? info.retries ?? 0;

  const host: EnvironmentRunner = {
    info,
    release,
    async call<M extends Method>(method: M, input: Inputs[M], signal?: AbortSignal) {
      const episodes = 'episodes' in input ? input.episodes.length : 1;
      const timeoutMs = method.startsWith('reward') ? Math.min(rewardMs * episodes, check.INT32_MAX) : toolMs;
      for (let attempt = 0; ; attempt++) {
        const outcome = await runner.run({ method, input }, timeoutMs, signal);
        if ('value' in outcome || attempt === retries || method === 'rewards' || signal?.aborted)
          return outcome as Outcome<M>;
      }
    },
    close: () => runner.close(),
  };
  return batches && found.recipe?.builtIn.isPure ? withBatchedRewards(host, workers) : host;
}

type Started = Pick<EnvironmentRunner, 'info' | 'release'> & { runner: Runner };

async function onMainThread(
  environment: InteractiveEnvironment<unknown>,
  id?: EnvironmentId,
): Promise<Started> {
  await environment.setUp?.();
  const release = environment.release?.bind(environment);
  return {
    runner: new MainThreadRunner(environment),
    info: await inspectEnvironment(environment, id),
    release,
  };
}

/** Unless the module asks for the main thread. Null if it has changed. */
async function inWorkers(
  id: EnvironmentId,
  limits: { workers: number; heapBytes: number },
): Promise<Started | null> {
  // Imported here, so that a worker whose module imports this package does not load a pool of its own.
  const { WorkerPool } = await import('./worker-pool.js');
  const runner = new WorkerPool(id, limits);
  const info = await runner.load().catch((error) => runner.close().then(() => Promise.reject(error)));
  if (info && !info.mainThread) return { runner, info };
  await runner.close();
  const environment = info && (await loadEnvironment(id));
  if (!environment) return null;
  const started = await onMainThread(environment, id);
  // This thread may have made other built-ins than the module's.
  return { ...started, info: { ...started.info, builtIns: info.builtIns } };
}
