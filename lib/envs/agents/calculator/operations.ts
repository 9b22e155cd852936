import * as exact from './rational.js';
import { type Rational, ratio } from './rational.js';

export interface Operation {
  /** The least and the most operands. */
  arity: readonly [number, number];
  /** Tried when every operand is exact. Undefined when the result is not rational. */
  exact?(...operands: Rational[]): Rational | undefined;
  approximate?(...operands: number[]): number;
}

const taking =
  (least: number, most = least) =>
  (approximate?: Operation['approximate'], exact?: Operation['exact']): Operation => ({
    arity: [least, most],
    approximate,
    exact,
  });
const [constant, unary, binary, optional, several] = [
  taking(0),
  taking(1),
  taking(2),
  taking(1, 2),
  taking(1, Infinity),
];

function whole({ top, bottom }: Rational): bigint {
  if (bottom !== 1n || top < 0n) throw new Error('expected a whole number that is not negative');
  return top;
}

/** The product of factor(1) to factor(count). It grows quickly, so the limit on digits ends a long loop. */
function product(count: bigint, factor: (i: bigint) => Rational): Rational {
  let result = ratio(1n);
  for (let i = 1n; i <= count; i++) result = exact.multiply(result, factor(i));
  return result;
}

function choose(n: bigint, k: bigint): Rational {
  return k > n ? ratio(0n) : product(k < n - k ? k : n - k, (i) => ratio(n + 1n - i, i));
}

function round(value: Rational, places = ratio(0n)): Rational {
  if (places.bottom !== 1n) throw new Error('expected a whole number of places');
  const scale = exact.power(ratio(10n), places.top);
  return exact.divide(ratio(exact.nearest(exact.multiply(value, scale))), scale);
}

const quotient = (a: Rational, b: Rational) => exact.floor(exact.divide(a, b));
const isLess = (a: Rational, b: Rational) => a.top * b.bottom < b.top * a.bottom;
const power = binary(Math.pow, (a, b) => (b.bottom === 1n ? exact.power(a, b.top) : undefined));

const OPERATORS: Record<string, Operation> = {
  '+': binary((a, b) => a + b, exact.add),
  '-': binary((a, b) => a - b, exact.subtract),
  '*': binary((a, b) => a * b, exact.multiply),
  '/': binary((a, b) => a / b, exact.divide),
  '//': binary((a, b) => Math.floor(a / b), quotient),
  '%': binary(
    (a, b) => a - b * Math.floor(a / b),
    (a, b) => exact.subtract(a, exact.multiply(b, quotient(a, b))),
  ),
  '^': power,
  negate: unary((a) => -a, exact.negate),
};

const NAMED: Record<string, Operation> = {
  pi: constant(() => Math.PI),
  e: constant(() => Math.E),
  sqrt: unary(Math.sqrt, exact.squareRoot),
  pow: power,
  abs: unary(Math.abs, ({ top, bottom }) => ratio(exact.abs(top), bottom)),
  floor: unary(Math.floor, exact.floor),
  ceil: unary(Math.ceil, (a) => exact.negate(exact.floor(exact.negate(a)))),
  round: optional(
    (a, places = 0) => (Math.sign(a) * Math.round(Math.abs(a) * 10 ** places)) / 10 ** places,
    round,
  ),
  min: several(Math.min, (...all) => all.reduce((a, b) => (isLess(b, a) ? b : a))),
  max: several(Math.max, (...all) => all.reduce((a, b) => (isLess(a, b) ? b : a))),
  gcd: several(undefined, (...all) => ratio(all.map(whole).reduce(exact.gcd))),
  lcm: several(undefined, (...all) =>
    all.reduce((a, b) => ratio(a.top * b.top, exact.gcd(a.top, whole(b)) || 1n), ratio(1n)),
  ),
  factorial: unary(undefined, (n) => product(whole(n), ratio)),
  comb: binary(undefined, (n, k) => choose(whole(n), whole(k))),
  exp: unary(Math.exp),
  ln: unary(Math.log),
  log: optional((a, base = Math.E) => (base > 0 ? Math.log(a) / Math.log(base) : NaN)),
  log2: unary(Math.log2),
  log10: unary(Math.log10),
  sin: unary(Math.sin),
  cos: unary(Math.cos),
  tan: unary(Math.tan),
  asin: unary(Math.asin),
  acos: unary(Math.acos),
  atan: unary(Math.atan),
};

export const NAMES = Object.keys(NAMED);
export const OPERATIONS: ReadonlyMap<string, Operation> = new Map(Object.entries({ ...OPERATORS, ...NAMED }));
