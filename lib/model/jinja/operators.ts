// Python's binary operators, by precedence.
import { escapeHtml, percentFormat, str } from './print.js';
import * as py from './values.js';
import { fail, Markup, typeName } from './values.js';

export type Operators = Record<string, (a: unknown, b: unknown) => unknown>;

const arithmetic = (operation: (a: number, b: number) => number) => (a: unknown, b: unknown) => {
  const result = operation(py.asNumber(a), py.asNumber(b));
  return py.isFloat(a) || py.isFloat(b) ? py.float(result) : result + 0; // an int has no -0
};

const divisor = (value: number) => value || fail('division by zero');
const sum = arithmetic((a, b) => a + b);
export const product = arithmetic((a, b) => a * b);
export const remainder = arithmetic((a, b) => (a % divisor(b)) + ((a % b) * b < 0 ? b : 0));

export function add(a: unknown, b: unknown): unknown {
  if (typeof a === 'string' && typeof b === 'string') return a + b;
  const [left, right] = [typeName(a), typeName(b)];
  if (left === 'str' && right === 'str') return new Markup(escapeHtml(a).value + escapeHtml(b).value);
  if (Array.isArray(a) && left === right) return a.concat(b);
  if (typeof py.bare(a) === 'number' && typeof py.bare(b) === 'number') return sum(a, b);
  return fail(`cannot add ${left} and ${right}`);
}

function multiply(a: unknown, b: unknown): unknown {
  const [repeated, count] = typeof py.bare(a) === 'number' ? [b, a] : [a, b];
  if (typeof py.bare(repeated) === 'number') return product(a, b);
  const times = Math.max(py.asInt(count), 0);
  return Array.isArray(repeated) ? Array(times).fill(repeated).flat() : py.asString(repeated).repeat(times);
}

export const COMPARISONS: Operators = {
  '==': py.equals,
  '!=': (a, b) => !py.equals(a, b),
  '<': (a, b) => py.compare(a, b) < 0,
  '<=': (a, b) => py.compare(a, b) <= 0,
  '>': (a, b) => py.compare(a, b) > 0,
  '>=': (a, b) => py.compare(a, b) >= 0,
  in: (a, b) => py.contains(b, a),
  'not in': (a, b) => !py.contains(b, a),
};

/** From the loosest. In Jinja all group to the left, `**` too. */
export const ARITHMETIC: Operators[] = [
  { '+': add, '-': arithmetic((a, b) => a - b) },
  { '~': (a, b) => str(a) + str(b) },
  {
    '*': multiply,
    '/': (a, b) => py.float(py.asNumber(a) / divisor(py.asNumber(b))),
    '//': arithmetic((a, b) => Math.floor(a / divisor(b))),
    '%': (a, b) => (typeof a === 'string' ? percentFormat(a, b) : remainder(a, b)),
  },
  { '**': arithmetic((a, b) => a ** b) },
];
