// The one way to validate options, flags, config files and request bodies: valibot, with our errors.
// The message of every schema here is what it expects, so a failure reads "name: expected X, got Y".
import * as v from 'valibot';
import { CoppiceError, type ErrorCode, invalid } from './errors.js';

export type { InferInput as Input, InferOutput as Output } from 'valibot';
export { check, is, nullable, nullish, optional, pipe, transform, union, unknown } from 'valibot';

export type Schema<Input = unknown, Output = Input> = v.GenericSchema<Input, Output>;
export type Fields = Record<string, Schema>;
export type Options<F extends Fields> = Schema<InputOf<F>, OutputOf<F>> & { entries: F };
export type InputOf<F extends Fields> = v.InferInput<v.ObjectSchema<F, undefined>>;
export type OutputOf<F extends Fields> = v.InferOutput<v.ObjectSchema<F, undefined>>;

/** Of fields under the headings of a command's help. */
export type OutputOfGroups<G extends Record<string, Fields>> = Merged<{ [H in keyof G]: OutputOf<G[H]> }>;
export type InputOfGroups<G extends Record<string, Fields>> = Merged<{ [H in keyof G]: InputOf<G[H]> }>;

type Merged<G> = { [H in keyof G]: (group: G[H]) => void }[keyof G] extends (all: infer All) => void
  ? All
  : never;

export const INT32_MAX = 2 ** 31 - 1;
export const UINT32_MAX = 2 ** 32 - 1;

/** A number as text. */
export const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !ArrayBuffer.isView(value);
}

export function custom<T>(expected: string, test: (value: unknown) => boolean): Schema<T> {
  return v.custom<T>(test, expected);
}

export function numberWhere(expected: string, test: (value: number) => boolean): Schema<number> {
  const isValid = (value: number) => Number.isFinite(value) && test(value);
  return v.pipe(v.number(expected), v.check(isValid, expected));
}

function rangeText(min: number, max: number): string {
  if (max >= Number.MAX_SAFE_INTEGER) return min === -Infinity ? '' : ` of at least ${min}`;
  return ` from ${min} to ${max}`;
}

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): Schema<number> {
  return numberWhere(`an integer${rangeText(min, max)}`, (n) => Number.isInteger(n) && n >= min && n <= max);
}

export function number(min = -Infinity, max = Infinity): Schema<number> {
  return numberWhere(`a finite number${rangeText(min, max)}`, (n) => n >= min && n <= max);
}

export const count = integer(1);
export const nonNegative = number(0);
export const positive = numberWhere('a number above 0', (n) => n > 0);
export const fraction = number(0, 1);
export const boolean: Schema<boolean> = v.boolean('true or false');
export const string: Schema<string> = v.string('a string');
export const nonEmpty = v.pipe(string, v.nonEmpty('text that is not empty')) as Schema<string>;
export const abortSignal = custom<AbortSignal>('an AbortSignal', (value) => value instanceof AbortSignal);
export const object = custom<Record<string, unknown>>('an object', isObject);

export function oneOf<const T extends string>(choices: readonly T[]): Schema<T> {
  return v.picklist(choices, `one of ${choices.map((choice) => `'${choice}'`).join(', ')}`);
}

export function callback<F extends (...args: never[]) => unknown>(): Schema<F> {
  return custom<F>('a function', (value) => typeof value === 'function');
}

export function list<I, O>(item: Schema<I, O>, expected = 'an array'): Schema<readonly I[], O[]> {
  return v.array(item, expected);
}

/** For a list that may have millions of items, which is checked in place. */
export function longList<Item>(
  list: string,
  item: string,
  test: (value: unknown) => boolean,
): Schema<Item[]> {
  const items = v.rawCheck<Item[]>(({ dataset, addIssue }) => {
    const key = dataset.typed ? dataset.value.findIndex((each) => !test(each)) : -1;
    if (key < 0) return;
    const input = dataset.value as Item[];
    const value = input[key];
    addIssue({ message: item, input: value, path: [{ type: 'array', origin: 'value', input, key, value }] });
  });
  return v.pipe(custom<Item[]>(list, Array.isArray), items);
}

/** The same for an object that `container` accepts. It gives a shallow copy. */
export function longRecord<T extends object>(
  container: Schema<T>,
  item: string,
  test: (value: unknown) => boolean,
): Schema<T> {
  const values = v.rawCheck<T>(({ dataset, addIssue }) => {
    const input = dataset.value as Record<string, unknown>;
    const at = dataset.typed ? Object.values(input).findIndex((each) => !test(each)) : -1;
    if (at < 0) return;
    const [key, value] = Object.entries(input)[at];
    addIssue({ message: item, input: value, path: [{ type: 'object', origin: 'value', input, key, value }] });
  });
  return v.pipe(
    container,
    values,
    v.transform((checked) => ({ ...checked })),
  );
}

/** Values under any names. Unlike valibot's record, it keeps a name such as `constructor`. */
export function record<I, O>(value: Schema<I, O>): Schema<Readonly<Record<string, I>>, Record<string, O>> {
  return v.pipe(
    object,
    v.transform((given) => new Map(Object.entries(given))),
    v.map(string, value),
    v.transform((checked) => Object.fromEntries(checked)),
  ) as never;
}

