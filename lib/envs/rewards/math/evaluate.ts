// The value of a syntax tree at a point, as a complex double that also stays exact for as long as it is rational and
// of bounded size. Every operation takes bounded time, and what has no value is NaN.
import type { Tree } from './parser.js';
import { toRatio } from './quantity.js';

type Ratio = readonly [numerator: bigint, denominator: bigint];

export interface Value {
  re: number;
  im: number;
  /** With a positive denominator, not reduced. */
  exact?: Ratio;
  /** Of a sum such as 10^{13} + \sqrt2, in which the exact part would drown the rest. */
  parts?: Parts;
}

type Parts = readonly [exact: Value, rest: Value];

/** Enough for 2^{2025} and 2025!. Beyond it a value overflows, and equals nothing. */
const MAX_BITS = 65_536;
/** What is left of a sum, below this share of its terms, is rounding error. */
const NOISE = 1e-14;

const real = (re: number): Value => ({ re, im: 0 });
const UNKNOWN = real(NaN);
export const magnitude = ({ re, im }: Value): number => Math.hypot(re, im);
const bits = (value: bigint): number => value.toString(16).length * 4;

/** Of a value that is not 0. Too small for a double, it is unknown. */
const unlessUnderflow = (value: number): number => (Math.abs(value) < 1e-300 ? NaN : value);

export function ratio(top: bigint, bottom = 1n): Value {
  if (bottom === 0n) return UNKNOWN;
  if (bottom < 0n) return ratio(-top, -bottom);
  const [topBits, bottomBits] = [bits(top), bits(bottom)];
  const excess = BigInt(Math.max(Math.min(topBits, bottomBits) - 128, 0));
  const re = top === 0n ? 0 : unlessUnderflow(Number(top >> excess) / Number(bottom >> excess));
  if (Math.max(topBits, bottomBits) <= MAX_BITS) return { re, im: 0, exact: [top, bottom] };
  return real(re);
}

function toInteger({ exact }: Value): bigint | undefined {
  return exact && exact[0] % exact[1] === 0n ? exact[0] / exact[1] : undefined;
}

const denoise = (value: number, scale: number): number => (Math.abs(value) < NOISE * scale ? 0 : value);

const ZERO = ratio(0n);
const splitParts = (value: Value): Parts => value.parts ?? (value.exact ? [value, real(0)] : [ZERO, value]);

function addRounded(a: Value, b: Value): Value {
  return { re: denoise(a.re + b.re, Math.abs(a.re)), im: denoise(a.im + b.im, Math.abs(a.im)) };
}

function joinParts(exact: Value, rest: Value): Value {
  const sum = addRounded(exact, rest);
  return exact.exact && magnitude(sum) > magnitude(rest) ? { ...sum, parts: [exact, rest] } : sum;
}

export function add(a: Value, b: Value): Value {
  if (a.exact && b.exact)
    return ratio(a.exact[0] * b.exact[1] + b.exact[0] * a.exact[1], a.exact[1] * b.exact[1]);
  const [[exactA, restA], [exactB, restB]] = [splitParts(a), splitParts(b)];
  return joinParts(add(exactA, exactB), addRounded(restA, restB));
}

function multiply(a: Value, b: Value): Value {
  if (a.exact && b.exact) return ratio(a.exact[0] * b.exact[0], a.exact[1] * b.exact[1]);
  if (a.parts && b.exact) return multiply(b, a);
  if (a.exact && b.parts) return joinParts(multiply(a, b.parts[0]), multiply(a, b.parts[1]));
  const [x, y] = [magnitude(a), magnitude(b)];
  if (x > 0 && y > 0 && Number.isNaN(unlessUnderflow(x * y))) return UNKNOWN;
  return addRounded({ re: a.re * b.re, im: a.re * b.im }, { re: -a.im * b.im, im: a.im * b.re });
}

const negate = (a: Value): Value => multiply(ratio(-1n), a);

export function divide(a: Value, b: Value): Value {
  if (b.exact) return multiply(a, ratio(b.exact[1], b.exact[0]));
  const size = magnitude(b);
  return multiply(a, { re: b.re / size / size, im: -b.im / size / size });
}

const log = (a: Value): Value => ({ re: Math.log(magnitude(a)), im: Math.atan2(a.im || 0, a.re) });

