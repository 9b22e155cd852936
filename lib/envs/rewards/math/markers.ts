// The words that announce a final answer, and those that deny it, bound it or offer another.
import { isDenied, type Span } from '../marks.js';
import { areEqual, type Mention } from './quantity.js';

/** A Markdown heading such as "#### Step 1" or "#### 2. Add" is no marker. */
export const HASHES = String.raw`####(?!\s{0,9}\d+\. [A-Z]| ?[A-Z][a-z])`;

/** For the flags `im`. It takes in the bullet of a list, which is no minus sign. */
export const PHRASE = String.raw`(?:\banswers?(?: is\b:?| are\b:?|\*{0,2} ?[:=])|^A:)(?:[* ]{0,3}\n\s{0,9}- )?`;

export const PHRASES = new RegExp(PHRASE, 'gim');

export function findPhrases(text: string): Span[] {
  return Array.from(text.matchAll(PHRASES), ({ 0: said, index: start }) => ({
    start,
    end: start + said.length,
  }));
}

/** What may be given a value: x, x_1, f(2), \theta, "total cost". */
export const NAME = String.raw`\\?\p{L}[\p{L} ]{0,40}(?:_\{?\w{1,9}\}?)?(?:\(\w{1,9}\))?`;

const NEXT = ` ?(?:maybe |perhaps |possibly )?(?:${NAME} ?= ?)?$`;
/** The text between the numbers of "3 or 5" and of "x = 3 cm, or x = 5". */
export const OR = new RegExp(String.raw`^(?: \p{L}+)?,? \(?or\b${NEXT}`, 'iu');
/** The same for "3, 5" and "x = 3 and y = 5". */
export const AND = new RegExp(String.raw`^(?:,? and\b| ?[,;])${NEXT}`, 'iu');

/** Whether `link` joins two numbers that differ. "0.5 or 50%" says one thing twice. */
export function areRivals(text: string, a: Mention, b: Mention, link: RegExp): boolean {
  if (!link.test(text.slice(a.end, b.start))) return false;
  return !(a.quantity && b.quantity && areEqual(a.quantity, b.quantity));
}

// The > of an arrow, a tag or GSM8K's <<2+3=5>> compares nothing.
const RELATION = /(?:[<≤≥≠±]|(?<![>=-]|<\/?\w+)>|[<>!]=|\+\/-|\\(?:[lg]eq?(?:slant)?|[lg]t|neq?|pm)) ?$/i;
const DENIAL =
  /\b(?:not|at least|at most|than(?: or equal to)?|(?:is |are |^)(?:over|under|above|below|up to))\s*$/i;
const BOUND = /^,? \(?(?:or (?:more|less|fewer|greater|higher|lower)\b|at (?:least|most)\b(?! \w))/i;
const RIVAL = /^,? \(?(?:or\b(?! (?:about|approx|roughly))|to [-\d$\\])/i;

/** Whether the words around a formula deny it, make it a bound or offer another. */
export function isHedged(before: string, after: string): boolean {
  return DENIAL.test(before.slice(-30)) || BOUND.test(after) || RIVAL.test(after);
}

/** "x <= 5", "not 5", "at least 5" and "5 or more" do not say 5. A number's rivals are told by their value. */
export function isBound(text: string, { start, end }: Mention): boolean {
  const before = text.slice(Math.max(start - 30, 0), start);
  return (
    RELATION.test(before) ||
    DENIAL.test(before) ||
    BOUND.test(text.slice(end, end + 20)) ||
    isDenied(text, { start, end })
  );
}
