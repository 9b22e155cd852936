// A built-in environment is a function of its options. What it returns remembers both, so that a worker can make its
// own copy, and a run folder can record it.
import * as s from '../core/schema.js';
import type { Environment, InteractiveEnvironment } from './define.js';

export interface BuiltIn<F extends s.Fields = s.Fields, Made = InteractiveEnvironment<unknown>> {
  /** As on the command line, such as 'token-f1'. */
  name: string;
  /** Raise it when a reward or an observation changes, so that no run is resumed under other rules. */
  version: number;
  /** The built-in that scores its last turn. Their versions add up. */
  scoredBy?: object;
  /** Their values are JSON data, unless the environment runs on the main thread. */
  options: F;
  /** The options that a resume may change, since they only say where or how fast it runs. */
  operational?: readonly string[];
  /** The option that names a file on which its results depend. A change to the file refuses a resume. */
  file?: string;
  /** The option that may name a folder, which a queue's worker looks for where the job's is. */
  folder?: string;
  /** Its reward only computes, so that a call may be made twice. */
  isPure?: boolean;
  /** Throws for options that do not go together. Whatever is slow, such as reading a file, belongs in `setUp`. */
  create(options: s.OutputOf<F>): Made;
  /** What was expected, if no completion could be scored against this answer. Run on each row before a job starts. */
  checkAnswer?(answer: unknown, options: s.OutputOf<F>): string | undefined;
  /** Likewise, what is wrong with a row, naming the field. */
  checkRow?(row: Record<string, unknown>, options: s.OutputOf<F>, answer?: unknown): string | undefined;
}

/** The options may be left out where none is required. */
export type Factory<Options, Made = Environment<unknown>> = (
  ...options: Partial<Options> extends Options ? [options?: Options] : [options: Options]
) => Made;

/** A built-in's name, and its options as given, without defaults. */
export interface Recipe {
  name: string;
  options: object;
}

// Registered symbols, since a user's module may have loaded a copy of this package.
const RECIPE = Symbol.for('coppice.recipe');
const MADE = Symbol.for('coppice.builtInsMade');

/** The built-ins that this thread has made, as 'math@4'. */
export const madeBuiltIns: Set<string> = Reflect.get(globalThis, MADE) ?? new Set();
Reflect.set(globalThis, MADE, madeBuiltIns);

/** By their factories. */
export const declarations = new Map<unknown, BuiltIn>();

export function defineBuiltIn<F extends s.Fields, Made>(
  builtIn: BuiltIn<F, Made>,
): Factory<s.InputOf<F>, Made> {
  const factory = (options?: object) => createBuiltIn(builtIn as BuiltIn, options);
  declarations.set(factory, builtIn as BuiltIn);
  return factory as never;
}

export function versionedName({ name, version, scoredBy }: BuiltIn): string {
  return `${name}@${version + (declarations.get(scoredBy)?.version ?? 0)}`;
}

export function checkOptions(builtIn: BuiltIn, given: object): s.OutputOf<s.Fields> {
  return s.parse(builtIn.name, s.options(builtIn.options), given);
}

export function createBuiltIn(builtIn: BuiltIn, given: object = {}): InteractiveEnvironment<unknown> {
  const environment = builtIn.create(checkOptions(builtIn, given));
  madeBuiltIns.add(versionedName(builtIn));
  const recipe: Recipe = { name: builtIn.name, options: { ...given } };
  // Frozen and not enumerable: a changed copy is the user's own environment, and no worker could remake it.
  return Object.freeze(Object.defineProperty(environment, RECIPE, { value: recipe }));
}

export function findRecipe(environment: unknown): Recipe | undefined {
  return Object(environment)[RECIPE];
}

/** Options that several have. */
export const FILE = s.custom<string>(
  'the path of a file',
  (value) => typeof value === 'string' && value !== '',
);
export const COMMAND = s.custom<string>(
  'a path or the name of a command',
  (value) => typeof value === 'string' && /^[^\0]+$/.test(value),
);

export function isNames(value: unknown): boolean {
  return [value].flat().length > 0 && [value].flat().every((name) => typeof name === 'string');
}
