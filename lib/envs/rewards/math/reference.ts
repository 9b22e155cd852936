// The answer of a data set: given alone, or marked in a worked solution. It is never guessed.
import { MAX_ANSWER_LENGTH, markedLatex } from './final-latex.js';
import { referenceNumber } from './final-number.js';
import { isProse, normalize } from './latex.js';
import type { Quantity } from './quantity.js';

export interface Reference {
  latex: string;
  /** If it is a plain number. */
  number?: Quantity;
}

const FEW_WORDS = /^\p{L}+(?:[ '-]\p{L}+){0,3}\.?$/u;

export function readReference(answer: unknown): Reference | undefined {
  if (typeof answer !== 'string' && typeof answer !== 'bigint' && !Number.isFinite(answer)) return undefined;
  const text = String(answer).trim();
  const number = referenceNumber(text);
  const marked = markedLatex(text, false);
  const latex = marked?.latex ?? text;
  if (number)
    return { number, latex: marked === null || latex.length > MAX_ANSWER_LENGTH ? latexOf(number) : latex };
  if (latex.length > MAX_ANSWER_LENGTH || !/[\p{L}\d]/u.test(normalize(latex))) return undefined;
  return marked?.within === 'box' || FEW_WORDS.test(latex) || !isProse(latex) ? { latex } : undefined;
}

export function latexOf({ numerator, denominator, percent }: Quantity): string {
  return `${numerator}/${denominator}${percent ? '\\%' : ''}`;
}
