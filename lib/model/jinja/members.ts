// Attributes, subscripts and methods, as Jinja's immutable sandbox gives them.
import { braceFormat } from './print.js';
import * as py from './values.js';
import { type Callable, DictView, fail, SPACES, signature, Tuple } from './values.js';

export function strip(text: string, given: unknown, sides: 'left' | 'right' | 'both'): string {
  const [set, items] = given == null ? [SPACES, text] : [py.asString(given), py.characters(text)];
  let [start, end] = [0, items.length];
  if (sides !== 'right') while (start < end && set.includes(items[start])) start++;
  if (sides !== 'left') while (start < end && set.includes(items[end - 1])) end--;
  return typeof items === 'string' ? items.slice(start, end) : items.slice(start, end).join('');
}

const reversed = (text: string) => Array.from(text).reverse().join('');
const SPACE_RUN = new RegExp(`([${SPACES}]+)`);

function split(text: string, separator: unknown = null, limit: unknown = -1): string[] {
  const cuts = py.asInt(limit) < 0 ? Infinity : py.asInt(limit);
  if (separator === null) {
    const pieces = strip(text, null, 'left').split(SPACE_RUN); // words, and the spaces between them
    const words = pieces.slice(0, 2 * cuts).filter((_, i) => i % 2 === 0);
    return [...words, pieces.slice(2 * cuts).join('')].filter((word) => word !== '');
  }
  const between = py.asString(separator) || fail('empty separator');
  const pieces = text.split(between);
  return pieces.length > cuts ? [...pieces.slice(0, cuts), pieces.slice(cuts).join(between)] : pieces;
}

function rsplit(text: string, separator: unknown = null, limit: unknown = -1): string[] {
  const mirrored = separator === null ? null : reversed(py.asString(separator));
  return split(reversed(text), mirrored, limit).map(reversed).reverse();
}

export function splitLines(text: string, keepEnds: unknown = false): string[] {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends lines at these
  const pieces = text.split(/(\r\n|[\n\v\f\r\x1c-\x1e\x85\u2028\u2029])/);
  if (pieces.at(-1) === '') pieces.pop();
  return pieces.flatMap((line, i) =>
    i % 2 ? [] : line + (py.isTrue(keepEnds) ? (pieces[i + 1] ?? '') : ''),
  );
}

export function replace(text: string, old: unknown, substitute: unknown, count: unknown = -1): string {
  if (py.asString(old) !== '') return split(text, old, count).join(py.asString(substitute));
  const times = py.asInt(count) < 0 ? Infinity : py.asInt(count);
  return [...text, ''].map((next, i) => (i < times ? py.asString(substitute) : '') + next).join('');
}

export const capitalize = (text: string): string =>
  text.replace(/(.)(.*)/su, (_, first: string, rest: string) => first.toUpperCase() + rest.toLowerCase());

const onText = (parameters: string, body: (text: string, ...args: unknown[]) => unknown) =>
  signature(`self ${parameters}`, (self, ...args) => body(py.asString(self), ...args));

const within = (text: string, start: unknown, end: unknown) =>
  start == null && end == null ? text : py.asString(slice(text, start ?? null, end ?? null, null));

const affix = (method: 'startsWith' | 'endsWith') =>
  onText('affixes start end', (text, affixes, start, end) =>
    (affixes instanceof Tuple ? affixes : [affixes]).some((one) =>
      within(text, start, end)[method](py.asString(one)),
    ),
  );

const search = (method: 'indexOf' | 'lastIndexOf', absent: () => number) =>
  onText('part start end', (text, part, start, end) => {
    const [skipped, searched] = [within(text, 0, start ?? 0), within(text, start, end)];
    const index = searched[method](py.asString(part));
    return index < 0 ? absent() : py.characters(skipped + searched.slice(0, index)).length;
  });

const matches = (pattern: RegExp) => onText('', (text) => pattern.test(text));
const notFound = () => fail('index: not found');

