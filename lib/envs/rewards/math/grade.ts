// Choosing between the exact comparison of plain numbers, which is quick, and that of formulas.
import { finalLatex, MAX_ANSWER_LENGTH, type Statement } from './final-latex.js';
import { givenNumber, soleNumber } from './final-number.js';
import { Formulas } from './formulas.js';
import { normalize } from './latex.js';
import { loadParser } from './parser.js';
import { areEqual, plainText } from './quantity.js';
import { latexOf, type Reference } from './reference.js';
import { namesDiffer, sameShape } from './same-shape.js';
import { type Shape, shapeOf } from './shape.js';

/** A promise only when the verdict needs the parser. */
export function isCorrect(text: string, reference: Reference): boolean | Promise<boolean> {
  const given = givenAnswer(text, reference);
  return given !== undefined && isSameAnswer(given, reference);
}

/** The final answer of a completion. The kind of the reference decides how running text is read. */
export function givenAnswer(text: string, reference: Reference): Reference | undefined {
  const wanted = reference.number ? 'number' : isWords(shapeOf(reference.latex)) ? 'words' : 'formula';
  const stated = finalLatex(text, wanted);
  const number = givenNumber(text);
  if (reference.number && (!stated || isAboutNumber(stated, number !== undefined))) {
    if (stated && namesDiffer(nameIn(stated.latex), nameIn(reference.latex))) return undefined;
    return number && { latex: latexOf(number), number };
  }
  const latex = stated?.latex ?? (number && latexOf(number));
  return latex && latex.length <= MAX_ANSWER_LENGTH ? { latex: optionOrValue(latex, reference) } : undefined;
}

export function isSameAnswer(answer: Reference, reference: Reference): boolean | Promise<boolean> {
  if (answer.number && reference.number) return areEqual(answer.number, reference.number);
  const [given, expected] = [shapeOf(answer.latex), shapeOf(reference.latex)];
  const unparsed = new Formulas();
  const verdict = sameShape(given, expected, unparsed);
  if (!unparsed.neededParser) return verdict;
  return loadParser().then((parse) => sameShape(given, expected, new Formulas(parse)));
}

function isWords(shape: Shape): boolean {
  return shape.kind === 'words' || (shape.kind === 'formula' && /^[a-z]{2,3}$/i.test(shape.latex));
}

/** A contest's "\textbf{(B)} 12" gives a letter and a value, of which the reference has one. */
function optionOrValue(latex: string, reference: Reference): string {
  const [, letter, value] = /^\\text\{ ?\(([A-E])\) ?\} ?([-\d\\].*)$/.exec(normalize(latex)) ?? [];
  if (letter === undefined || /\([A-E]\)/.test(value)) return latex;
  return /^(?:\\text\{)?\(?[A-E]\)?\}?$/.test(normalize(reference.latex)) ? letter : value;
}

const nameIn = (latex: string): string => /^\s*([a-z])\s*=/.exec(latex)?.[1] ?? '';

/** Whether the rules for numbers have the last word. They would find a 2 in \frac{x}{2}. */
function isAboutNumber({ latex, within }: Statement, hasNumber: boolean): boolean {
  if (within === 'box') return hasNumber;
  const result = latex.slice(latex.lastIndexOf('=') + 1).replace(/\\(?:end|text)\{[^{}\d]*\}|\\\\/g, '');
  if (soleNumber(plainText(result))) return true;
  if (hasNumber && /^\D+$/.test(result)) return true; // "18 for $x$" only mentions x
  return within === 'text' && hasNumber && !/\\(?:frac|sqrt|pi)/.test(plainText(latex));
}
