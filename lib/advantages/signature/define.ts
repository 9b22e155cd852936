// A public function is declared as its inputs, its options and a formula. The declaration gives both its
// type and its checks, so a formula sees only private, valid copies.
import * as check from '../../core/check.js';
import type { Sequences } from '../core/sequences.js';
import { type Layout, type Packed, readSequences, type TokenLayout } from './inputs.js';

type Readers<Context> = Record<string, (name: string, value: never, context: Context) => unknown>;

type Accepted<R extends Readers<never>, K extends keyof R> = Parameters<R[K]>[1];
type Flat<T> = { [K in keyof T]: T[K] } & {};

/** What the caller passes. A key is optional when its reader takes undefined. */
export type Given<R extends Readers<never>> = Flat<
  { [K in keyof R as undefined extends Accepted<R, K> ? never : K]: Accepted<R, K> } & {
    [K in keyof R as undefined extends Accepted<R, K> ? K : never]?: Accepted<R, K>;
  }
>;
type Read<R extends Readers<never>> = { [K in keyof R]: ReturnType<R[K]> };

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

export type Method<Input, Options, Result> = (
  input: Input & { [K in Exclude<(typeof STANDARD_INPUTS)[number], keyof Input>]?: unknown },
  options?: Options,
) => Result;

/** Every input has one entry for each row. */
export function overRows<I extends Readers<Layout>, O extends Readers<void>, Result>(
  inputs: I,
  options: O,
  formula: (input: Read<I>, options: Read<O>) => Result,
): Method<Given<I>, Given<O>, Result> {
  return (input, given) => {
    checkNames(input, inputs);
    const settings = readOptions(options, given);
    return formula(readInputs(inputs, input, { rows: undefined }), settings);
  };
}

/** The input also has `offsets` and may have a `mask`, which the formula gets as `sequences`. */
export function overTokens<I extends Readers<TokenLayout>, O extends Readers<void>, Result>(
  inputs: I,
  options: O,
  formula: (input: Read<I> & { sequences: Sequences }, options: Read<O>) => Result,
): Method<Given<I> & Packed, Given<O>, Result> {
  return (input, given) => {
    checkNames(input, inputs);
    const settings = readOptions(options, given);
    const sequences = readSequences(input);
    const copies = readInputs(inputs, input, { rows: sequences.count, sequences });
    return formula({ ...copies, sequences }, settings);
  };
}

export function checkNames(input: object, readers: object): void {
  const known = new Set([...Object.keys(readers), ...STANDARD_INPUTS]);
  check.options('input', input as Record<string, unknown>, [...known]);
}

function readOptions<O extends Readers<void>>(readers: O, given: object = {}): Read<O> {
  return read(
    readers,
    check.options('options', given as Record<string, unknown>, Object.keys(readers)),
    undefined,
  );
}

/** The shortest input is read first, so a wrong length is found before a long input is copied. */
function readInputs<L extends Layout, R extends Readers<L>>(readers: R, given: object, layout: L): Read<R> {
  const lengths = Object.keys(readers).map(
    (name) => [name, lengthOf((given as Record<string, unknown>)[name])] as const,
  );
  layout.rows ??= lengths.find(([, length]) => length >= 0)?.[1];
  check.integer('the number of rows', layout.rows ?? 0, 0, check.MAX_TOKENS);
  const names = lengths.sort((a, b) => a[1] - b[1]).map(([name]) => name);
  return read(readers, given, layout, names);
}

/** Of a list, or of the first of named lists. -1 for anything else. */
function lengthOf(value: unknown): number {
  const isPlain = typeof value === 'object' && value !== null && !check.isList(value);
  const list = isPlain ? Object.values(value)[0] : value;
  return check.isList(list) ? list.length : -1;
}

function read<Context, R extends Readers<Context>>(
  readers: R,
  given: object,
  context: Context,
  names = Object.keys(readers),
): Read<R> {
  const entries = names.map((name) => [
    name,
    readers[name](name, (given as Record<string, never>)[name], context),
  ]);
  return Object.fromEntries(entries);
}
