// Numbers as people and models write them, held exactly.

/** numerator / denominator, with a positive denominator. */
export interface Quantity {
  numerator: bigint;
  denominator: bigint;
  /** Written with a percent sign, which the value does not include: 50% is 50. */
  percent: boolean;
  /** Written with a decimal point, so it may have been rounded. */
  isDecimal: boolean;
}

export interface Mention {
  /** Undefined for a division by zero, a part of a power or a root, and a number too long to be meant. */
  quantity: Quantity | undefined;
  start: number;
  end: number;
}

const DECIMAL = String.raw`(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?`;
const NUMBER = new RegExp(
  // After a word, a digit or a bracket, a hyphen is a dash or a subtraction.
  String.raw`(?<minus>(?<![\w)\]}%])-|\b[Nn]egative )?(?:(?<whole>\d+) (?=\d+/\d))?(?<top>${DECIMAL})` +
    `(?: ?/ ?(?<bottom>-?${DECIMAL}))?(?<percent> ?(?:%|percent))?`,
  'g',
);
const MAX_LENGTH = 400;

/** Removes what only decorates a number: LaTeX, Markdown, currency signs and typographic forms. */
export function plainText(text: string): string {
  return text
    .replace(/[¼-¾⅐-⅞]/g, (fraction) => ` ${fraction}`) // keeps 1½ from becoming 11/2
    .replace(/[²³]/g, (power) => `^${power}`)
    .replace(/(?<=\d)(?:[\u00a0\u2009\u202f]|\\,|\{,\}|,\\!)(?=\d{3}(?!\d))/g, ',')
    .normalize('NFKC')
    .replace(/[−–]/g, '-')
    .replaceAll('⁄', '/')
    .replace(/\\(?:text[a-z]{0,2}|math(?:rm|bf)|mbox)\{([^{}]*)\}/g, ' $1')
    .replace(/(?<=\p{L})\^(?:[23]|\{[23]\})(?!\s{0,9}=)/gu, '') // square and cubic units, but not x^2 = 4
    .replace(/\\[dt]?frac(?:\{ ?(-?[\d.,]+) ?\}|(\d))(?:\{ ?(-?[\d.,]+) ?\}|(\d))/g, fractionText)
    .replace(/\^\{?\\circ\}?|°|\\?\p{Sc}|\\[()[\]!]|\*\*/gu, '')
    .replace(/\\[,; ]/g, ' ')
    .replaceAll('\\%', '%')
    .replace(/[ \t]+/g, ' ');
}

function fractionText(_: string, ...[top, topDigit, bottom, bottomDigit, at, text]: string[]): string {
  const afterWholeNumber = /\d/.test(text[Number(at) - 1] ?? '');
  return `${afterWholeNumber ? ' ' : ''}${top ?? topDigit}/${bottom ?? bottomDigit}`;
}

/** Every number in plain text, in order. */
export function mentions(text: string): Mention[] {
  return Array.from(text.matchAll(NUMBER), ({ 0: written, index: start, groups = {} }) => {
    const end = start + written.length;
    const isOperand =
      /(?:\^|√|sqrt) ?[{(]?$/.test(text.slice(Math.max(start - 6, 0), start)) ||
      /^ ?(?:[\^√π]|\\sqrt|\\pi)/.test(text.slice(end, end + 6));
    return {
      quantity: isOperand || written.length > MAX_LENGTH ? undefined : toQuantity(groups),
      start,
      end,
    };
  });
}

function toQuantity({
  minus,
  whole = '0',
  top,
  bottom = '1',
  percent,
}: Record<string, string>): Quantity | undefined {
  const [a, b] = toRatio(top);
  const [c, d] = toRatio(bottom.replace('-', ''));
  if (c === 0n) return undefined;
  const sign = (minus === undefined) === bottom.startsWith('-') ? -1n : 1n;
  const denominator = b * c;
  return {
    numerator: sign * (BigInt(whole) * denominator + a * d),
    denominator,
    percent: percent !== undefined,
    isDecimal: `${top}${bottom}`.includes('.'),
  };
}

export function toRatio(decimal: string): [numerator: bigint, denominator: bigint] {
  const [digits, exponent = '0'] = decimal.replaceAll(',', '').split(/e/i);
  const [whole, places = ''] = digits.split('.');
  const power = Number(exponent) - places.length;
  const scale = 10n ** BigInt(Math.abs(power));
  return power >= 0 ? [BigInt(whole + places) * scale, 1n] : [BigInt(whole + places), scale];
}

/** Where only one side has a percent sign, 50% equals both 50 and 0.5. */
export function areEqual(a: Quantity, b: Quantity): boolean {
  const asShare = (q: Quantity) => (q.percent ? { ...q, denominator: q.denominator * 100n } : q);
  return areClose(a, b) || (a.percent !== b.percent && areClose(asShare(a), asShare(b)));
}

/** For decimals, closer than 1e-6, and than 1e-4 of the value: 0.333333 is 1/3, but 1e-12 is not 0. */
function areClose(a: Quantity, b: Quantity): boolean {
  const abs = (value: bigint) => (value < 0n ? -value : value);
  const gap = abs(a.numerator * b.denominator - b.numerator * a.denominator);
  if (!a.isDecimal && !b.isDecimal) return gap === 0n;
  return (
    gap * 1_000_000n < a.denominator * b.denominator && gap * 10_000n <= abs(b.numerator) * a.denominator
  );
}
