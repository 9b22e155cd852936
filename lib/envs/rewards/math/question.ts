// What the question adds to the reference: the unit that it wants, and what would only hand it back.

import type { Prompt } from '../../../core/policy.js';
import { countSurplus, type Rewrites, rewrite } from '../strings.js';
import { FORMULA, MAX_ANSWER_LENGTH } from './final-latex.js';
import { FUNCTIONS, normalize, splitOutside } from './latex.js';
import { findNumbers, isUnreduced, plainText, type Quantity } from './quantity.js';
import type { Answer } from './reference.js';
import { parseUnit, unitsAgree } from './units.js';

const MAX_QUESTION_LENGTH = 4000;
const MAX_FORMULAS = 16;

/** The end of the prompt's text, or of its last user message. */
export function findQuestion(prompt: Prompt | undefined): string {
  const asked = Array.isArray(prompt)
    ? prompt.findLast((message) => message?.role === 'user')?.content
    : prompt;
  return typeof asked === 'string' ? asked.slice(-MAX_QUESTION_LENGTH) : '';
}

/** "7 dozen" is 7 to "How many dozens?", and "12 million" 12 to "How many, in millions?". */
export function withoutAskedScale(reply: string, question: string): string {
  const [, scale] = /\b(?:many|in|number of) (dozen|hundred|thousand|[mb]illion)s?\b/i.exec(question) ?? [];
  return scale ? reply.replace(new RegExp(String.raw`(?<=\d[^\d\n]{0,12})\b${scale}s?\b`, 'gi'), '') : reply;
}