/** An object whose other keys are dropped, such as another program's reply. */
export function shape<F extends Fields>(entries: F): Options<F> {
  const missing = (issue: v.ObjectIssue) => {
    const key = JSON.parse(issue.expected);
    return v.safeParse(entries[key], undefined).issues?.[0].message ?? 'a value';
  };
  return Object.assign(v.pipe(object, v.object(entries, missing) as never), { entries }) as never;
}

const UNKNOWN_OPTION = 'no such option';

/** An object without other keys: a misspelt option must not be ignored. */
export function options<F extends Fields>(entries: F): Options<F> {
  const known = v.rawCheck<Record<string, unknown>>(({ dataset, addIssue }) => {
    if (!dataset.typed) return;
    const given = dataset.value;
    const key = Object.keys(given).find((name) => given[name] !== undefined && !Object.hasOwn(entries, name));
    if (key === undefined) return;
    const names = Object.keys(entries).join(', ');
    addIssue({ message: UNKNOWN_OPTION, input: key, expected: names ? `one of ${names}` : 'none' });
  });
  return Object.assign(v.pipe(object, known, shape(entries) as never), { entries }) as never;
}

/** Fields that an object may have, and that are checked elsewhere, such as typed arrays of a given length. */
export function unchecked<const Name extends string>(
  ...names: Name[]
): Record<Name, v.OptionalSchema<v.UnknownSchema, undefined>> {
  return Object.fromEntries(names.map((name) => [name, v.optional(v.unknown())])) as never;
}

export interface ParseOptions {
  code?: ErrorCode;
  /** Names a field `name.field`, and not `field` alone. */
  qualified?: boolean;
}

/** Gives the value with its defaults filled in, or throws its first fault. */
export function parse<O>(
  name: string,
  schema: Schema<unknown, O>,
  value: unknown,
  how: ParseOptions = {},
): O {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [{ message, path = [], input, expected }] = result.issues;
  const steps = path.map(({ key }) => (typeof key === 'number' ? `[${key}]` : `.${key}`)).join('');
  const where = steps.startsWith('.') && !how.qualified ? steps.slice(1) : name + steps;
  const { code = 'INVALID_ARGUMENT' } = how;
  if (message !== UNKNOWN_OPTION) throw invalid(where, message, input, code);
  throw new CoppiceError(code, `${where}: unknown option '${input}', expected ${expected}`);
}

/** How an option appears in a command's help, and how it is read from text. */
export type Description = {
  about?: string;
  /** What stands for its value in the help, such as 'folder'. */
  argument?: string;
  /** Its default in words. */
  shown?: string;
  /** The help of a second flag, which sets it to false. */
  negated?: string;
  /** For a value that is not a plain number or string. `earlier` is the value so far, when it is repeated. */
  fromText?(text: string, earlier: unknown): unknown;
};

export function described<S extends Schema>(schema: S, about: string, more: Description = {}): S {
  return annotated(schema, { about, ...more });
}

export function annotated<S extends Schema>(schema: S, description: Description): S {
  return v.pipe(schema, v.metadata(description) as never) as never;
}

/** An option with its default, if it has one, and its line of help. */
export function option<I, O, D extends I | undefined = undefined>(
  schema: Schema<I, O>,
  about: string,
  { default: fallback, ...more }: Description & { default?: D } = {},
): v.OptionalSchema<Schema<I, O>, D> {
  return described(v.optional(schema, fallback as D), about, more);
}

/** The same option with another schema or default, such as a flag that accepts less than the API. */
export function overridden<I, O, D extends I | undefined = undefined>(
  original: Schema,
  schema: Schema<I, O>,
  more: Description & { default?: D } = {},
): v.OptionalSchema<Schema<I, O>, D> {
  const { about = '', ...description }: Description = v.getMetadata(original);
  return option(schema, about, { ...description, ...more });
}

/** Up to what a timer can hold. */
export const seconds = annotated(
  numberWhere('seconds, from 0.001 to 2000000', (n) => n >= 0.001 && n <= 2e6),
  { argument: 'seconds' },
);

/** In bytes. As text, K, M, G and T are powers of 1024, with or without "B" or "iB". */
export const size = annotated(
  numberWhere('a size such as 512M or 2GiB', (n) => Number.isSafeInteger(n) && n >= 1),
  {
    argument: 'size',
    fromText(text) {
      const [, amount, unit] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$/i.exec(text) ?? [];
      return Math.floor(Number(amount) * 1024 ** (unit ? 'kmgt'.indexOf(unit.toLowerCase()) + 1 : 0));
    },
  },
);

/** An object that is written as JSON text, and then read as a manifest would give it back. */
export function asJson<S extends Schema>(schema: S): S {
  const fromText = (text: string) => {
    try {
      return JSON.parse(JSON.stringify(JSON.parse(text)));
    } catch {
      return text; // for the schema to refuse
    }
  };
  return annotated(schema, { argument: 'json', fromText });
}

export const jsonObject = asJson(custom<Record<string, unknown>>('a JSON object, such as {"k":4}', isObject));

export function addNames(text: string, earlier: unknown): string[] {
  return [...(Array.isArray(earlier) ? earlier : []), ...text.split(',').map((name) => name.trim())];
}

/** As text, names separated by commas, to which a repeat adds. */
export const names = annotated(list(nonEmpty, 'names separated by commas'), {
  argument: 'names',
  fromText: addNames,
});
