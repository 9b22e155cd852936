// Numbers as people and models write them, held exactly.

import type { Span } from '../marks.js';
import { conversionFactor, parseUnit, type Unit, unitsAgree } from './units.js';

/** numerator / denominator, with a positive denominator. */
export interface Quantity {
  numerator: bigint;
  denominator: bigint;
  /** Written with a percent sign, which the value does not include: 50% is 50. */
  percent: boolean;
  /** Of a decimal, which may have been rounded: its last digit counts 10^-places. */
  places?: number;
  /** Without its sign, separators or unit: '1200.50', '2 1/2', '1.6e-19'. */
  digits: string;
  unit?: Unit;
}

export interface Mention extends Span {
  /** Undefined for a division by zero, a part of a power or a root, and a number too long to be meant. */
  quantity: Quantity | undefined;
  /** Its currency or percent sign, if any. */
  symbol: string;
}

const DECIMAL = String.raw`(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?`;
const NUMBER = new RegExp(
  // After a word, a digit or a bracket, a hyphen is a dash or a subtraction.
  String.raw`(?<minus>(?<![\w)\]}%])-|\b[Nn]egative )?(?<currency>\p{Sc})?(?:(?<whole>\d+) (?=\d+/\d))?(?<top>${DECIMAL})` +
    `(?: ?/ ?(?<bottom>-?${DECIMAL}))?(?<percent> ?(?:%|percent))?`,
  'gu',
);
const MAX_LENGTH = 400;

