// From what a user names as `env` to environments that are identified, but not yet run.

import { parse, resolve } from 'node:path';
import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { checkOptions, createBuiltIn, findRecipe } from '../built-in.js';
import { defineEnvironment, type InteractiveEnvironment } from '../define.js';
import { type EnvironmentId, type Locator, loadError, requireBuiltIn, takeFingerprint } from './load.js';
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
  /** Of a built-in: what was expected, if no completion could be scored against this answer. */
  checkAnswer?(answer: unknown): string | undefined;
  /** Likewise, what is wrong with a row. */
  checkRow?(row: Record<string, unknown>, answer?: unknown): string | undefined;
  isPure?: boolean;
}

const ENTRY = s.options({
  env: s.unknown(),
  options: s.optional(s.unknown()),
  weight: s.optional(s.number(), 1),
  name: s.nullish(s.string),
});

export async function findEnvironments(env: EnvironmentSource<never>): Promise<FoundEnvironment[]> {
  const list: readonly unknown[] = Array.isArray(env) ? env : [env];
  if (list.length === 0) throw invalid('env', 'at least one environment', env);
  const found: FoundEnvironment[] = [];
  const isTaken = (name: unknown) => found.some((other) => other.name === name);
  for (const [i, item] of list.entries()) {
    const entry = ('env' in Object(item) ? item : { env: item }) as WeightedSource<unknown>;
    const { weight, name } = s.parse(`env[${i}]`, ENTRY, entry, { qualified: true });
    if (isTaken(name)) throw invalid(`env[${i}].name`, 'a name of its own', name);
    const { stem, ...located } = await locate(entry);
    const fallback = stem === undefined || isTaken(stem) ? `${stem ?? 'reward'}${i}` : stem;
    found.push({ ...located, name: name ?? fallback, weight });
  }
  return found;
}

type Located = Omit<FoundEnvironment, 'name' | 'weight'> & { stem?: string };

async function locate({ env, options }: WeightedSource<unknown>): Promise<Located> {
  if (typeof env === 'string' && !MODULE_PATH.test(env)) return locateBuiltIn(env, options ?? {});
  if (options !== undefined) throw invalid('options', 'none, since only built-ins take any', options);
  if (typeof env === 'string')
    return { label: env, stem: parse(env).name, id: await identify(env, { path: resolve(env) }) };
  const recipe = findRecipe(env);
  if (recipe) return locateBuiltIn(recipe.name, recipe.options);
  return { label: 'the environment', environment: defineEnvironment(env) };
}

async function locateBuiltIn(label: string, given: object): Promise<Located> {
  const isPython = label.endsWith('.py');
  const builtIn = requireBuiltIn(isPython ? 'python' : label);
  const options = isPython ? { ...given, path: resolve(label) } : given;
  const checked = checkOptions(builtIn, options);
  // A fresh one, so that rollouts which run at once share no `setUp` and `tearDown`.
  const environment = createBuiltIn(builtIn, options);
  const located: Located = {
    label,
    stem: isPython ? parse(label).name : builtIn.name,
    checkAnswer: (answer) => builtIn.checkAnswer?.(answer, checked),
    checkRow: (row, answer) => builtIn.checkRow?.(row, checked, answer),
    isPure: builtIn.isPure,
  };
  const id = identify(label, { name: builtIn.name, options });
  if (!environment.mainThread) return { ...located, id: await id };
  // Options such as a policy have no fingerprint. Those of a job are JSON, and always do.
  return { ...located, environment, id: await id.catch(() => undefined) };
}

async function identify(label: string, locator: Locator): Promise<EnvironmentId> {
  const fingerprint = await takeFingerprint(locator).catch((error) =>
    Promise.reject(loadError(label, error)),
  );
  return { locator, fingerprint };
}
