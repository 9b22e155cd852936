// A public function is declared as its inputs, its options and a formula. The declaration gives both its
// type and its checks, so a formula sees only private, valid copies.
import { isList, MAX_TOKENS } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import type { Sequences } from './math/sequences.js';
import { type Layout, type Packed, readSequences, type TokenLayout } from './readers.js';

export type Readers<L = never> = Record<string, (name: string, value: never, layout: L) => unknown>;

type Accepted<R extends Readers, K extends keyof R> = Parameters<R[K]>[1];

/** What the caller passes. A key is optional when its reader takes undefined. */
export type Given<R extends Readers> = {
  [K in keyof R as undefined extends Accepted<R, K> ? never : K]: Accepted<R, K>;
} & { [K in keyof R as undefined extends Accepted<R, K> ? K : never]?: Accepted<R, K> };

/** What the formula gets. */
export type Read<R extends Readers> = { [K in keyof R]: ReturnType<R[K]> };

/** Accepted even where unused, so that one batch serves many methods. Any other name is a mistake. */
const STANDARD_INPUTS = [
  'rewards',
  'groups',
  'lengths',
  'parts',
  'answers',
  'offsets',
  'mask',
  'tokens',
  'logprobs',
  'oldLogprobs',
  'refLogprobs',
  'entropy',
] as const;

export type CheckedFunction<Input, Options extends s.Fields, Result> = (
  input: Input & { [K in Exclude<(typeof STANDARD_INPUTS)[number], keyof Input>]?: unknown },
  options?: s.InputOf<Options>,
) => Result;

/** Every input has one entry for each row. */
export function rowFunction<I extends Readers<Layout>, O extends s.Fields, Result>(
  inputs: I,
  options: O,
  formula: (input: Read<I>, options: s.OutputOf<O>) => Result,
): CheckedFunction<Given<I>, O, Result> {
  return withChecks(inputs, options, (input, settings) =>
    formula(readInputs(inputs, input, { rows: undefined }), settings),
  );
}

/** The input also has `offsets` and may have a `mask`, which the formula gets as `sequences`. */
export function tokenFunction<I extends Readers<TokenLayout>, O extends s.Fields, Result>(
  inputs: I,
  options: O,
  formula: (input: Read<I> & { sequences: Sequences }, options: s.OutputOf<O>) => Result,
): CheckedFunction<Given<I> & Packed, O, Result> {
  return withChecks(inputs, options, (input, settings) => {
    const sequences = readSequences(input as Packed);
    const copies = readInputs(inputs, input, { rows: sequences.count, sequences });
    return formula({ ...copies, sequences }, settings);
  });
}

/** Refuses any other name, and leaves the values to the readers. */
export function inputNames(names: readonly string[]): s.Schema<unknown> {
  return s.options(s.unchecked(...names, ...STANDARD_INPUTS));
}

function withChecks<O extends s.Fields, Result>(
  inputs: Readers,
  options: O,
  run: (input: object, options: s.OutputOf<O>) => Result,
) {
  let schemas: { input: s.Schema; options: s.Options<O> } | undefined; // built at the first call, not at import
  return (input: object, given: unknown = {}) => {
    schemas ??= { input: inputNames(Object.keys(inputs)), options: s.options(options) };
    s.parse('input', schemas.input, input);
    return run(input, s.parse('options', schemas.options, given));
  };
}

/** The shortest input is read first, so a wrong length is found before a long input is copied. */
function readInputs<L extends Layout, R extends Readers<L>>(readers: R, input: object, layout: L): Read<R> {
  const given = input as Record<string, never>;
  const sizes = Object.keys(readers).map((name) => ({ name, length: listLength(given[name]) }));
  layout.rows ??= sizes.find(({ length }) => length >= 0)?.length;
  if (Number(layout.rows) > MAX_TOKENS)
    throw invalid('the number of rows', `at most ${MAX_TOKENS}`, layout.rows);
  sizes.sort((a, b) => a.length - b.length);
  return Object.fromEntries(
    sizes.map(({ name }) => [name, readers[name](name, given[name], layout)]),
  ) as Read<R>;
}

/** Of a list, or of the first of named lists. -1 for anything else. */
function listLength(value: unknown): number {
  const list = s.isObject(value) ? Object.values(value)[0] : value;
  return isList(list) ? list.length : -1;
}
