// What a worker needs to make its own copy of an environment, and to know that it is the same one.

import { CoppiceError, invalid } from '../../core/errors.js';
import { fileFingerprint, hashOf } from '../../core/hash.js';
import { builtInsMade } from '../built-in.js';
import { defineEnvironment, type InteractiveEnvironment } from '../define.js';
import { type Dependencies, importModule, localImports } from './modules.js';

/** A module's absolute path, or a built-in. */
export type Locator = { path: string } | { name: string; options: object };

export interface EnvironmentId {
  locator: Locator;
  fingerprint: string;
  /** Known once a worker has loaded it. Later workers must find the same. */
  dependencies?: Dependencies;
}

/** What the host must know of an environment that runs elsewhere. */
export type EnvironmentInfo = Awaited<ReturnType<typeof inspectEnvironment>>;

/** After `setUp`, unless it is to be loaded again on the main thread. */
export async function inspectEnvironment(environment: InteractiveEnvironment<unknown>, id?: EnvironmentId) {
  const { timeoutMs, retries, mainThread, callsPerWorker, maxTurns, maxEpisodes } = environment;
  const { dependencies, readsTranscript, scoresBy } = (await environment.describe?.()) ?? {};
  const path = id && 'path' in id.locator ? id.locator.path : undefined;
  return {
    ...{ timeoutMs, retries, mainThread, callsPerWorker, maxTurns, maxEpisodes, readsTranscript },
    has: {
      reward: Boolean(environment.reward) && scoresBy !== 'rewardGroup',
      rewardGroup: Boolean(environment.rewardGroup) && scoresBy !== 'reward',
      reset: Boolean(environment.reset),
      step: Boolean(environment.step),
    },
    dependencies: { ...(path && (await localImports(path))), ...dependencies } as Dependencies,
    /** Those that a user's module builds on, as 'math@4'. */
    builtIns: path ? builtInsMade() : [],
  };
}

/** Loads it on this thread, without `setUp`. Null if its files no longer have the fingerprint. */
export async function loadEnvironment({
  locator,
  fingerprint,
}: EnvironmentId): Promise<InteractiveEnvironment<unknown> | null> {
  const hasChanged = async () => (await fingerprintOf(locator).catch(() => null)) !== fingerprint;
  if (await hasChanged()) return null;
  if ('name' in locator) return (await factoryOf(locator.name))(locator.options);

  const loading = importModule<InteractiveEnvironment<unknown>>(locator.path);
  // The import reads the file for itself, so an edit may have come between.
  await loading.catch(() => {});
  return (await hasChanged()) ? null : defineEnvironment(await loading);
}

/** Of a module's own file, not of what it imports. Files count by their content, so they may move. */
export async function fingerprintOf(locator: Locator): Promise<string> {
  if ('path' in locator) return fileFingerprint(locator.path);
  const { name, version, files, operational = [] } = (await factoryOf(locator.name)).builtIn;
  const paths = files?.(locator.options) ?? [];
  const options = Object.entries(locator.options)
    .filter(
      ([key, value]) => value !== undefined && !paths.includes(value) && !operational.includes(key as never),
    )
    .sort(([a], [b]) => (a < b ? -1 : 1));
  if (options.length + paths.length === 0) return `${name}@${version}`;
  return `${name}@${version}:${hashOf([options, await Promise.all(paths.map(fileFingerprint))])}`;
}

export function moduleChanged({ locator }: EnvironmentId): CoppiceError {
  const what =
    'path' in locator
      ? `the reward module ${locator.path}, or a file that it imports,`
      : `a file of the environment '${locator.name}'`;
  return new CoppiceError(
    'RUN_MISMATCH',
    `${what} was changed or removed while in use. Restore it to resume, or start a new run`,
  );
}

async function factoryOf(name: string) {
  const { builtInNamed } = await import('../built-ins.js'); // A worker for a user's module needs none of them.
  const factory = builtInNamed(name);
  if (!factory) throw invalid('env', 'a built-in of this release', name, 'INVALID_ENVIRONMENT');
  return factory;
}