function exp({ re, im }: Value): Value {
  const size = unlessUnderflow(Math.exp(re));
  return { re: size * denoise(Math.cos(im), 1), im: size * denoise(Math.sin(im), Math.abs(im)) };
}

function power(base: Value, exponent: Value): Value {
  if (base.exact?.[0] === 0n) return exponent.re > 0 ? base : UNKNOWN;
  const whole = toInteger(exponent);
  if (base.exact && whole !== undefined) {
    const [top, bottom] = base.exact;
    const times = whole < 0n ? -whole : whole;
    if (top === bottom || top === -bottom) return times % 2n === 0n ? ratio(1n) : base;
    const growth = Math.max(...[top, bottom].map((part) => part.toString(2).length - 1));
    if (growth * Number(times) <= MAX_BITS) {
      return whole < 0n ? ratio(bottom ** times, top ** times) : ratio(top ** times, bottom ** times);
    }
  }
  if (base.im === 0 && base.re < 0 && exponent.exact && exponent.exact[1] % 2n === 1n) {
    // An odd root of a negative number is the real one.
    const root = power(negate(base), real(exponent.re));
    return exponent.exact[0] % 2n === 0n ? root : negate(root);
  }
  return exp(multiply(exponent, log(base)));
}

const MAX_FACTORS = 3000n;

/** from * (from - step) * ..., `count` factors in all. */
function fallingProduct(from: bigint, count: bigint, step = 1n): Value {
  if (count < 0n || count > MAX_FACTORS || bits(from) * Number(count) > MAX_BITS) return UNKNOWN;
  // By halves, so that few multiplications are long.
  const product = (first: bigint, end: bigint): bigint => {
    const middle = (first + end) / 2n;
    return middle === first ? from - first * step : product(first, middle) * product(middle, end);
  };
  return ratio(count === 0n ? 1n : product(0n, count));
}

const LARGE = 2n ** 4096n;
/** Whether arithmetic on it is slow. */
const isLarge = ({ exact }: Value): boolean => exact?.some((part) => part > LARGE || part < -LARGE) ?? false;

export const isKnown = (value: Value): boolean =>
  value.exact !== undefined || Number.isFinite(magnitude(value));

export function areSame(a: Value, b: Value): boolean {
  if (a.exact && b.exact) return a.exact[0] * b.exact[1] === b.exact[0] * a.exact[1];
  const size = Math.max(magnitude(a), magnitude(b));
  const [[exactA, restA], [exactB, restB]] = [splitParts(a), splitParts(b)];
  const gap = Math.hypot(add(exactA, negate(exactB)).re + restA.re - restB.re, restA.im - restB.im);
  return Number.isFinite(size) && gap <= 1e-11 * Math.max(magnitude(restA), magnitude(restB));
}

export interface Point {
  variable(name: string): Value;
  /** Set when a root or a logarithm made a complex number of real ones. */
  leftTheReals?: boolean;
  /** How many results were large. */
  large?: number;
}

const MAX_LARGE = 12;
const CONSTANTS = new Map<string, Value>([
  ['Pi', real(Math.PI)],
  ['e', real(Math.E)],
  ['i', { re: 0, im: 1 }],
  ['PositiveInfinity', UNKNOWN],
  ['NegativeInfinity', UNKNOWN],
  ['Nothing', UNKNOWN],
]);

const ofReal = (f: (x: number) => number) => (x: Value) => (x.im === 0 ? real(f(x.re)) : UNKNOWN);
const sin = (x: number) => denoise(Math.sin(x), Math.min(Math.abs(x), 100));
const cos = (x: number) => denoise(Math.cos(x), Math.min(Math.abs(x), 100));
const logarithm = (x: Value, base = ratio(10n)) => divide(log(x), log(base));

function floor({ re, im, exact }: Value): Value {
  if (exact) return ratio(exact[0] / exact[1] - (exact[0] % exact[1] < 0n ? 1n : 0n));
  return im === 0 && Math.abs(re) < 1e9 ? ratio(BigInt(Math.floor(re + 1e-12))) : UNKNOWN;
}

