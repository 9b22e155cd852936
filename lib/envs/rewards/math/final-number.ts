// Finding the number that a text gives as its final answer.

import { finalBoxes, lastRun } from '../marks.js';
import { AND, areRivals, HASHES, isBound, NAME, OR, PHRASE } from './markers.js';
import { agreedNumber, findNumbers, plainText, type Quantity, withUnit } from './quantity.js';
import { continuesNumber, hasFactor, isScaled, isUnit, leadsIntoNumber } from './units.js';

/** The answer of a completion: the one that it marks, else its last number. A hedge is no answer. */
export function givenNumber(text: string): Quantity | undefined {
  const boxes = finalBoxes(text);
  if (boxes.length > 0) return agreedNumber(boxes.map((box) => readNumber(box)));
  const plain = plainText(text);
  const marked = markedAnswers(plain);
  return marked.length === 0 ? lastNumber(plain) : agreedNumber(marked.map(statedNumber));
}

/** The answer of a data set: a number, or a worked solution that marks one. It is never guessed. */
export function referenceNumber(text: string): Quantity | undefined {
  const boxes = finalBoxes(text);
  const plain = (boxes.length > 0 ? boxes : [text]).map(plainText);
  return agreedNumber(plain.map((each) => soleNumber(markedAnswers(each).at(-1) ?? each)));
}

/** Strongest first. Each captures the text that follows it. */
const MARKERS = [
  /<answer>([^<]*)<\/answer>/gi,
  new RegExp(String.raw`${HASHES}\s{0,9}(?=(-?\.?\d.{0,200}))`, 'g'),
  new RegExp(String.raw`${PHRASE}\s{0,9}(?=(.{0,200}))`, 'gim'),
];

/** A comma ends it too, unless a list of values goes on. */
const SENTENCE_END =
  /[.!] |[;,] (?!or\b|(?:and )?(?:\p{L} ?=|-?[\d./]+(?:$|[,;]| or\b| and\b|(?<=\.) )))| \(?(?:because|since|which|as)\b/u;

/** The sentence after the last of the strongest markers, after those that stand side by side with it. */
function markedAnswers(plain: string): string[] {
  for (const marker of MARKERS) {
    const stated = Array.from(plain.matchAll(marker), ({ 0: written, 1: rest, index: start }) => {
      const sentence = rest.split(SENTENCE_END, 1)[0];
      return { sentence, start, end: start + written.length + (written[0] === '<' ? 0 : sentence.length) };
    }).filter(({ sentence }) => /\d/.test(sentence.slice(sentence.lastIndexOf('=') + 1)));
    // A sentence that runs into the next marker, or works out a step, only leads up to it.
    const apart = stated.filter(({ sentence, end }, i) => {
      const next = stated.at(i + 1);
      return !next || (next.start >= end && !/\d ?=/.test(sentence));
    });
    if (apart.length > 0) return lastRun(plain, apart.slice(-8)).map(({ sentence }) => sentence);
  }
  return [];
}

/** The first number after a sentence's last equals sign: "2 + 3 = 5 apples in 2 bags" is 5. */
function statedNumber(sentence: string): Quantity | undefined {
  const all = findNumbers(sentence);
  const hasRivals = all.some(
    (mention, i) => i > 0 && [OR, AND].some((link) => areRivals(sentence, all[i - 1], mention, link)),
  );
  const equals = sentence.lastIndexOf('=');
  const stated = all.find(({ start }) => start > equals);
  if (!stated || hasRivals || isBound(sentence, stated)) return undefined;
  const [before, after] = [sentence.slice(0, stated.start), sentence.slice(stated.end)];
  return leadsIntoNumber(before, after) || continuesNumber(after) ? undefined : withUnit(sentence, stated);
}

function lastNumber(plain: string): Quantity | undefined {
  const [last, previous] = findNumbers(plain, 2).reverse();
  if (!last || isBound(plain, last) || (previous && areRivals(plain, previous, last, OR))) return undefined;
  const [before, after] = [plain.slice(Math.max(last.start - 20, 0), last.start), plain.slice(last.end)];
  return OPERAND.test(before) || isScaled(after) || hasFactor(after) ? undefined : withUnit(plain, last);
}

/** What makes the next number the end of a sum or a product. A hyphen without spaces may be a dash. */
const OPERAND =
  /[\d)](?: ?(?:[+*×·÷]|\\times|\\cdot|\\div) ?| (?:[-x]|plus|minus|times|(?:divided|multiplied) by) )\(?$/;

const IS_NAME = new RegExp(`^${NAME}$`, 'u');

/** What a number may be said to equal: a name, or arithmetic without unknowns. */
function isLeftSide(side: string): boolean {
  if (IS_NAME.test(side)) return !/\b(?:or|not)\b/i.test(side);
  const text = side.replace(/\\(?:times|cdot|div)/g, '*');
  return /^[-+*/×÷·^%(){}\d.,¤° ]+$/.test(text) && /[\d)%°] ?[-+*/×÷·^]/.test(text) && !text.includes(', ');
}

export const readNumber = (latex: string): Quantity | undefined => soleNumber(plainText(latex));

/** One number, with at most "x =" or "2 + 3 =" before it and a unit after it. 2\sqrt{3} is not 2, nor is 2x. */
export function soleNumber(plain: string): Quantity | undefined {
  const [text, ...leftSides] = plain
    .split('=')
    .map((side) => side.trim())
    .reverse();
  const [first] = findNumbers(text);
  if (!first || !/^\+?$/.test(text.slice(0, first.start))) return undefined;
  return leftSides.every(isLeftSide) && isUnit(text.slice(first.end))
    ? withUnit(text, first, true)
    : undefined;
}
