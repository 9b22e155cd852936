// Exact fractions of bounded size. Errors here and in this folder are plain ones, worded for the policy.

/** In lowest terms, with a positive denominator. */
export interface Rational {
  top: bigint;
  bottom: bigint;
}

const MAX_DIGITS = 1000;
const LIMIT = 10n ** BigInt(MAX_DIGITS);

export const abs = (value: bigint): bigint => (value < 0n ? -value : value);

export function gcd(a: bigint, b: bigint): bigint {
  while (b !== 0n) [a, b] = [b, a % b];
  return abs(a);
}

export function ratio(top: bigint, bottom = 1n): Rational {
  if (bottom === 0n) throw new Error('division by zero');
  const common = bottom < 0n ? -gcd(top, bottom) : gcd(top, bottom);
  const reduced = { top: top / common, bottom: bottom / common };
  if (abs(reduced.top) >= LIMIT || reduced.bottom >= LIMIT) throw tooLarge();
  return reduced;
}

function tooLarge(): Error {
  return new Error(`a number would have more than ${MAX_DIGITS} digits`);
}

/** Such as 12, .5 or 1.5e-3. */
export function fromDecimal(text: string): Rational {
  const [digits, exponent = '0'] = text.split(/e/i);
  const [whole, places = ''] = digits.split('.');
  return multiply(ratio(BigInt(whole + places)), power(ratio(10n), BigInt(exponent) - BigInt(places.length)));
}

export const negate = (a: Rational): Rational => ({ top: -a.top, bottom: a.bottom });
export const add = (a: Rational, b: Rational) =>
  ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom);
export const subtract = (a: Rational, b: Rational) => add(a, negate(b));
export const multiply = (a: Rational, b: Rational) => ratio(a.top * b.top, a.bottom * b.bottom);
export const divide = (a: Rational, b: Rational) => ratio(a.top * b.bottom, a.bottom * b.top);

export function floor({ top, bottom }: Rational): Rational {
  return ratio(top / bottom - (top % bottom < 0n ? 1n : 0n));
}

/** Halves go away from zero, as taught at school. */
export function nearest({ top, bottom }: Rational): bigint {
  return (2n * top + (top < 0n ? -bottom : bottom)) / (2n * bottom);
}

export function power(base: Rational, exponent: bigint): Rational {
  if (exponent < 0n) return power(ratio(base.bottom, base.top), -exponent);
  const bits = Math.max(bitLength(base.top), bitLength(base.bottom));
  // 0, 1 and -1 stay small under any exponent.
  if (bits === 1) return exponent === 0n ? ratio(1n) : ratio(base.top ** (2n - (exponent % 2n)));
  // Refused before it is computed: 9^9^9 would take minutes.
  if ((bits - 1) * Number(exponent) > MAX_DIGITS * Math.log2(10)) throw tooLarge();
  return ratio(base.top ** exponent, base.bottom ** exponent);
}

/** Undefined unless the root is rational. */
export function squareRoot({ top, bottom }: Rational): Rational | undefined {
  if (top < 0n) return undefined;
  const [a, b] = [integerRoot(top), integerRoot(bottom)];
  return a * a === top && b * b === bottom ? ratio(a, b) : undefined;
}

/** Newton's method, from above. */
function integerRoot(value: bigint): bigint {
  let root = 1n << BigInt(Math.ceil(bitLength(value) / 2));
  while (root * root > value) root = (root + value / root) / 2n;
  return root;
}

function bitLength(value: bigint): number {
  return abs(value).toString(2).length;
}

/** Through 20 leading digits, since either part alone may be beyond the range of a double. */
export function toNumber({ top, bottom }: Rational): number {
  const shift = Math.max(0, 20 + String(bottom).length - String(abs(top)).length);
  return Number(`${(top * 10n ** BigInt(shift)) / bottom}e-${shift}`);
}

/** Undefined if it takes more than `maxPlaces` places. */
export function toDecimal({ top, bottom }: Rational, maxPlaces: number): string | undefined {
  const scaled = abs(top) * 10n ** BigInt(maxPlaces);
  if (scaled % bottom !== 0n) return undefined;
  const digits = String(scaled / bottom).padStart(maxPlaces + 1, '0');
  const places = digits.slice(-maxPlaces).replace(/0+$/, '');
  return `${top < 0n ? '-' : ''}${digits.slice(0, -maxPlaces)}${places && '.'}${places}`;
}