function ofNaturals(f: (...values: bigint[]) => Value) {
  return (...values: Value[]): Value => {
    const naturals = values.map((value) => toInteger(value) ?? -1n);
    return naturals.every((value) => value >= 0n) ? f(...naturals) : UNKNOWN;
  };
}

function binomial(n: bigint, k: bigint): Value {
  if (k > n) return ratio(0n);
  const fewer = k < n - k ? k : n - k;
  return divide(fallingProduct(n, fewer), fallingProduct(fewer, fewer));
}

const multiplyAll = (...factors: Value[]) => factors.reduce(multiply);

/** Stands for a function that nothing defines, so it is not linear, even, odd or zero at 0. */
function call(name: Value, x: Value): Value {
  const shifted = add(x, add(name, ratio(211n, 149n)));
  return add(divide(add(multiplyAll(x, x, name), ratio(173n, 151n)), shifted), multiplyAll(name, name));
}

const OPERATORS: Record<string, (...operands: Value[]) => Value> = {
  Call: call,
  Add: (...terms) => terms.reduce(add),
  Subtract: (a, b) => add(a, negate(b)),
  Negate: negate,
  Multiply: multiplyAll,
  InvisibleOperator: multiplyAll,
  Divide: divide,
  Rational: divide,
  Delimiter: (x) => x,
  Power: power,
  Sqrt: (x) => power(x, ratio(1n, 2n)),
  Root: (x, degree) => power(x, divide(ratio(1n), degree)),
  Abs: (x) => (x.exact ? (x.exact[0] < 0n ? negate(x) : x) : real(magnitude(x))),
  Floor: floor,
  Ceil: (x) => negate(floor(negate(x))),
  Factorial: ofNaturals((n) => fallingProduct(n, n)),
  Factorial2: ofNaturals((n) => fallingProduct(n, (n + 1n) / 2n, 2n)),
  Binomial: ofNaturals(binomial),
  Ln: log,
  Log: logarithm,
  Lb: (x) => logarithm(x, ratio(2n)),
  Degrees: ofReal((x) => (x * Math.PI) / 180),
  Sin: ofReal(sin),
  Cos: ofReal(cos),
  Tan: ofReal((x) => sin(x) / cos(x)),
  Cot: ofReal((x) => cos(x) / sin(x)),
  Sec: ofReal((x) => 1 / cos(x)),
  Csc: ofReal((x) => 1 / sin(x)),
  Arcsin: ofReal(Math.asin),
  Arccos: ofReal(Math.acos),
  Arctan: ofReal(Math.atan),
  Sinh: ofReal(Math.sinh),
  Cosh: ofReal(Math.cosh),
  Tanh: ofReal(Math.tanh),
};

/** The digits that repeat are in brackets: 0.1(6). */
function literal(written: string): Value {
  if (/^-?\d*\.?\d+(?:e[+-]?\d{1,4})?$/.test(written)) return ratio(...toRatio(written));
  const [, whole, places, period] = /^(\d*)\.(\d*)\((\d+)\)$/.exec(written) ?? [];
  if (period === undefined) return UNKNOWN;
  const nines = BigInt('9'.repeat(period.length) + '0'.repeat(places.length));
  return ratio(BigInt(whole + places + period) - BigInt(whole + places), nines);
}

export function evaluate(tree: Tree, point: Point): Value {
  if (typeof tree === 'string') return CONSTANTS.get(tree) ?? point.variable(tree);
  if (!Array.isArray(tree)) return literal(typeof tree === 'number' ? String(tree) : String(tree.num));
  const [name, ...operands] = tree;
  const [head, argument] = operands;
  if (name === 'Apply' && Array.isArray(head) && head[0] === 'InverseFunction' && argument !== undefined) {
    return evaluate([`Arc${String(head[1]).toLowerCase()}`, argument], point);
  }
  if (!Object.hasOwn(OPERATORS, name)) return UNKNOWN;
  const operator = OPERATORS[name];
  if (operands.length < Math.max(operator.length, 1)) return UNKNOWN;
  const values = operands.map((operand) => evaluate(operand, point));
  if ((point.large ?? 0) > MAX_LARGE) return UNKNOWN;
  const result = operator(...values);
  if (isLarge(result)) point.large = (point.large ?? 0) + 1;
  if (result.im !== 0 && values.every(({ im }) => im === 0)) point.leftTheReals = true;
  return result;
}