const STRING: Record<string, Callable> = {
  strip: onText('chars', (text, chars) => strip(text, chars, 'both')),
  lstrip: onText('chars', (text, chars) => strip(text, chars, 'left')),
  rstrip: onText('chars', (text, chars) => strip(text, chars, 'right')),
  split: onText('sep maxsplit', split),
  rsplit: onText('sep maxsplit', rsplit),
  splitlines: onText('keepends', splitLines),
  partition: onText('sep', (text, separator) => {
    const [before, after] = split(text, py.asString(separator), 1);
    return after === undefined ? py.tuple(text, '', '') : py.tuple(before, separator, after);
  }),
  rpartition: onText('sep', (text, separator) => {
    const [before, after] = rsplit(text, py.asString(separator), 1);
    return after === undefined ? py.tuple('', '', text) : py.tuple(before, separator, after);
  }),
  replace: onText('old new count', replace),
  removeprefix: onText('prefix', (text, prefix) =>
    text.startsWith(py.asString(prefix)) ? text.slice(py.asString(prefix).length) : text,
  ),
  removesuffix: onText('suffix', (text, suffix) =>
    text.endsWith(py.asString(suffix)) ? text.slice(0, text.length - py.asString(suffix).length) : text,
  ),
  startswith: affix('startsWith'),
  endswith: affix('endsWith'),
  find: search('indexOf', () => -1),
  rfind: search('lastIndexOf', () => -1),
  index: search('indexOf', notFound),
  rindex: search('lastIndexOf', notFound),
  count: onText('part', (text, part) => split(text, py.asString(part)).length - 1),
  join: onText('items', (text, items) => py.toList(items).map(py.asString).join(text)),
  format: ([text, ...args], named) => braceFormat(py.asString(text), args, named),
  lower: onText('', (text) => text.toLowerCase()),
  upper: onText('', (text) => text.toUpperCase()),
  capitalize: onText('', capitalize),
  title: onText('', (text) => text.replace(/\p{Cased}+/gu, capitalize)),
  isdigit: matches(/^\p{Nd}+$/u),
  isalpha: matches(/^\p{L}+$/u),
  isalnum: matches(/^[\p{L}\p{N}]+$/u),
  isspace: matches(new RegExp(`^[${SPACES}]+$`)),
};

export const toPairs = (dict: unknown): Tuple[] => Array.from(py.asDict(dict), (entry) => py.tuple(...entry));

const DICT: Record<string, Callable> = {
  get: (args) =>
    py.asDict(args[0]).has(py.asKey(args[1])) ? item(args[0], args[1]) : args.length > 2 ? args[2] : null,
  items: signature('self', (self) => DictView.from(toPairs(self))),
  keys: signature('self', (self) => DictView.from(py.asDict(self).keys())),
  values: signature('self', (self) => DictView.from(py.asDict(self).values())),
  copy: signature('self', (self) => self),
};

const positions = (list: unknown, value: unknown) =>
  py.toList(list).flatMap((other, i) => (py.equals(other, value) ? i : []));

const LIST: Record<string, Callable> = {
  index: signature('self value', (self, value) => positions(self, value)[0] ?? notFound()),
  count: signature('self value', (self, value) => positions(self, value).length),
  copy: DICT.copy,
};

const METHODS: Record<string, typeof STRING> = { str: STRING, dict: DICT, list: LIST, tuple: LIST };

/** The sandbox hides these methods of a dict, and they in turn hide keys of the same name. */
const MUTATORS = new Set(['clear', 'pop', 'popitem', 'setdefault', 'update']);

function method(owner: unknown, name: string): Callable | undefined {
  const methods = METHODS[py.typeName(owner)];
  if (!methods || !Object.hasOwn(methods, name)) return undefined;
  return (args, named) => methods[name]([owner, ...args], named);
}

/** `owner.name`: an attribute, or else an item. */
export function attribute(owner: unknown, name: string): unknown {
  if (!(owner instanceof Map)) return item(owner, name);
  if (Object.hasOwn(DICT, name)) return method(owner, name);
  return MUTATORS.has(name) ? undefined : owner.get(name);
}

/** `owner[key]`: an item, or else an attribute. */
export function item(owner: unknown, key: unknown): unknown {
  if (owner === undefined) fail(`cannot read '${String(py.bare(key))}' of an undefined value`);
  const index = py.bare(key);
  if (owner instanceof Map && owner.has(index)) return owner.get(index);
  if (typeof index === 'string')
    return owner instanceof py.Attributes ? owner.attributes.get(index) : method(owner, index);
  return typeof index === 'number' && !py.isFloat(key) ? asSequence(owner)?.at(index) : undefined;
}

function asSequence(value: unknown): string | unknown[] | undefined {
  if (typeof py.bare(value) === 'string') return py.characters(py.asString(value));
  return Array.isArray(value) && !(value instanceof DictView) ? value : undefined;
}

/** `owner[start:stop:step]`, with None for what is left out. */
export function slice(owner: unknown, start: unknown, stop: unknown, step: unknown): unknown {
  const items = asSequence(owner) ?? py.wrongType('a sequence', owner);
  const stride = step === null ? 1 : py.asInt(step) || fail('a slice cannot have a step of 0');
  const [first, last] = stride > 0 ? [0, items.length] : [-1, items.length - 1];
  const clamp = (index: number) => Math.min(Math.max(index < 0 ? index + items.length : index, first), last);
  const from = start === null ? (stride > 0 ? first : last) : clamp(py.asInt(start));
  const to = stop === null ? (stride > 0 ? last : first) : clamp(py.asInt(stop));
  const part =
    stride === 1
      ? items.slice(from, to)
      : Array.from({ length: Math.ceil((to - from) / stride) }, (_, i) => items[from + i * stride]);
  return Array.isArray(owner) || typeof part === 'string' ? part : part.join('');
}
