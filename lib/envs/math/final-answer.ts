// Finding the number that a text gives as its final answer.
import { mentions, plainText, type Quantity } from './quantity.js';

/** The answer of a completion: the one that it marks, else its last number. */
export function givenAnswer(text: string): Quantity | undefined {
  const boxed = lastBox(text);
  if (boxed !== undefined) return soleNumber(plainText(boxed));
  const plain = plainText(text);
  const marked = markedAnswer(plain);
  return (marked === undefined ? mentions(plain).at(-1) : mentions(marked)[0])?.quantity;
}

/** The answer of a data set: a number, or a worked solution that marks one. It is never guessed. */
export function referenceAnswer(answer: unknown): Quantity | undefined {
  if (!['string', 'number', 'bigint'].includes(typeof answer)) return undefined;
  const text = String(answer);
  const plain = plainText(lastBox(text) ?? text);
  return soleNumber(markedAnswer(plain) ?? plain);
}

/** The content of the last \boxed{...} that is closed. */
function lastBox(text: string): string | undefined {
  const open: (number | undefined)[] = []; // for each open brace, where its content starts if it is a box
  let last: string | undefined;
  for (const { 0: token, index } of text.matchAll(/\\(?:boxed|fbox) ?\{|[{}]/g)) {
    if (token !== '}') {
      open.push(token === '{' ? undefined : index + token.length);
      continue;
    }
    const start = open.pop();
    if (start !== undefined) last = text.slice(start, index);
  }
  return last;
}

/** Strongest first. Each captures the text that follows it. */
const MARKERS = [
  /<answer>([^<]*)<\/answer>/gi,
  // A Markdown heading such as "#### Step 1" or "#### 2. Add" is no marker.
  /####\s{0,9}(?!\d+\. [A-Z])(?=(-?\.?\d.{0,200}))/g,
  /(?:\banswer(?: is\b:?| ?[:=])|^A:)\s{0,9}(?=(.{0,200}))/gim,
];

/** The sentence after the last of the strongest markers, from its last equals sign on: "2 + 3 = 5" is 5. */
function markedAnswer(plain: string): string | undefined {
  for (const marker of MARKERS) {
    const sentences = Array.from(plain.matchAll(marker), ([, rest]) => {
      const [sentence] = rest.split(/[.!;,] | \(?(?:because|since|which|as)\b/, 1);
      return sentence.slice(sentence.lastIndexOf('=') + 1);
    });
    const last = sentences.findLast((sentence) => /\d/.test(sentence));
    if (last !== undefined) return last;
  }
  return undefined;
}

/** One number, with at most "x =" before it and a unit after it. 2\sqrt{3} is not 2, and neither is 2x. */
function soleNumber(plain: string): Quantity | undefined {
  const text = plain.slice(plain.lastIndexOf('=') + 1).trim();
  const [first] = mentions(text);
  if (!first || !/^\+?$/.test(text.slice(0, first.start))) return undefined;
  const unit = text.slice(first.end);
  const isUnit = /^(?:(?: |(?=\p{L}{2}))\p{L}[\p{L} /'-]*)? ?\.?$/u.test(unit);
  return isUnit && !/\b(?:pi|hundred|thousand|[mb]illion)\b/i.test(unit) ? first.quantity : undefined;
}
