// A built-in environment has two halves. Its declaration is always loaded: it checks the options, and says which
// methods and settings the environment has. Its implementation is imported at first use.
import * as s from '../core/schema.js';
import type { InteractiveEnvironment, Settings } from './define.js';
import type { ModelLoader } from './models.js';

type AnyEnvironment = InteractiveEnvironment<unknown>;
type MethodName = 'reward' | 'rewardGroup' | 'reset' | 'step' | 'release' | 'tearDown' | 'describe';

export interface BuiltIn<F extends s.Fields = s.Fields, Made = AnyEnvironment> {
  /** As on the command line, such as 'token-f1'. */
  name: string;
  /** Raise it when a reward or an observation changes, so that no run is resumed under other rules. */
  version: number;
  /** The built-in that scores its last turn. */
  scoredBy?: BuiltIn;
  /** Their values are JSON data, unless the environment runs on the main thread. */
  options: F;
  /** Throws for options that do not go together. */
  check?(options: s.OutputOf<F>): void;
  /** The options that a resume may change, since they only say where or how fast it runs. */
  operational?: readonly string[];
  /** The option that names a file on which its results depend. A change to the file refuses a resume. */
  file?: string;
  /** The option that may name a folder, which a queue's worker looks for where the job's is. */
  folder?: string;
  /** Its reward only computes, so that a call may be made twice. */
  isPure?: boolean;
  /** Beside `setUp`, which all have. */
  methods: readonly MethodName[];
  settings?(options: s.OutputOf<F>): Settings;
  load(): Promise<Implementation<F, Made>>;
}

export interface Implementation<F extends s.Fields = s.Fields, Made = AnyEnvironment> {
  /** Makes the methods. Whatever is slow, such as reading a file, belongs in `setUp`. */
  create(options: s.OutputOf<F>, context: { settings: Settings; models?: ModelLoader }): Made;
  /** What was expected, if no completion could be scored against this answer. Run on each row before a job starts. */
  checkAnswer?(answer: unknown, options: s.OutputOf<F>): string | undefined;
  /** Likewise, what is wrong with a row, naming the field. */
  checkRow?(row: Record<string, unknown>, options: s.OutputOf<F>, answer?: unknown): string | undefined;
}

/** How a built-in was made, so that a worker can make its own copy and a run folder can record it. */
export interface Recipe {
  name: string;
  /** As given, without defaults. */
  options: object;
}

// Registered symbols, since a user's module may have loaded a copy of this package.
const RECIPE = Symbol.for('coppice.recipe');
const MADE = Symbol.for('coppice.madeBuiltIns');

/** The built-ins that this thread has made, as 'math@4', each with what imports its implementation. */
const made: Map<string, () => Promise<unknown>> = Reflect.get(globalThis, MADE) ?? new Map();
Reflect.set(globalThis, MADE, made);

const implementations = new Map<BuiltIn, Implementation>();

export async function loadImplementation(builtIn: BuiltIn): Promise<Implementation> {
  const implementation = await builtIn.load();
  implementations.set(builtIn, implementation);
  return implementation;
}

/** Such as 'math@4'. The version of an environment rises with that of its scorer. */
export function versionedName({ name, version, scoredBy }: BuiltIn): string {
  return `${name}@${version + (scoredBy?.version ?? 0)}`;
}

export function checkOptions(builtIn: BuiltIn, given: object): s.OutputOf<s.Fields> {
  const options = s.parse(builtIn.name, s.options(builtIn.options), given);
  builtIn.check?.(options);
  return options;
}

/** Until its implementation is loaded, every method gives a promise. */
export function createBuiltIn(builtIn: BuiltIn, given: object = {}, models?: ModelLoader): AnyEnvironment {
  const options = checkOptions(builtIn, given);
  const settings = builtIn.settings?.(options) ?? {};
  for (const each of [builtIn, builtIn.scoredBy ?? builtIn]) {
    made.set(versionedName(each), () => loadImplementation(each));
  }

  let instance: AnyEnvironment | undefined;
  function call(method: MethodName | 'setUp', input: never): unknown {
    instance ??= implementations.get(builtIn)?.create(options, { settings, models });
    if (instance) return instance[method]?.(input);
    return loadImplementation(builtIn).then(() => call(method, input));
  }
  const methods = [...builtIn.methods, 'setUp' as const].map((name) => [
    name,
    (input: never) => call(name, input),
  ]);
  const environment = { ...settings, ...Object.fromEntries(methods) };
  const recipe: Recipe = { name: builtIn.name, options: { ...given } };
  // Frozen and not enumerable: a changed copy is the user's own environment, and no worker could remake it.
  return Object.freeze(Object.defineProperty(environment, RECIPE, { value: recipe }));
}

export function findRecipe(environment: unknown): Recipe | undefined {
  return Object(environment)[RECIPE];
}

export function listMadeBuiltIns(): string[] {
  return [...made.keys()].sort();
}

/** So that a user's environment, which may call built-ins without awaiting them, does not get a promise. */
export async function loadMadeBuiltIns(): Promise<void> {
  await Promise.all([...made.values()].map((load) => load()));
}
