// Jinja's filters and tests, with transformers' `tojson`.
import { capitalize, item, replace, slice, splitLines, strip, toPairs } from './members.js';
import { add, COMPARISONS, remainder } from './operators.js';
import { dumps, escapeHtml, fixed, percentFormat, str } from './print.js';
import * as py from './values.js';
import { type Callable, type Dict, fail, Markup, SPACES, signature, typeName, wrongType } from './values.js';

/** An unknown name fails once it is called, since a template may have it on a branch for another program. */
export function builtin(kind: 'filter' | 'test', name: string): Callable {
  const table = kind === 'filter' ? FILTERS : TESTS;
  return Object.hasOwn(table, name) ? table[name] : () => fail(`there is no ${kind} named '${name}'`);
}

/** Follows a path such as 'function.name'. */
function at(value: unknown, path: unknown): unknown {
  if (typeof path !== 'string') return path == null ? value : item(value, path);
  return path.split('.').reduce((owner, key) => item(owner, /^\d+$/.test(key) ? Number(key) : key), value);
}

function sortKey(value: unknown, caseSensitive: unknown, path: unknown): unknown {
  const key = at(value, path);
  return typeof key === 'string' && !py.isTrue(caseSensitive) ? key.toLowerCase() : key;
}

function sort(items: unknown, reverse: unknown, caseSensitive: unknown, path: unknown): unknown[] {
  const paths = typeof path === 'string' ? path.split(',') : [path];
  const keys = (value: unknown) => paths.map((one) => sortKey(value, caseSensitive, one));
  return py.toList(items).sort((a, b) => (py.isTrue(reverse) ? -1 : 1) * py.compare(keys(a), keys(b)));
}

const extreme = (isLargest: boolean) =>
  signature('value case_sensitive attribute', (items, cased, path) => sort(items, isLargest, cased, path)[0]);

const selection = (wanted: boolean, hasPath: boolean): Callable =>
  function* ([items, ...args], named) {
    const path = hasPath ? args.shift() : null;
    const [name, ...rest] = args;
    for (const value of py.isTrue(items) ? py.iterate(items) : []) {
      const subject = at(value, path);
      const verdict = name === undefined ? subject : builtin('test', str(name))([subject, ...rest], named);
      if (py.isTrue(verdict) === wanted) yield value;
    }
  };

function* map([items, name, ...args]: unknown[], named: Dict): Generator<unknown> {
  for (const value of py.isTrue(items) ? py.iterate(items) : []) {
    if (name !== undefined) yield builtin('filter', str(name))([value, ...args], named);
    else {
      const found = at(value, named.get('attribute') ?? fail('map needs a filter or an attribute'));
      yield found === undefined ? (named.get('default') ?? undefined) : found;
    }
  }
}

function* unique(items: unknown, caseSensitive: unknown, path: unknown): Generator<unknown> {
  const seen = new Set();
  for (const value of py.iterate(items)) {
    const key = py.asKey(py.bare(sortKey(value, caseSensitive, path)));
    if (!seen.has(key)) yield value;
    seen.add(key);
  }
}

function indent(text: unknown, width: unknown = 4, first: unknown = false, blank: unknown = false): string {
  const margin = typeof width === 'string' ? width : ' '.repeat(py.asInt(width));
  const isIndented = (line: string, i: number) =>
    i === 0 ? py.isTrue(first) : line !== '' || py.isTrue(blank);
  return splitLines(`${py.asString(text)}\n`)
    .map((line, i) => (isIndented(line, i) ? margin + line : line))
    .join('\n');
}

/** NaN where Python's `float` would raise. */
function parseNumber(value: unknown): number {
  if (value === undefined) wrongType('a number', value);
  const given = py.bare(value);
  if (typeof given !== 'string') return typeof given === 'number' ? given : Number.NaN;
  const digits = strip(given, null, 'both').replace(/(?<=\d)_(?=\d)/g, '');
  return /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(digits) ? Number(digits) : Number.NaN;
}

const conversion = (convert: (number: number) => unknown) =>
  signature('value default', (value, fallback = convert(0)) =>
    Number.isNaN(parseNumber(value)) ? fallback : convert(parseNumber(value)),
  );

function round(value: unknown, precision: unknown = 0, method: unknown = 'common'): unknown {
  const [number, scale] = [py.asNumber(value), 10 ** py.asInt(precision)];
  if (method === 'ceil' || method === 'floor') return py.float(Math[method](number * scale) / scale);
  return py.isFloat(value) ? py.float(Number(fixed(number, py.asInt(precision)))) : number;
}

/** Markup stays markup. */
const onText = (parameters: string, body: (text: string, ...args: unknown[]) => string) =>
  signature(`value ${parameters}`, (value, ...args) =>
    value instanceof Markup ? new Markup(body(value.value, ...args)) : body(str(value), ...args),
  );

