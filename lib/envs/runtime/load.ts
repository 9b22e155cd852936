// What a worker needs to make its own copy of an environment, and to know that it is the same one.

import { CoppiceError, invalid, messageOf } from '../../core/errors.js';
import { fileFingerprint, hashOf } from '../../core/hash.js';
import { sameName } from '../../text/names.js';
import {
  type BuiltIn,
  createBuiltIn,
  declarations,
  madeBuiltIns,
  type Recipe,
  versionedName,
} from '../built-in.js';
import { type Dependencies, defineEnvironment, type InteractiveEnvironment } from '../define.js';
import * as environments from '../index.js';
import { importModule, localImports } from './modules.js';

/** A module's absolute path, or a built-in. */
export type Locator = { path: string } | Recipe;

export interface EnvironmentId {
  locator: Locator;
  fingerprint: string;
  /** Known once a worker has loaded it. Later workers must find the same. */
  dependencies?: Dependencies;
}

/** What the main thread must know of an environment that runs elsewhere. */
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
    builtIns: path ? [...madeBuiltIns].sort() : [],
  };
}

/** Loads it on this thread, without `setUp`. Null if its files no longer have the fingerprint. */
export async function loadEnvironment(id: EnvironmentId): Promise<InteractiveEnvironment<unknown> | null> {
  const { locator } = id;
  const hasChanged = async () => (await takeFingerprint(locator).catch(() => null)) !== id.fingerprint;
  if (await hasChanged()) return null;
  if ('name' in locator) return createBuiltIn(requireBuiltIn(locator.name), locator.options);

  const loading = importModule<InteractiveEnvironment<unknown>>(locator.path);
  // The import reads the file for itself, so an edit may have come between.
  await loading.catch(() => {});
  return (await hasChanged()) ? null : defineEnvironment(await loading);
}

/** Of a module's own file, not of what it imports. Files count by their content, so they may move. */
export async function takeFingerprint(locator: Locator): Promise<string> {
  if ('path' in locator) return fileFingerprint(locator.path);
  const builtIn = requireBuiltIn(locator.name);
  const paths: string[] = builtIn.file ? [Reflect.get(locator.options, builtIn.file)] : [];
  const options = Object.entries(locator.options)
    .filter(
      ([key, value]) => value !== undefined && !paths.includes(value) && !builtIn.operational?.includes(key),
    )
    .sort(([a], [b]) => (a < b ? -1 : 1));
  if (options.length + paths.length === 0) return versionedName(builtIn);
  return `${versionedName(builtIn)}:${hashOf([options, await Promise.all(paths.map(fileFingerprint))])}`;
}

const BUILT_INS = Object.values(environments).flatMap((factory) => declarations.get(factory) ?? []);

/** 'token-f1' and 'tokenF1' are the same. */
export function builtInNamed(name: string): BuiltIn | undefined {
  return BUILT_INS.find((builtIn) => sameName(builtIn.name, name));
}

export function builtInNames(): string[] {
  return BUILT_INS.map(({ name }) => name).sort();
}

export function requireBuiltIn(name: string): BuiltIn {
  const builtIn = builtInNamed(name);
  if (builtIn) return builtIn;
  const expected = `one of ${builtInNames().join(', ')}, or the path of a .ts, .js or .py file`;
  throw invalid('env', expected, name, 'INVALID_ENVIRONMENT');
}

export function loadError(label: string, cause: unknown): CoppiceError {
  return new CoppiceError('INVALID_ENVIRONMENT', `cannot load ${label}: ${messageOf(cause)}`, { cause });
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
