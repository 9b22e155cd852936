// Exact arithmetic on fractions of bounded size. Errors here are plain ones, worded for the policy.

import Fraction from 'fraction.js';
import { type Expression, parseExpression } from './expression.js';

/** A double, from the first step whose result is not rational. */
type Value = Fraction | number;

const MAX_DIGITS = 1000;
const LIMIT = 10n ** BigInt(MAX_DIGITS);
const MAX_PLACES = 20;
const SIGNIFICANT_DIGITS = 12;
const [ZERO, ONE, TEN] = [0, 1, 10].map((n) => new Fraction(n));

/** The result as the policy sees it: 0.3, 1/3 ≈ 0.333333333333 or ≈ 1.41421356237. */
export function calculate(text: string): string {
  const value = evaluateExpression(parseArithmetic(text));
  const approximately = (double: number) => `≈ ${Number(double.toPrecision(SIGNIFICANT_DIGITS))}`;
  if (typeof value === 'number') return approximately(value);
  if ((value.n * 10n ** BigInt(MAX_PLACES)) % value.d === 0n) return value.toString(MAX_PLACES);
  const double = toDouble(value);
  return double === undefined ? value.toFraction() : `${value.toFraction()} ${approximately(double)}`;
}

export const parseArithmetic = (text: string): Expression<Fraction> => parseExpression(text, parseDecimal);

export function evaluateExpression(expression: Expression<Fraction>): Value {
  if (!('name' in expression)) return expression;
  const { name } = expression;
  const operation = OPERATIONS.get(name);
  if (!operation) throw new Error(`unknown name '${name}'. The names are: ${Object.keys(NAMED).join(', ')}`);
  const [least, most] = operation.arity;
  const count = expression.operands.length;
  if (count < least || count > most) throw new Error(`${name} cannot take ${count} argument(s)`);

  const operands = expression.operands.map(evaluateExpression);
  const exact = operands.every((operand) => typeof operand !== 'number') && operation.exact?.(...operands);
  if (exact) return bounded(exact);
  if (!operation.approximate) throw new Error(`${name} needs exact whole numbers`);
  const doubles = operands.map((operand) => (typeof operand === 'number' ? operand : toDouble(operand)));
  if (!doubles.every((each) => each !== undefined))
    throw new Error('a number is too large or too small for an inexact step');
  const result = operation.approximate(...doubles);
  if (!Number.isFinite(result)) throw new Error(`the result of ${name} is not a finite real number`);
  return result;
}

/** Such as 12, .5 or 1.5e-3. */
function parseDecimal(text: string): Fraction {
  const [digits, exponent = '0'] = text.split('e');
  const [whole, places = ''] = digits.split('.');
  return multiply(new Fraction(BigInt(whole + places)), power(TEN, BigInt(exponent) - BigInt(places.length)));
}

/** Through 20 leading digits, since either part alone may be beyond a double's range. Undefined if the value is. */
function toDouble({ s, n, d }: Fraction): number | undefined {
  const shift = Math.max(0, 20 + String(d).length - String(n).length);
  const size = Number(`${(n * 10n ** BigInt(shift)) / d}e-${shift}`);
  return n === 0n || (size > 1e-307 && size < Infinity) ? Number(s) * size : undefined;
}

const tooLarge = () => new Error(`a number would have more than ${MAX_DIGITS} digits`);
const bitLength = (value: bigint) => value.toString(2).length;

function bounded(value: Fraction): Fraction {
  if (value.n >= LIMIT || value.d >= LIMIT) throw tooLarge();
  return value;
}

const multiply = (a: Fraction, b: Fraction) => bounded(a.mul(b));

function divide(a: Fraction, b: Fraction): Fraction {
  if (b.n === 0n) throw new Error('division by zero');
  return bounded(a.div(b));
}

function power(base: Fraction, exponent: bigint): Fraction {
  if (exponent < 0n) return power(divide(ONE, base), -exponent);
  // Refused before it is computed: 9^9^9 would take minutes. 0, 1 and -1 stay small under any exponent.
  const growth = Math.max(bitLength(base.n), bitLength(base.d)) - 1;
  if (growth * Number(exponent) > MAX_DIGITS * Math.log2(10)) throw tooLarge();
  return bounded(base.pow(exponent));
}

/** Undefined unless the root is rational. */
function squareRoot(value: Fraction): Fraction | undefined {
  const [top, bottom] = [value.n, value.d].map((square) => {
    // Newton's method, from above.
    let root = 1n << BigInt(Math.ceil(bitLength(square) / 2));
    while (root * root > square) root = (root + square / root) / 2n;
    return root;
  });
  return top * top === value.s * value.n && bottom * bottom === value.d
    ? new Fraction(top, bottom)
    : undefined;
}