const unary = (body: (value: unknown) => unknown) => signature('value', body);
const WORD = new RegExp(`[^-${SPACES}({[<]+`, 'g');
const defaulted = signature('value default_value boolean', (value, fallback = '', onFalse = false) =>
  value === undefined || (py.isTrue(onFalse) && !py.isTrue(value)) ? fallback : value,
);

const FILTERS: Record<string, Callable> = {
  tojson: signature('x ensure_ascii indent separators sort_keys', dumps),
  default: defaulted,
  d: defaulted,

  string: onText('', (text) => text),
  trim: onText('chars', (text, chars) => strip(text, chars, 'both')),
  lower: onText('', (text) => text.toLowerCase()),
  upper: onText('', (text) => text.toUpperCase()),
  capitalize: onText('', capitalize),
  title: onText('', (text) => text.replace(WORD, capitalize)),
  replace: signature('s old new count', (text, old, substitute, count) =>
    replace(str(text), str(old), str(substitute), count ?? -1),
  ),
  indent: signature('s width first blank', indent),
  format: ([text, ...args], named) => percentFormat(str(text), named.size > 0 ? named : py.tuple(...args)),
  wordcount: unary((text) => str(text).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0),
  safe: unary((text) => new Markup(str(text))),
  escape: unary(escapeHtml),
  e: unary(escapeHtml),

  int: conversion((number) => Math.trunc(number) + 0),
  float: conversion(py.float),
  abs: unary((value) =>
    py.isFloat(value) ? py.float(Math.abs(py.asNumber(value))) : Math.abs(py.asNumber(value)),
  ),
  round: signature('value precision method', round),

  length: unary(py.len),
  count: unary(py.len),
  list: unary(py.toList),
  first: unary((items) => py.iterate(items)[Symbol.iterator]().next().value),
  last: unary((items) => (py.len(items) > 0 ? py.toList(items).at(-1) : undefined)),
  reverse: unary((items) =>
    typeof items === 'string' ? slice(items, null, null, -1) : py.toList(items).reverse().values(),
  ),
  join: signature('value d attribute', (items, separator, path) =>
    Array.from(py.iterate(items), (value) => str(at(value, path))).join(str(separator)),
  ),
  sum: signature('iterable attribute start', (items, path, start = 0) =>
    py.toList(items).reduce((total, value) => add(total, at(value, path)), start),
  ),
  min: extreme(false),
  max: extreme(true),
  sort: signature('value reverse case_sensitive attribute', sort),
  dictsort: signature('value case_sensitive by reverse', (dict, cased, by, reverse) =>
    sort(toPairs(dict), reverse, cased, by === 'value' ? 1 : 0),
  ),
  items: unary(function* (dict) {
    if (dict !== undefined) yield* toPairs(dict);
  }),
  unique: signature('value case_sensitive attribute', unique),
  map,
  select: selection(true, false),
  reject: selection(false, false),
  selectattr: selection(true, true),
  rejectattr: selection(false, true),
};

const hasType = (...types: string[]) => unary((value) => types.includes(typeName(value)));
const binary = (body: (a: unknown, b: unknown) => unknown) => signature('value other', body);
const COMPARISON_NAMES = {
  '==': ['eq', 'equalto'],
  '!=': ['ne'],
  '<': ['lt', 'lessthan'],
  '<=': ['le'],
  '>': ['gt', 'greaterthan'],
  '>=': ['ge'],
  in: [],
};

const TESTS: Record<string, Callable> = {
  defined: unary((value) => value !== undefined),
  undefined: unary((value) => value === undefined),
  none: unary((value) => value === null),
  true: unary((value) => value === true),
  false: unary((value) => value === false),
  boolean: hasType('bool'),
  integer: unary(py.isInt),
  float: unary(py.isFloat),
  number: hasType('bool', 'int', 'float'),
  string: hasType('str'),
  mapping: hasType('dict'),
  // Undefined has a length, subscripts and a call, though the last two raise.
  sequence: hasType('str', 'list', 'tuple', 'dict', typeName(undefined)),
  callable: hasType('function', typeName(undefined)),
  iterable: unary(py.isIterable),
  lower: unary((text) => /\p{Cased}/u.test(str(text)) && str(text) === str(text).toLowerCase()),
  upper: unary((text) => /\p{Cased}/u.test(str(text)) && str(text) === str(text).toUpperCase()),
  odd: unary((value) => py.equals(remainder(value, 2), 1)),
  even: unary((value) => py.equals(remainder(value, 2), 0)),
  divisibleby: binary((value, divisor) => py.equals(remainder(value, divisor), 0)),
  sameas: binary(Object.is),
  ...Object.fromEntries(
    Object.entries(COMPARISON_NAMES).flatMap(([symbol, names]) =>
      [symbol, ...names].map((name) => [name, binary(COMPARISONS[symbol])]),
    ),
  ),
};