/** Whether an amount may be given in another unit than the reference's: not if that one is asked for. */
export function allowsUnit(question: string, given: Quantity, reference: Quantity): boolean {
  const plain = plainText(question);
  if (question === '' || findNumbers(plain).some(({ quantity }) => quantity?.digits === given.digits))
    return false;
  const leads = plain.matchAll(/\b(?:in|into|to|as|many(?: more| fewer)?|nearest|of)\b|多少|几|[(（]/gi);
  return ![...leads].some(({ 0: lead, index }) => {
    const asked = parseUnit(plain.slice(index + lead.length));
    return asked !== undefined && unitsAgree(asked, reference.unit);
  });
}

/** From its first digit to its last, without what only spaces or delimits. */
function numericPart(text: string): string {
  const squeezed = plainText(text)
    .toLowerCase()
    .replace(/\\times|\\cdot|[×·]/g, '*')
    .replace(/[\s¤]/g, '');
  return /\d(?:.*\d)?/.exec(squeezed)?.[0] ?? '';
}

/** Whether the last number of a reply is only the last of the question, which the reply has copied out. */
export function endsInQuestion(reply: string, question: string): boolean {
  const keepDigits = (text: string) => text.replace(/\D+/g, '');
  if (!keepDigits(reply).endsWith(keepDigits(question))) return false;
  const asked = numericPart(question);
  return /[^\d.,/]/.test(asked) && numericPart(reply.slice(-2 * MAX_QUESTION_LENGTH)).endsWith(asked);
}

const notation = ({ digits }: Quantity): string => digits.replace(/[^ /e]/g, '');
const CONVERSION = /\b(?:convert|express|write|decimal|fraction|mixed number|notation|percent(?:age)?)\b/i;

/** Of a number that has the right value: 56/8 for "56 ÷ 8", 6/8 for "Simplify 6/8", 1/4 for "Write 1/4 as a decimal". */
export function repeatsNumber(given: Quantity, reference: Quantity, question: string): boolean {
  if (given.digits === reference.digits) return false;
  const isScaled = given.numerator * reference.denominator !== reference.numerator * given.denominator;
  const isConverted =
    notation(given) !== notation(reference) || (given.percent !== reference.percent && isScaled);
  if (!isUnreduced(given) && !isConverted) return false;
  const plain = plainText(question).replace(/ ?(?:÷|\\div|divided by) ?/g, '/');
  const asked = findNumbers(plain).map(({ quantity }) => quantity?.digits);
  if (asked.includes(given.digits))
    return isUnreduced(given) || question.split(' ').length <= 6 || CONVERSION.test(question);
  // The two numbers of a word problem, whose quotient is whole.
  const isWhole = reference.numerator % reference.denominator === 0n;
  return isUnreduced(given) && isWhole && given.digits.split('/').every((part) => asked.includes(part));
}

const WORD = new RegExp(
  String.raw`(?<![\\\p{L}])(?!(?:${FUNCTIONS}|sqrt)\b)(?:\p{L}{3,}|[Ii][sfnt]|of|to|as|by|or)(?!\p{L})|[?\n，。？\p{sc=Han}]|[.:,](?:\s|$)`,
  'u',
);

const IN_WORDS: Rewrites = [
  [/\bsquare root of (\d+)/gi, '\\sqrt{$1}'],
  [/\bcube root of (\d+)/gi, '\\sqrt[3]{$1}'],
  [/(?<=\d) (?:raised )?to the (?:power (?:of )?(\d+)|(\d+)(?:st|nd|rd|th)(?: power)?)/g, '^{$1$2}'],
  [/(?<=\d) squared/g, '^2'],
  [/(?<=\d) cubed/g, '^3'],
  [/(?<=\d) factorial/g, '!'],
  [/\b(\d+) choose (\d+)/g, '\\binom{$1}{$2}'],
  [/(?<=\d) (?:times|multiplied by) (?=\d)/g, '*'],
  [/(?<=\d) divided by (?=\d)/g, '/'],
];

function listFormulas(written: string): string[] {
  const question = rewrite(written, IN_WORDS);
  const delimited = Array.from(question.matchAll(FORMULA), (match) => match.slice(1).join(''));
  const bare = question.replace(FORMULA, '\n').split(WORD);
  const all = [...delimited, ...bare].filter((each) => each.length <= MAX_ANSWER_LENGTH).map(normalize);
  const withSides = all.flatMap((each) => [each, ...splitOutside(each, ['=']).parts]);
  return [...new Set(withSides)].filter((each) => /.[-+*/^!(=<>≤≥]|\\/.test(each));
}

/** What a formula is written with, in any order. */
function listSymbols(latex: string): string[] {
  const plain = latex
    .replace(/\\(?:frac|div)/g, '/')
    .replace(/\\text\{[^{}]*\}|\\(?:times|cdot)|[{}* ]/g, '');
  return plain.match(/\\[a-zA-Z]+|./g) ?? [];
}

const distance = (a: string[], b: string[]): number => countSurplus(a, b) + countSurplus(b, a);
const CHOICE = /\bwhich\b.{0,60}\b(?:larg|small|great|big|le(?:ss|ast))/i;

/**
 * The formulas of the question from which an answer has not come all the way. If one of them has the reference's
 * value, the task was to rewrite it, and the answer has not done so.
 */
export function unfinishedFrom(question: string, given: Answer, reference: Answer): string[] {
  const { number } = given;
  if (number && !(reference.number && isUnreduced(number) && number.digits !== reference.number.digits))
    return [];
  if (CHOICE.test(question)) return [];
  // 2/4 does for 1/4 + 1/4, but not for "Simplify 3/6".
  const isFraction = number && number.numerator % number.denominator !== 0n;
  const isUnfinished = isFraction
    ? (asked: string) => findNumbers(plainText(asked)).length === 1 && /simpl|reduce|lowest/i.test(question)
    : unfinishedTest(given.latex, reference, question);
  return listFormulas(question).filter(isUnfinished).slice(-MAX_FORMULAS);
}

const splitTerms = (latex: string): string[] =>
  splitOutside(latex, ['+', '-']).parts.filter((term) => term !== '');

/** With like terms apart, or not in the form that "factor" or "expand" asks for. */
function isHalfDone(given: string, expected: string, question: string): boolean {
  const kinds = (latex: string) =>
    splitTerms(latex).map((term) => term.replace(/^[\d. ]+(?![\d.^!/])|[{} ]/g, ''));
  const hasLikeTerms = (latex: string) => new Set(kinds(latex)).size < kinds(latex).length;
  const hasBrackets = (latex: string) => /\([^()]+[-+][^()]+\)/.test(latex);
  return (
    (hasLikeTerms(given) && !hasLikeTerms(expected)) ||
    (/\bfactor(?:i[sz]e)?\b/i.test(question) &&
      splitTerms(given).length > 1 &&
      splitTerms(expected).length === 1) ||
    (/\bexpand\b/i.test(question) && hasBrackets(given) && !hasBrackets(expected))
  );
}

/** True of every formula if the answer is half done, else of those that it holds or looks more like. */
function unfinishedTest(answer: string, reference: Answer, question: string): (asked: string) => boolean {
  const both = [answer, reference.latex].map((latex) => splitOutside(normalize(latex), ['=']).parts);
  const [result, expectedResult] = both.map((sides) => sides[sides.length - 1]);
  const count = both.every((sides) => sides.length > 1) ? 2 : 1;
  const [given, expected] = both.map((sides) => listSymbols(sides.slice(-count).join('=')));
  const fromReference = distance(given, expected);
  if (fromReference === 0) return () => false;
  const isWhole = /^-?\d+$/.test(expectedResult) && !/^-?\d+$/.test(result);
  if (isWhole || isHalfDone(result, expectedResult, question)) return () => true;
  return (latex) => {
    const asked = listSymbols(latex);
    const fromQuestion = distance(given, asked);
    const holdsIt = countSurplus(asked, given) === 0 && countSurplus(asked, expected) > 0;
    return fromQuestion === 0 || (fromReference > 1 && (fromQuestion < fromReference || holdsIt));
  };
}
