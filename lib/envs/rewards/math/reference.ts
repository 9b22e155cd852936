// The answer of a data set: given alone, or marked in a worked solution. It is never guessed.

import { isMissingMarker } from '../../../text/record.js';
import { acceptedAnswers } from '../../rows.js';
import { MAX_ANSWER_LENGTH, markedLatex } from './final-latex.js';
import { referenceNumber } from './final-number.js';
import { isProse, normalize } from './latex.js';
import { type Quantity, toLatex } from './quantity.js';
import type { Unit } from './units.js';

export interface Answer {
  latex: string;
  /** If it is a plain number. */
  number?: Quantity;
  /** Of a formula, if it stood after its box. */
  unit?: Unit;
}

export interface Reference extends Answer {
  /** All of it, as the data set has it. */
  text: string;
}

const FEW_WORDS = /^\p{L}+(?:[ '-]\p{L}+){0,3}\.?$/u;
const MEANS_SOMETHING = /[\p{L}\d]|^[<>=≤≥≠]$|\\\{ ?\\\}/u;

/** A task's answer, or each of its list. Undefined if one cannot be used. */
export function readReferences(answer: unknown): Reference[] | undefined {
  const written = acceptedAnswers(answer);
  // Read as words, a missing value would make every completion wrong.
  if (written?.some(isMissingMarker)) return undefined;
  const references = written?.map((each) => readReference(each.trim()));
  return references?.every((reference) => reference !== undefined) ? references : undefined;
}

export function readReference(text: string): Reference | undefined {
  const number = referenceNumber(text);
  const marked = markedLatex(text, false);
  const latex = marked?.latex ?? text;
  const isTooLong = latex.length > MAX_ANSWER_LENGTH;
  if (number) return { text, number, latex: marked === null || isTooLong ? toLatex(number) : latex };
  if (isTooLong || !MEANS_SOMETHING.test(normalize(latex))) return undefined;
  const isUsable = marked?.within === 'box' || FEW_WORDS.test(latex) || !isProse(latex) || isStatement(latex);
  return isUsable ? { text, latex } : undefined;
}

const WORKING =
  /\b(?:we|so|thus|hence|therefore|since|because|gives?|gets?|then|let|add|subtract|multiply|divide)\b|\d ?[-+*/×] ?\$?[\d.]+ ?=|\. +\p{L}{3}/iu;

/** "increasing on $(0, 1)$" is an answer with words in it. A solution that marks no answer is not. */
function isStatement(text: string): boolean {
  const words = text.replace(/\\text\{[^{}]*\}|\\[a-zA-Z]+/g, '').match(/\p{L}{2,}/gu) ?? [];
  return /[\\=<>^]|\$.+\$(?!\d)|[([].*,.*[)\]]/.test(text) && words.length <= 12 && !WORKING.test(text);
}
