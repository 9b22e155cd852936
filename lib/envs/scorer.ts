import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import * as check from '../check.js';
import { CoppiceError, invalid, messageOf } from '../errors.js';
import { builtInNamed, builtInNames } from './catalog.js';
import { defineEnvironment, type Environment, type RewardInput } from './define.js';
import { moduleFingerprint } from './fingerprint.js';
import { type EnvironmentId, loadEnvironment, moduleChanged } from './load.js';
import { MainThreadRunner } from './main-thread-runner.js';
import type { Runner } from './runner.js';
import type { Verdict } from './verdict.js';
import type { Settings } from './worker.js';

export interface RewardOptions {
  /** Overrides the environment's own. */
  timeoutMs?: number;
  /** Overrides the environment's own. */
  retries?: number;
  /** The most worker threads, each started when it is first needed. Default: one a core, up to 4. */
  workers?: number;
  /** The JavaScript heap of one worker. Default 1 GiB. */
  heapBytes?: number;
}

/** An environment that is loaded and ready to score. While idle it does not keep the process alive. */
export interface Scorer {
  /** Rejects only if the module has changed. Once `signal` has aborted, the verdict means nothing. */
  score(input: RewardInput<unknown>, signal?: AbortSignal): Promise<Verdict>;
  close(): Promise<void>;
}

export interface FoundEnvironment extends EnvironmentId {
  checkAnswer?: (answer: unknown) => string | undefined;
}

/** Identifies an environment without running any of it. */
export async function findEnvironment(env: string): Promise<FoundEnvironment> {
  const builtIn = builtInNamed(env)?.builtIn;
  if (builtIn)
    return {
      nameOrPath: env,
      fingerprint: `${env}@${builtIn.version}`,
      checkAnswer: (answer) => builtIn.checkAnswer?.(answer, {}),
    };
  if (!/\.[cm]?[jt]s$/.test(env)) {
    const names = builtInNames()
      .map((name) => `'${name}'`)
      .join(', ');
    throw invalid('env', `${names} or the path of a .ts or .js module`, env, 'INVALID_ENVIRONMENT');
  }
  const fingerprint = await moduleFingerprint(env).catch((error) => Promise.reject(loadError(env, error)));
  return { nameOrPath: resolve(env), fingerprint };
}

/**
 * A name or a path runs in workers, unless it asks for the main thread. An object cannot leave this thread.
 * A module is only ever loaded with `fingerprint`, which defaults to the one that it has now.
 */
export async function openScorer(
  env: string | Environment<unknown>,
  options: RewardOptions = {},
  fingerprint?: string,
): Promise<Scorer> {
  check.options('rewards', options, ['timeoutMs', 'retries', 'workers', 'heapBytes']);
  if (options.timeoutMs !== undefined)
    check.finite('rewards.timeoutMs', options.timeoutMs, 1, check.INT32_MAX);
  if (options.retries !== undefined) check.integer('rewards.retries', options.retries, 0);
  const workers = check.integer('rewards.workers', options.workers ?? Math.min(availableParallelism(), 4), 1);
  const heapBytes = check.integer('rewards.heapBytes', options.heapBytes ?? 2 ** 30, 2 ** 25);

  const [runner, settings] =
    typeof env === 'string'
      ? await start(env, { workers, heapBytes }, fingerprint)
      : onMainThread(defineEnvironment(env));
  const timeoutMs = options.timeoutMs ?? settings.timeoutMs ?? 60_000;
  const retries = options.retries ?? settings.retries ?? 0;

  return {
    async score(input, signal) {
      for (let attempt = 0; ; attempt++) {
        const verdict = await runner.run(input, timeoutMs, signal);
        if (verdict.error === null || attempt === retries || signal?.aborted) return verdict;
      }
    },
    close: () => runner.close(),
  };
}

async function start(
  env: string,
  limits: { workers: number; heapBytes: number },
  fingerprint: string | undefined,
): Promise<[Runner, Settings]> {
  const found = await findEnvironment(env);
  const id = { nameOrPath: found.nameOrPath, fingerprint: fingerprint ?? found.fingerprint };
  // Imported here, so that a worker whose module imports this package does not load a pool of its own.
  const { WorkerRunner } = await import('./worker-runner.js');
  const runner = new WorkerRunner(id, limits);
  try {
    const settings = await runner.settings();
    if (settings && !settings.mainThread) return [runner, settings];
    await runner.close();
    const environment = settings && (await loadEnvironment(id));
    if (environment) return onMainThread(environment);
  } catch (error) {
    await runner.close();
    throw loadError(env, error);
  }
  throw moduleChanged(id);
}

function onMainThread(environment: Environment<unknown>): [Runner, Settings] {
  return [new MainThreadRunner(environment), environment];
}

function loadError(env: string, cause: unknown): CoppiceError {
  return new CoppiceError('INVALID_ENVIRONMENT', `cannot load ${env}: ${messageOf(cause)}`, { cause });
}
