// A public function is declared as its inputs, its options and a formula. The declaration gives both its type and its
// checks, so a formula sees only private, valid copies. A method is also an entry of the estimator table. From the
// sources of its inputs it knows what it needs of samples, so no job has code of its own for it.
import { isList, MAX_TOKENS } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import type { Batch } from './batch.js';
import type { AdvantageOptions, Requirements } from './inputs.js';
import { finish, finishRewards, type Vector } from './math/vector.js';
import { type Layout, readPacked } from './readers.js';

type Readers<L = never> = Record<string, (name: string, value: never, layout: L) => unknown>;
type Accepted<R extends Readers, K extends keyof R> = Parameters<R[K]>[1];

/** What the caller passes. A key is optional when its reader takes undefined. */
type Given<R extends Readers> = {
  [K in keyof R as undefined extends Accepted<R, K> ? never : K]: Accepted<R, K>;
} & { [K in keyof R as undefined extends Accepted<R, K> ? K : never]?: Accepted<R, K> };

/** What the formula gets. */
type Read<R extends Readers> = { [K in keyof R]: ReturnType<R[K]> };

/** Accepted even where unused, so that one batch serves many methods. Any other name is a mistake. */
export const STANDARD_INPUTS = {
  ...s.unchecked('rewards', 'groups', 'lengths', 'parts', 'answers'),
  ...s.unchecked('offsets', 'mask', 'tokens', 'logprobs', 'oldLogprobs', 'refLogprobs', 'entropy'),
};

export type CheckedFunction<Input, Options extends s.Fields, Result> = (
  input: Input & { [K in Exclude<keyof typeof STANDARD_INPUTS, keyof Input>]?: unknown },
  options?: s.InputOf<Options>,
) => Result;

type Formula<Input, O extends s.Fields, Result> = (input: Input, options: s.OutputOf<O>) => Result;

/** Whose statistics a method takes: those of one task's samples, or of all that it is given. */
type Scope<Option> = 'group' | 'batch' | { batchIf: Option } | { notAnEstimator: string };

export const batchIf = <const Option extends string>(option: Option) => ({ batchIf: option });
export const notAnEstimator = (reason: string) => ({ notAnEstimator: reason });

/** Calls the public function: with its inputs packed from the batch, or else with these. */
export type Call<Result = Float32Array> = (input?: object, defaults?: AdvantageOptions) => Result;

interface Declaration<I, O, Result> {
  inputs: I;
  options?: O;
  /** Default: an advantage for each row. From samples, rewards are followed by GRPO. */
  gives?: 'tokenAdvantages' | 'rewards' | 'tokenRewards';
  /** For a formula whose rows are nodes or steps. It gives an advantage for each sample, or for each of its tokens. */
  adapter?: Requirements & {
    run(batch: Batch, call: Call<Result>, options: AdvantageOptions): Float32Array | Float32Array[];
  };
  /** Replaces the defaults that suit only a paper's long completions, where the longest is known. */
  lengthDefaults?(maxLength: number): AdvantageOptions;
  /** Forks serve only to estimate values, and are not trained on. */
  skipsForks?: true;
}

export interface Entry extends Declaration<Readers, s.Fields, Float32Array> {
  scope?: 'group' | 'batch';
  batchIf?: string;
  /** Why the method is only a function. */
  notAnEstimator?: string;
  method(input: object, options: AdvantageOptions): Float32Array;
}

/** By their public functions, which show nothing of this. */
export const entries = new WeakMap<object, Entry>();

/** Every input has one entry for each row. */
export const { block: rowBlock, method: overRows } = forLayout((_: unknown): Layout => ({}));

/** The input also has `offsets` and may have a `mask`, which the formula gets as `sequences`. */
export const { block: tokenBlock, method: overTokens } = forLayout(readPacked);

function forLayout<Packing, L extends Layout>(readLayout: (input: Packing) => L) {
  function block<I extends Readers<L>, O extends s.Fields, R>(
    inputs: I,
    options: O,
    formula: Formula<Read<I> & L, O, R>,
  ): CheckedFunction<Given<I> & Packing, O, R> {
    let schemas: { input: s.Schema; options: s.Options<O> } | undefined; // built at the first call, not at import
    return (input, given: unknown = {}) => {
      schemas ??= {
        input: s.options({ ...s.unchecked(...Object.keys(inputs)), ...STANDARD_INPUTS }),
        options: s.options(options),
      };
      s.parse('input', schemas.input, input);
      const settings = s.parse('options', schemas.options, given);
      return formula(readInputs(inputs, input as object, readLayout(input)), settings);
    };
  }

  function method<I extends Readers<L>, R, O extends s.Fields = Record<never, never>>(
    scope: Scope<keyof NoInfer<O>>,
    entry: Declaration<I, O, Finished<R>> & { formula: Formula<Read<I> & L, O, R> },
  ): CheckedFunction<Given<I> & Packing, O, Finished<R>> {
    const round = entry.gives === 'rewards' || entry.gives === 'tokenRewards' ? finishRewards : finish;
    const method = block(entry.inputs, entry.options ?? ({} as O), (input, options) => {
      return finished(entry.formula(input, options), round) as Finished<R>;
    });
    const use = typeof scope === 'string' ? { scope } : scope;
    entries.set(method, { ...entry, ...use, method } as unknown as Entry);
    return method;
  }
  return { block, method };
}

/** The shortest input is read first, so a wrong length is found before a long input is copied. */
function readInputs<L extends Layout, R extends Readers<L>>(
  readers: R,
  input: object,
  layout: L,
): Read<R> & L {
  const given = input as Record<string, never>;
  const sizes = Object.keys(readers).map((name) => ({ name, length: listLength(given[name]) }));
  layout.rows ??= sizes.find(({ length }) => length >= 0)?.length;
  if (Number(layout.rows) > MAX_TOKENS)
    throw invalid('the number of rows', `at most ${MAX_TOKENS}`, layout.rows);
  sizes.sort((a, b) => a.length - b.length);
  const copies = sizes.map(({ name }) => [name, readers[name](name, given[name], layout)]);
  return { ...Object.fromEntries(copies), ...layout };
}

/** Of a list, or of the first of named lists. -1 for anything else. */
function listLength(value: unknown): number {
  const list = s.isObject(value) ? Object.values(value)[0] : value;
  return isList(list) ? list.length : -1;
}

/** A method's vectors reach the caller as float32. */
type Finished<R> = R extends Vector
  ? Float32Array
  : R extends ArrayBufferView | number
    ? R
    : { [K in keyof R]: Finished<R[K]> };

function finished(result: unknown, round: typeof finish): unknown {
  if (result instanceof Float64Array) return round(result);
  if (!s.isObject(result)) return result;
  return Object.fromEntries(Object.entries(result).map(([key, part]) => [key, finished(part, round)]));
}
