// Finding the number that a text gives as its final answer.
import { finalBoxes } from './boxes.js';
import { AND, areRivals, isBound, NAME, OR } from './hedges.js';
import { HASHES, PHRASE } from './markers.js';
import { areEqual, mentions, plainText, type Quantity } from './quantity.js';
import { continuesNumber, isScaled, isUnit, leadsIntoNumber } from './units.js';

/** The answer of a completion: the one that it marks, else its last number. A hedge is no answer. */
export function givenNumber(text: string): Quantity | undefined {
  const boxes = finalBoxes(text);
  if (boxes.length > 0) return agreed(boxes.map((box) => soleNumber(plainText(box))));
  const plain = plainText(text);
  const marked = markedAnswer(plain);
  return marked === undefined ? lastNumber(plain) : statedNumber(marked);
}

/** The answer of a data set: a number, or a worked solution that marks one. It is never guessed. */
export function referenceNumber(text: string): Quantity | undefined {
  const boxes = finalBoxes(text);
  const plain = (boxes.length > 0 ? boxes : [text]).map(plainText);
  return agreed(plain.map((each) => soleNumber(markedAnswer(each) ?? each)));
}

function agreed([first, ...others]: (Quantity | undefined)[]): Quantity | undefined {
  return first && others.every((other) => other && areEqual(other, first)) ? first : undefined;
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

/** The sentence after the last of the strongest markers. */
function markedAnswer(plain: string): string | undefined {
  for (const marker of MARKERS) {
    const sentences = Array.from(plain.matchAll(marker), ([, rest]) => rest.split(SENTENCE_END, 1)[0]);
    const last = sentences.findLast((sentence) => /\d/.test(sentence.slice(sentence.lastIndexOf('=') + 1)));
    if (last !== undefined) return last;
  }
  return undefined;
}

/** The first number after a sentence's last equals sign: "2 + 3 = 5 apples in 2 bags" is 5. */
function statedNumber(sentence: string): Quantity | undefined {
  const all = mentions(sentence);
  const hasRivals = all.some(
    (mention, i) => i > 0 && [OR, AND].some((link) => areRivals(sentence, all[i - 1], mention, link)),
  );
  const equals = sentence.lastIndexOf('=');
  const stated = all.find(({ start }) => start > equals);
  if (!stated || hasRivals || isBound(sentence, stated)) return undefined;
  const [before, after] = [sentence.slice(0, stated.start), sentence.slice(stated.end)];
  return leadsIntoNumber(before, after) || continuesNumber(after) ? undefined : stated.quantity;
}

function lastNumber(plain: string): Quantity | undefined {
  const [last, previous] = mentions(plain).slice(-2).reverse();
  if (!last || isBound(plain, last) || (previous && areRivals(plain, previous, last, OR))) return undefined;
  return isScaled(plain.slice(last.end)) ? undefined : last.quantity;
}

const IS_NAME = new RegExp(`^${NAME}$`, 'u');

/** What a number may be said to equal: a name, or arithmetic without unknowns. */
function isLeftSide(side: string): boolean {
  if (IS_NAME.test(side)) return !/\b(?:or|not)\b/i.test(side);
  const text = side.replace(/\\(?:times|cdot|div)/g, '*');
  return /^[-+*/×÷·^%(){}\d., ]+$/.test(text) && /[\d)%] ?[-+*/×÷·^]/.test(text) && !text.includes(', ');
}

/** One number, with at most "x =" or "2 + 3 =" before it and a unit after it. 2\sqrt{3} is not 2, nor is 2x. */
export function soleNumber(plain: string): Quantity | undefined {
  const [text, ...leftSides] = plain
    .split('=')
    .map((side) => side.trim())
    .reverse();
  const [first] = mentions(text);
  if (!first || !/^\+?$/.test(text.slice(0, first.start))) return undefined;
  return leftSides.every(isLeftSide) && isUnit(text.slice(first.end)) ? first.quantity : undefined;
}