const SUPERSCRIPTS: Record<string, string> = { 2: '²', 3: '³' };
/** After an operator the mantissa may belong to something else, as in 1/2 × 10^3. */
const SCIENTIFIC =
  /(?<![\d.,/^_]|[/^] |\^[{(])(\d{1,40}(?:\.\d{1,40})?) ?(?:\\times|\\cdot|[×·*x]) ?10 ?\^ ?(?:\{ ?([-+]? ?\d{1,3}) ?\}|\(([-+]?\d{1,3})\)|([-+]?\d{1,3})(?!\.?\d))/g;

/** Removes what only decorates a number: LaTeX, Markdown and typographic forms. A $ that is surely money becomes ¤. */
export function plainText(text: string): string {
  // Most texts have none of what most rules look for.
  const hasMarkup = /[^\n -[\]_-}]/.test(text);
  return (hasMarkup ? withoutMarkup(text) : text.replace(MONEY, '¤').replace(/\$|\*\*/g, ''))
    .replace(/ {2,}/g, ' ')
    .replace(SCIENTIFIC, (_, mantissa, a, b, c) => `${mantissa}e${(a ?? b ?? c).replace(' ', '')}`);
}

const MONEY = /\\\$(?=\d)|(?<!\S)\$(?=[\d.,]{1,40}$)/g;

function withoutMarkup(text: string): string {
  return (
    text
      .replace(/[¼-¾⅐-⅞]/g, (fraction) => ` ${fraction}`) // keeps 1½ from becoming 11/2
      .replace(/⁻?[⁰¹²³⁴-⁹]+/g, '^{$&}')
      .replace(/(?<=\d)(?:[\u00a0\u2009\u202f]|\\,|\{,\}|,\\! ?)(?=\d{3}(?!\d))/g, ',')
      .normalize('NFKC')
      .replace(/[−–]/g, '-')
      .replaceAll('⁄', '/')
      .replace(/\\(?:text[a-z]{0,2}|math(?:rm|bf)|mbox)\{([^{}]*)\}/g, ' $1')
      // Square and cubic units, but not x^2 = 4.
      .replace(/(?<=\p{L})\^(?:([23])(?!\d)|\{([23])\})(?!\s{0,9}=)/gu, (_, a, b) => SUPERSCRIPTS[a ?? b])
      .replace(/\\[dt]?frac(?:\{ ?(-?[\d.,]+) ?\}| ?(\d))(?:\{ ?(-?[\d.,]+) ?\}|(\d))/g, fractionText)
      .replace(/ ?\^ ?\{?\\circ\}?| °/g, '°')
      .replace(MONEY, '¤')
      .replace(/(?<=\d) ?([€£¥₹])(?!\d)/g, ' $1')
      .replace(/\\?\$|(?<!\d )[€£¥₹](?!\d)|\\[()[\]!]|\*\*/g, '')
      .replace(/\\[,;: ]|~(?!\d)|\t/g, ' ')
      .replaceAll('\\%', '%')
  );
}

function fractionText(_: string, ...[top, topDigit, bottom, bottomDigit, at, text]: string[]): string {
  const afterWholeNumber = /\d/.test(text[Number(at) - 1] ?? '');
  return `${afterWholeNumber ? ' ' : ''}${top ?? topDigit}/${bottom ?? bottomDigit}`;
}

/** The numbers in plain text, in order: all, or the `last` few. */
export function findNumbers(text: string, last = Infinity): Mention[] {
  return [...text.matchAll(NUMBER)].slice(-last).map(({ 0: written, index: start, groups = {} }) => {
    const end = start + written.length;
    const isOperand =
      /(?:\^|√|sqrt) ?[{(]?$/.test(text.slice(Math.max(start - 6, 0), start)) ||
      /^ ?(?:[\^√π]|\\sqrt|\\pi)/.test(text.slice(end, end + 6));
    const quantity = isOperand || written.length > MAX_LENGTH ? undefined : toQuantity(groups);
    return { quantity, start, end, symbol: groups.percent ? '%' : (groups.currency ?? '') };
  });
}

/** With the unit that the text gives it. */
export function withUnit(text: string, mention: Mention, isAllUnit = false): Quantity | undefined {
  const { quantity, symbol, end } = mention;
  return quantity && { ...quantity, unit: parseUnit(`${symbol} ${text.slice(end, end + 80)}`, isAllUnit) };
}

function toQuantity(groups: Record<string, string | undefined>): Quantity | undefined {
  const { minus, whole, top = '', bottom, percent } = groups;
  const [a, b] = toRatio(top);
  const [c, d] = toRatio(bottom?.replace('-', '') ?? '1');
  // "22 3/1" is a sum, and no mixed number.
  if (c === 0n || (whole !== undefined && (a >= c || b * d > 1n))) return undefined;
  const sign = (minus === undefined) === (bottom?.[0] === '-') ? -1n : 1n;
  const denominator = b * c;
  const digits = `${whole ? `${whole} ` : ''}${top}${bottom ? `/${bottom}` : ''}`
    .replaceAll(',', '')
    .toLowerCase();
  const [, decimals, exponent = 0] = /^\d*\.(\d+)(?:e([-+]?\d+))?$/.exec(digits) ?? [];
  return {
    numerator: sign * (BigInt(whole ?? 0) * denominator + a * d),
    denominator,
    percent: percent !== undefined,
    places: decimals === undefined ? undefined : decimals.length - Number(exponent),
    digits,
  };
}

export function toRatio(decimal: string): [numerator: bigint, denominator: bigint] {
  if (/^\d+$/.test(decimal)) return [BigInt(decimal), 1n];
  const [digits, exponent = '0'] = decimal.replaceAll(',', '').split(/e/i);
  const [whole, places = ''] = digits.split('.');
  const power = Number(exponent) - places.length;
  const scale = 10n ** BigInt(Math.abs(power));
  return power >= 0 ? [BigInt(whole + places) * scale, 1n] : [BigInt(whole + places), scale];
}

type Ratio = Pick<Quantity, 'numerator' | 'denominator' | 'places'>;

/** In value. Where only one side has a percent sign, 50% equals both 50 and 0.5. */
export function areEqual(a: Quantity, b: Quantity): boolean {
  return areClose(a, b) || (a.percent !== b.percent && areClose(asShare(a), asShare(b)));
}

export function asShare(quantity: Quantity): Ratio {
  const { numerator, denominator, places, percent } = quantity;
  if (!percent) return quantity;
  return { numerator, denominator: denominator * 100n, places: places === undefined ? places : places + 2 };
}

const abs = (value: bigint) => (value < 0n ? -value : value);

/**
 * Equal, or the decimal with fewer places is the other number rounded or cut off, and differs from it by less than
 * both 1e-6 and 1e-4 of the value: 0.333333 is 1/3, but 0.3333334 is not, nor is 1e-12 zero.
 */
export function areClose(a: Ratio, b: Ratio): boolean {
  const [short, long] = (a.places ?? Infinity) < (b.places ?? Infinity) ? [a, b] : [b, a];
  // These three are in units of 1 / scale.
  const [rounded, whole] = [short.numerator * long.denominator, long.numerator * short.denominator];
  const gap = abs(rounded - whole);
  const scale = short.denominator * long.denominator;
  if (gap === 0n || short.places === undefined || short.places === long.places) return gap === 0n;
  if (gap * 1_000_000n >= scale || gap * 10_000n > abs(whole)) return false;
  if (gap * 10n ** 15n < abs(whole)) return true; // the last digit of a printed double
  const steps = gap * 10n ** BigInt(Math.max(short.places, 0));
  return abs(rounded) < abs(whole) ? steps < scale : 2n * steps <= scale;
}

export const isSameQuantity = (a: Quantity, b: Quantity): boolean =>
  areEqual(a, b) && unitsAgree(a.unit, b.unit);

/** The same amount in another unit: 5000 m and 5 km, 90 minutes and 1.5 hours. */
export function isConverted(a: Quantity, b: Quantity): boolean {
  const [top, bottom] = (a.unit && b.unit && conversionFactor(a.unit, b.unit)) ?? [];
  if (!top || !bottom) return false;
  return a.numerator * top * b.denominator === b.numerator * bottom * a.denominator;
}

/** The last of several numbers, if they are all the same. */
export function agreedNumber(numbers: (Quantity | undefined)[]): Quantity | undefined {
  const last = numbers.at(-1);
  return last && numbers.every((other) => other === last || (other && isSameQuantity(other, last)))
    ? last
    : undefined;
}

/** 6/8, 56/8, 5/1 and 0.5/2. */
export function isUnreduced({ digits, numerator, denominator }: Quantity): boolean {
  if (!/^[\d.]+\/-?[\d.]+$/.test(digits)) return false;
  let [a, b] = [numerator, denominator];
  while (b !== 0n) [a, b] = [b, a % b];
  return a * a > 1n || denominator === 1n || digits.includes('.');
}

export function toLatex({ numerator, denominator, percent, places, digits }: Quantity): string {
  const value =
    places === undefined ? `${numerator}/${denominator}` : `${numerator < 0n ? '-' : ''}${digits}`;
  return `${value}${percent ? '\\%' : ''}`;
}
