// Values as Python writes them: str, repr, json.dumps and the two kinds of format string.

import * as py from './values.js';
import { type Dict, fail, Markup, Tuple, typeName, wrongType } from './values.js';

const hex = (code: number, digits: number) => code.toString(16).padStart(digits, '0');

export function str(value: unknown): string {
  if (typeof value === 'string') return value;
  return value === undefined ? '' : value instanceof Markup ? value.value : repr(value);
}

function repr(value: unknown): string {
  const write = REPRS[typeName(value)];
  if (write) return write(value);
  return value === undefined ? 'Undefined' : wrongType('data to print', value);
}

const listed = (items: unknown) => py.toList(items).map(repr).join(', ');

const REPRS: Record<string, ((value: unknown) => string) | undefined> = {
  None: () => 'None',
  bool: (value) => (value ? 'True' : 'False'),
  int: String,
  float: (value) => floatRepr(py.asNumber(value)),
  str: (value) => stringRepr(py.asString(value)),
  list: (items) => `[${listed(items)}]`,
  tuple: (items) => `(${listed(items)}${py.len(items) === 1 ? ',' : ''})`,
  dict: (dict) => `{${Array.from(py.asDict(dict), (entry) => entry.map(repr).join(': ')).join(', ')}}`,
};

function floatRepr(value: number): string {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value).replace('Infinity', 'inf').toLowerCase();
  if (size >= 1e16 || (size > 0 && size < 1e-4)) return value.toExponential().replace(/(?<=e.)\d$/, '0$&');
  return Object.is(value, -0) ? '-0.0' : py.isInt(value) ? `${value}.0` : String(value);
}

const ESCAPES: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\', ' ': ' ' };

function stringRepr(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(/[\\\p{C}\p{Z}]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    const numeric =
      code < 0x100 ? `x${hex(code, 2)}` : code < 0x10000 ? `u${hex(code, 4)}` : `U${hex(code, 8)}`;
    return ESCAPES[character] ?? `\\${numeric}`;
  });
  return quote + escaped.replaceAll(quote, `\\${quote}`) + quote;
}

export function dumps(
  data: unknown,
  ensureAscii: unknown = false,
  indent: unknown = null,
  separators: unknown = null,
  sortKeys: unknown = false,
): string {
  const step =
    indent === null || typeof indent === 'string' ? indent : ' '.repeat(Math.max(py.asInt(indent), 0));
  const [comma, colon] = py.toList(separators ?? [step === null ? ', ' : ',', ': ']).map(py.asString);

  function write(value: unknown, margin: string): string {
    const type = typeName(value);
    if (type === 'float') return repr(value).replace('inf', 'Infinity').replace('nan', 'NaN');
    if (['None', 'bool', 'int'].includes(type)) return String(value);
    if (type === 'str') return JSON.stringify(py.bare(value));
    if (!['list', 'tuple', 'dict'].includes(type)) return wrongType('JSON data', value);

    const inner = margin + (step ?? '');
    const entries = value instanceof Map ? Array.from(value) : null;
    if (py.isTrue(sortKeys)) entries?.sort(([a], [b]) => py.compare(a, b));
    const writeKey = (key: unknown) => JSON.stringify(typeof key === 'string' ? key : write(key, ''));
    const items =
      entries?.map(([key, item]) => writeKey(key) + colon + write(item, inner)) ??
      py.toList(value).map((item) => write(item, inner));
    const body = items.length > 0 ? inner + items.join(comma + inner) + margin : '';
    return entries ? `{${body}}` : `[${body}]`;
  }

  const json = write(data, step === null ? '' : '\n');
  if (!py.isTrue(ensureAscii)) return json;
  return json.replace(/[\x7f-\uffff]/g, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`);
}

export function escapeHtml(value: unknown): Markup {
  if (value instanceof Markup) return value;
  const entities: Record<string, string> = { '&': 'amp', '<': 'lt', '>': 'gt', '"': '#34', "'": '#39' };
  return new Markup(str(value).replace(/[&<>"']/g, (character) => `&${entities[character]};`));
}

/** Halves go to the even digit, where `toFixed` takes them away from zero. */
export function fixed(value: number, digits: number): string {
  const half = /^(.*[02468])\.?50*$/.exec(value.toFixed(100))?.[1];
  const rounded = value.toFixed(digits);
  return half !== undefined && (half.split('.')[1] ?? '').length === digits ? half : rounded;
}

/** The specifications that both kinds of format string share: `s`, `r`, `d`, `03d`, `.2f`. */
function formatted(value: unknown, specification: string): string {
  if (specification === '' || specification === 's') return str(value);
  if (specification === 'r') return repr(value);
  const [, width, digits] =
    /^(?:(0\d+)?d|\.(\d+)f)$/.exec(specification) ?? fail(`the format '${specification}' is not supported`);
  const number = py.asNumber(value);
  if (digits) return fixed(number, Number(digits));
  const sign = number <= -1 ? '-' : '';
  return sign + String(Math.trunc(Math.abs(number))).padStart(Number(width ?? 0) - sign.length, '0');
}

/** `template % values` */
export function percentFormat(template: string, values: unknown): string {
  const rest = values instanceof Tuple ? Array.from(values) : [values];
  const text = template.replace(/%(?:\((\w+)\))?([^a-zA-Z%]*.?)/g, (_, name?: string, specification = '') => {
    if (specification === '%') return '%';
    if (name ? !py.asDict(values).has(name) : rest.length === 0) fail('too few values for a format');
    return formatted(name ? py.asDict(values).get(name) : rest.shift(), specification);
  });
  return rest.length === 0 || values instanceof Map ? text : fail('too many values for a format');
}

/** `template.format(...)` */
export function braceFormat(template: string, args: unknown[], named: Dict): string {
  let next = 0;
  return template.replace(/\{\{|\}\}|\{(\w*)(?:[:!]([^{}]*))?\}|[{}]/g, (match, name?: string, spec = '') => {
    if (name === undefined)
      return match.length === 2 ? match[0] : fail(`unsupported format ${repr(template)}`);
    const position = name === '' ? next++ : Number(name);
    if (!(position < args.length || named.has(name))) fail(`no value for ${match} in a format`);
    return formatted(named.has(name) ? named.get(name) : args[position], spec);
  });
}