function toNatural({ s, n, d }: Fraction): bigint {
  if (d !== 1n || s < 0n) throw new Error('expected a whole number that is not negative');
  return n;
}

/** The product of factor(1) to factor(count). It grows quickly, so the limit on digits ends a long loop. */
function product(count: bigint, factor: (i: bigint) => Fraction): Fraction {
  let result = ONE;
  for (let i = 1n; i <= count; i++) result = multiply(result, factor(i));
  return result;
}

function choose(n: bigint, k: bigint): Fraction {
  return k > n ? ZERO : product(k < n - k ? k : n - k, (i) => new Fraction(n + 1n - i, i));
}

/** Halves go away from zero, as taught at school. */
function round(value: Fraction, places = ZERO): Fraction {
  if (places.d !== 1n) throw new Error('expected a whole number of places');
  const scale = power(TEN, places.s * places.n);
  return multiply(value.abs(), scale).round().mul(value.s).div(scale);
}

interface Operation {
  /** The least and the most operands. */
  arity: readonly [number, number];
  approximate?(...operands: number[]): number;
  /** Tried when every operand is exact. Undefined when the result is not rational. */
  exact?(...operands: Fraction[]): Fraction | undefined;
}

function taking(least: number, most = least) {
  return (approximate?: Operation['approximate'], exact?: Operation['exact']): Operation => ({
    arity: [least, most],
    approximate,
    exact,
  });
}
const [constant, unary, binary] = [taking(0), taking(1), taking(2)];
const [oneOrTwo, several] = [taking(1, 2), taking(1, Infinity)];

const add = (a: Fraction, b: Fraction) => a.add(b);
const subtract = (a: Fraction, b: Fraction) => a.sub(b);
const negate = (a: Fraction) => a.neg();
const quotient = (a: Fraction, b: Fraction) => divide(a, b).floor();
const remainder = (a: Fraction, b: Fraction) => a.sub(multiply(b, quotient(a, b)));

const OPERATORS: Record<string, Operation> = {
  '+': binary((a, b) => a + b, add),
  '-': binary((a, b) => a - b, subtract),
  '*': binary((a, b) => a * b, multiply),
  '/': binary((a, b) => a / b, divide),
  '//': binary((a, b) => Math.floor(a / b), quotient),
  '%': binary((a, b) => a - b * Math.floor(a / b), remainder),
  '^': binary(Math.pow, (a, b) => (b.d === 1n ? power(a, b.s * b.n) : undefined)),
  negate: unary((a) => -a, negate),
};

const NAMED: Record<string, Operation> = {
  pi: constant(() => Math.PI),
  e: constant(() => Math.E),
  sqrt: unary(Math.sqrt, squareRoot),
  pow: OPERATORS['^'],
  abs: unary(Math.abs, (a) => a.abs()),
  floor: unary(Math.floor, (a) => a.floor()),
  ceil: unary(Math.ceil, (a) => a.ceil()),
  round: oneOrTwo(
    (a, places = 0) => (Math.sign(a) * Math.round(Math.abs(a) * 10 ** places)) / 10 ** places,
    round,
  ),
  min: several(Math.min, (...all) => all.reduce((a, b) => (b.lt(a) ? b : a))),
  max: several(Math.max, (...all) => all.reduce((a, b) => (a.lt(b) ? b : a))),
  gcd: several(undefined, (...all) => all.reduce((a, b) => a.gcd(toNatural(b)), ZERO)),
  lcm: several(undefined, (...all) => all.reduce((a, b) => bounded(a.lcm(toNatural(b))), ONE)),
  factorial: unary(undefined, (n) => product(toNatural(n), (i) => new Fraction(i))),
  comb: binary(undefined, (n, k) => choose(toNatural(n), toNatural(k))),
  exp: unary(Math.exp),
  ln: unary(Math.log),
  log: oneOrTwo((a, base = Math.E) => (base > 0 ? Math.log(a) / Math.log(base) : NaN)),
  log2: unary(Math.log2),
  log10: unary(Math.log10),
  sin: unary(Math.sin),
  cos: unary(Math.cos),
  tan: unary(Math.tan),
  asin: unary(Math.asin),
  acos: unary(Math.acos),
  atan: unary(Math.atan),
};

const OPERATIONS = new Map(Object.entries({ ...OPERATORS, ...NAMED }));
