// A built-in environment is a function of its options. What it returns remembers both, so that a worker can
// make its own copy, and a run folder can record it.
import * as check from '../core/check.js';
import { type AnyEnvironment, defineEnvironment, type InteractiveEnvironment } from './define.js';

export interface BuiltIn<Options> {
  /** As on the command line, such as 'token-f1'. */
  name: string;
  /** Raise it when a verdict or an observation changes, so that no run is resumed under other rules. */
  version: number;
  /** The names of its options. Their values are JSON data, unless the environment runs on the main thread. */
  options: readonly (keyof Options & string)[];
  /** Those that a resume may change, since they only say where or how fast it runs. */
  operational?: readonly (keyof Options & string)[];
  /** Checks the options' values. Whatever is slow, such as an import or reading a file, belongs in `setUp`. */
  create(options: Options): AnyEnvironment;
  /** Its reward only computes, so that a call may be made twice. */
  isPure?: boolean;
  /** Files that its results depend on. A change to one refuses a resume. */
  files?(options: Options): string[];
  /** The option that may name a folder, which a queue's worker looks for where the job's is. */
  folder?: keyof Options & string;
  /** What was expected, if no completion could be scored against this answer. Run on each row before a job starts. */
  checkAnswer?(answer: unknown, options: Options): string | undefined;
  /** Likewise, what is wrong with a row, naming the field. */
  checkRow?(row: Record<string, unknown>, options: Options, answer?: unknown): string | undefined;
}

export interface Recipe {
  builtIn: BuiltIn<object>;
  options: object;
}

/** A registered symbol, since a user's module may have loaded a copy of this package. */
const RECIPE = Symbol.for('coppice.recipe');

const MADE = Symbol.for('coppice.builtInsMade');
const thread = globalThis as { [MADE]?: Set<string> };

/** On this thread, with their versions. */
export function builtInsMade(): string[] {
  return [...(thread[MADE] ?? [])].sort();
}

export type Factory<Options, Made> = ((
  ...options: Partial<Options> extends Options ? [options?: Options] : [options: Options]
) => Made) & {
  /** @internal */
  builtIn: BuiltIn<Options>;
};

export function defineBuiltIn<Options extends object, Made extends AnyEnvironment>(
  builtIn: Omit<BuiltIn<Options>, 'create'> & { create(options: Options): Made },
): Factory<Options, Made> {
  const factory = (given = {} as Options): Made => {
    const options = { ...check.options(builtIn.name, given, builtIn.options) };
    const environment = builtIn.create(options);
    defineEnvironment(environment as InteractiveEnvironment);
    thread[MADE] = (thread[MADE] ?? new Set()).add(`${builtIn.name}@${builtIn.version}`);
    // Frozen and not enumerable: a changed copy is the user's own environment, and no worker could remake it.
    return Object.freeze(Object.defineProperty(environment, RECIPE, { value: { builtIn, options } }));
  };
  return Object.assign(factory, { builtIn }) as Factory<Options, Made>;
}

export function recipeOf(environment: object): Recipe | undefined {
  return (environment as { [RECIPE]?: Recipe })[RECIPE];
}
