// From what a user names as `env` to environments that are identified, but not yet run.
import { basename, extname, resolve } from 'node:path';
import * as check from '../../core/check.js';
import { CoppiceError, invalid, messageOf } from '../../core/errors.js';
import { type Recipe, recipeOf } from '../built-in.js';
import { builtInNamed, builtInNames } from '../built-ins.js';
import { defineEnvironment, type InteractiveEnvironment } from '../define.js';
import { type EnvironmentId, fingerprintOf } from './load.js';
import { MODULE_PATH } from './modules.js';

/** A built-in's name, the path of a .ts, .js or .py file, or an environment. */
type Source<Task> = string | InteractiveEnvironment<Task>;

export interface WeightedSource<Task = Record<string, unknown>> {
  env: Source<Task>;
  /** For a built-in that is given by its name, or a Python file. */
  options?: object;
  /** Default 1. */
  weight?: number;
  /** Of its part in `rewardParts`. Default: the built-in's name, or the file's. */
  name?: string;
}

/** In a list, the rewards add up, and at most one may have `reset` or `step`. */
export type EnvironmentSource<Task = Record<string, unknown>> =
  Source<Task> | readonly (Source<Task> | WeightedSource<Task>)[];

export interface FoundEnvironment {
  /** As the user wrote it. */
  label: string;
  name: string;
  weight: number;
  /** Unless it is the user's own object. */
  id?: EnvironmentId;
  /** If it runs on this thread, and is known to without loading a module. */
  environment?: InteractiveEnvironment<unknown>;
  recipe?: Recipe;
}

export async function findEnvironments(env: EnvironmentSource<never>): Promise<FoundEnvironment[]> {
  const list: readonly unknown[] = Array.isArray(env) ? env : [env];
  if (list.length === 0) throw invalid('env', 'at least one environment', env);
  const found: FoundEnvironment[] = [];
  for (const [i, item] of list.entries()) {
    const entry = ('env' in Object(item) ? item : { env: item }) as WeightedSource<unknown>;
    const { weight = 1, name } = check.options(`env[${i}]`, entry, ['env', 'options', 'weight', 'name']);
    const { stem, ...located } = await locate(entry);
    const fallback =
      stem === undefined || found.some((other) => other.name === stem) ? `${stem ?? 'reward'}${i}` : stem;
    if (found.some((other) => other.name === name))
      throw invalid(`env[${i}].name`, 'a name of its own', name);
    found.push({
      ...located,
      name: check.string(`env[${i}].name`, name ?? fallback),
      weight: check.finite(`env[${i}].weight`, weight),
    });
  }
  return found;
}

type Located = Omit<FoundEnvironment, 'name' | 'weight'> & { stem?: string };

async function locate({ env, options }: WeightedSource<unknown>): Promise<Located> {
  if (typeof env === 'string' && !MODULE_PATH.test(env)) return locateNamed(env, options ?? {});
  if (options !== undefined) throw invalid('options', 'none, since only built-ins take any', options);
  if (typeof env === 'string') {
    return { label: env, stem: stemOf(env), id: await identify(env, { path: resolve(env) }) };
  }
  const recipe = recipeOf(Object(env));
  if (recipe) return locateNamed(recipe.builtIn.name, recipe.options);
  return { label: 'the environment', environment: defineEnvironment(env) };
}

async function locateNamed(label: string, given: object): Promise<Located> {
  const isPython = label.endsWith('.py');
  const factory = builtInNamed(isPython ? 'python' : label);
  if (!factory) {
    const expected = `one of ${builtInNames().join(', ')}, or the path of a .ts, .js or .py file`;
    throw invalid('env', expected, label, 'INVALID_ENVIRONMENT');
  }
  const { builtIn } = factory;
  const options = isPython ? { ...given, path: resolve(label) } : given;
  // A fresh one, so that rollouts which run at once share no `setUp` and `tearDown`.
  const made = factory(options);
  const about = { label, stem: isPython ? stemOf(label) : builtIn.name, recipe: { builtIn, options } };
  const id = () => identify(label, { name: builtIn.name, options });
  if (!made.mainThread) return { ...about, id: await id() };
  // Options such as a policy have no fingerprint. Those of a job are JSON, and always do.
  return { ...about, environment: made, id: await id().catch(() => undefined) };
}

async function identify(label: string, locator: EnvironmentId['locator']): Promise<EnvironmentId> {
  const fingerprint = await fingerprintOf(locator).catch((error) => Promise.reject(loadError(label, error)));
  return { locator, fingerprint };
}

function stemOf(path: string): string {
  return basename(path, extname(path));
}

export function loadError(label: string, cause: unknown): CoppiceError {
  return new CoppiceError('INVALID_ENVIRONMENT', `cannot load ${label}: ${messageOf(cause)}`, { cause });
}
