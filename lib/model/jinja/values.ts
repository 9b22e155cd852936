// Python's values, as a template sees them. None is null, Jinja's Undefined is undefined, a list is an array, a dict
// is a Map, and what `map` or `select` gives is a generator.

export type Dict = Map<unknown, unknown>;
export type Callable = (args: unknown[], named: Dict) => unknown;

/** A float that a bare number would show as an int. */
class WholeFloat {
  constructor(readonly value: number) {}
}

/** What `safe` gives: text that escapes whatever `+` joins to it. */
export class Markup {
  constructor(readonly value: string) {}
}

export class Tuple extends Array<unknown> {}

/** What a dict's `keys`, `values` and `items` give. It has no subscripts and is no JSON. */
export class DictView extends Array<unknown> {}

/** An object with attributes alone: a namespace, or `loop`. */
export class Attributes {
  constructor(readonly attributes: { get(name: string): unknown }) {}
}

/** What `str.isspace` accepts. JavaScript's \s has U+FEFF, and lacks U+001C to U+001F and U+0085. */
export const SPACES =
  '\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000';

export function fail(message: string): never {
  throw new Error(message);
}

export const tuple = (...items: unknown[]): Tuple => Tuple.from(items);

/** From 1e21 on, JSON has an exponent, which Python reads as a float. */
export const isInt = (value: unknown): value is number =>
  Number.isInteger(value) && Math.abs(value as number) < 1e21;

export const isFloat = (value: unknown): boolean =>
  value instanceof WholeFloat || (typeof value === 'number' && !isInt(value));

export const float = (value: number): unknown => (isInt(value) ? new WholeFloat(value) : value);

/** The bare number or string, where a value stands for one. */
export function bare(value: unknown): unknown {
  if (typeof value === 'boolean') return Number(value);
  return value instanceof WholeFloat || value instanceof Markup ? value.value : value;
}

export function typeName(value: unknown): string {
  if (value == null) return value === null ? 'None' : 'an undefined value';
  if (typeof value === 'boolean') return 'bool';
  if (typeof bare(value) === 'number') return isInt(value) ? 'int' : 'float';
  if (typeof bare(value) === 'string') return 'str';
  if (Array.isArray(value))
    return value instanceof Tuple ? 'tuple' : value instanceof DictView ? 'view' : 'list';
  if (value instanceof Map) return 'dict';
  return typeof value === 'function' ? 'function' : value instanceof Attributes ? 'namespace' : 'generator';
}

export function wrongType(expected: string, value: unknown): never {
  return fail(`expected ${expected}, got ${typeName(value)}`);
}

export function asString(value: unknown): string {
  const text = bare(value);
  return typeof text === 'string' ? text : wrongType('str', value);
}

export function asNumber(value: unknown): number {
  const number = bare(value);
  return typeof number === 'number' ? number : wrongType('a number', value);
}

export const asInt = (value: unknown): number => (isFloat(value) ? wrongType('int', value) : asNumber(value));

export const asDict = (value: unknown): Dict => (value instanceof Map ? value : wrongType('dict', value));

export function asKey(value: unknown): unknown {
  if (value instanceof Markup || value instanceof WholeFloat) return value.value;
  return typeof value === 'object' && value !== null ? wrongType('a key', value) : value;
}

export function isTrue(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return Boolean(value) || Number.isNaN(value);
  if (Array.isArray(value)) return value.length > 0;
  return value instanceof Map ? value.size > 0 : Boolean(bare(value));
}

export function isIterable(value: unknown): boolean {
  return value === undefined || Symbol.iterator in Object(bare(value));
}

export function iterate(value: unknown): Iterable<unknown> {
  if (value instanceof Map) return value.keys();
  return isIterable(value) ? ((bare(value) ?? []) as Iterable<unknown>) : wrongType('an iterable', value);
}

export const toList = (value: unknown): unknown[] => Array.from(iterate(value));

/** Indexed by code point. */
export const characters = (text: string): string | string[] =>
  /[\ud800-\udbff]/.test(text) ? Array.from(text) : text;

export function len(value: unknown): number {
  if (value instanceof Map) return value.size;
  if (Array.isArray(value)) return value.length;
  if (value === undefined) return 0;
  return typeName(value) === 'str' ? characters(asString(value)).length : wrongType('a length', value);
}

export function equals(a: unknown, b: unknown): boolean {
  if (bare(a) === bare(b)) return true;
  if (Array.isArray(a) && Array.isArray(b))
    return a.constructor === b.constructor && a.length === b.length && a.every((x, i) => equals(x, b[i]));
  if (!(a instanceof Map && b instanceof Map) || a.size !== b.size) return false;
  return Array.from(a).every(([key, value]) => b.has(key) && equals(value, b.get(key)));
}

/** Negative when `a` comes first. */
export function compare(a: unknown, b: unknown): number {
  if (typeof bare(a) === 'number') return asNumber(a) - asNumber(b);
  // UTF-8 has the order of code points, which UTF-16 has not.
  if (typeof bare(a) === 'string') return Buffer.compare(Buffer.from(asString(a)), Buffer.from(asString(b)));
  if (!Array.isArray(a) || !Array.isArray(b)) return fail(`cannot order ${typeName(a)} and ${typeName(b)}`);
  const first = a.findIndex((x, i) => i < b.length && !equals(x, b[i]));
  return first < 0 ? a.length - b.length : compare(a[first], b[first]);
}

export function contains(container: unknown, item: unknown): boolean {
  if (typeof bare(container) === 'string') return asString(container).includes(asString(item));
  if (container instanceof Map) return container.has(asKey(item));
  for (const other of iterate(container)) if (equals(other, item)) return true;
  return false;
}

/** Lets a function be called with these keywords too. */
export function signature(parameters: string, body: (...args: unknown[]) => unknown): Callable {
  const names = parameters.match(/\w+/g) ?? ([] as string[]);
  return (args, named) => {
    if (args.length > names.length) fail(`expected at most ${names.length} arguments, got ${args.length}`);
    const values = named.size > 0 ? [...args] : args;
    for (const [name, value] of named) {
      const position = names.indexOf(name as string);
      if (position < args.length) fail(`unexpected argument '${name}'`);
      values[position] = value;
    }
    return body(...values);
  };
}

/** `data` holds JSON's types alone. */
export function fromJson(data: unknown): unknown {
  if (typeof data !== 'object' || data === null) return data;
  if (Array.isArray(data)) return data.map(fromJson);
  const dict: Dict = new Map();
  for (const [key, value] of Object.entries(data)) dict.set(key, fromJson(value));
  return dict;
}
