// The final answer of a completion. The kind of the reference decides how running text is read.

import { finalMarks, isDenied, type Mark } from '../marks.js';
import { finalLatex, MAX_ANSWER_LENGTH, markedLatex, type Statement } from './final-latex.js';
import { givenNumber, readNumber } from './final-number.js';
import { normalize, spelling } from './latex.js';
import { findPhrases } from './markers.js';
import { agreedNumber, plainText, toLatex } from './quantity.js';
import { endsInQuestion, withoutAskedScale } from './question.js';
import type { Answer, Reference } from './reference.js';
import { namesDiffer, parseShape, type Shape } from './shape.js';
import { parseUnit } from './units.js';

/** Of different boxes and tags side by side. */
const MAX_MARKS = 64;
const RETRACTION =
  /\b(?:wait|oops|sorry|actually|I meant?|correction|(?<!common )mistake|wrong|incorrect|no(?=,))\b/i;
/** "\boxed{12} or 13." */
const LAST_RIVAL = /^,? ?\(?or (?:maybe |perhaps |possibly )?¤?(-?\d+)\)?[.?]?$/i;
const POINTER = /^[^\d\\]{0,40}\b(?:above|below|box(?:ed)?|answer)\b[^\d\\]{0,40}$|^\.{3}$/i;

export function givenAnswer(reply: string, reference: Reference, question = ''): Answer | undefined {
  if (isWrittenOut(reply, reference)) return reference;
  const text = withoutAskedScale(reply, question);
  const marks = finalMarks(text);
  if (marks.length === 0) return unboxedAnswer(text, reference, question);

  const rest = text.slice(marks[marks.length - 1].end);
  const corrected = correctedAnswer(rest, reference);
  if (corrected) return corrected;
  if (marks.some((mark) => isDenied(text, mark))) return undefined;

  const distinct = [...new Map(marks.map((mark) => [mark.content.trim(), mark])).values()];
  if (distinct.length > MAX_MARKS) return undefined;
  // Beside another, a tag may only point to the answer, or spell it out.
  const isIdle = (content: string) =>
    POINTER.test(content.trim()) || (reference.number && !/[\d\\]/.test(content));
  const stating = distinct.filter(({ kind, content }) => kind === 'box' || !isIdle(content));
  const answers = (stating.length > 0 ? stating : distinct).map((mark) => markedAnswer(mark, reference));
  const after = plainText(rest.slice(0, 100).replace(/^(?:\\[)\]]|[ $*])*/, ''));
  const [, rival] = LAST_RIVAL.exec(after.trim()) ?? [];
  if (rival !== undefined) answers.push(readAnswer(rival, reference));
  if (!answers.every((answer) => answer !== undefined)) return undefined;

  const number = agreedNumber(answers.map((answer) => answer.number));
  if (number) return { latex: toLatex(number), number: { ...number, unit: number.unit ?? parseUnit(after) } };
  if (answers.every((answer) => answer.number) && reference.number) return undefined;
  const latex = [...new Set(answers.map((answer) => answer.latex.trim()))].join(', ');
  return latex.length <= MAX_ANSWER_LENGTH ? { latex, unit: parseUnit(after) } : undefined;
}

/** After a box: "Wait, I dropped a term. The answer is 12." A check that only supposes an answer is none. */
function correctedAnswer(rest: string, reference: Reference): Answer | undefined {
  const ending = rest.trimEnd().slice(-200);
  const phrase = findPhrases(ending).at(-1);
  if (!phrase || !RETRACTION.test(rest)) return undefined;
  const [before, after] = [ending.slice(0, phrase.start), ending.slice(phrase.end).trim()];
  const isStated =
    !/\b(?:if|whether|suppose|assume|case)\b[^.]*$/i.test(before) && !/^\p{L}{2,}\b|\. |\n/u.test(after);
  return isStated ? readAnswer(ending.slice(phrase.start), reference) : undefined;
}

/** However little of it can be read, the reference's own text is right. */
function isWrittenOut(text: string, reference: Reference): boolean {
  if (text.length > 2 * reference.text.length + 20) return false;
  const bare = (written: string) => spelling(written.replace(/\s+/g, ' ').replace(/\$|\.* ?$/g, ''));
  return [reference.text, reference.latex].some((written) => bare(text) === bare(written));
}

function markedAnswer({ kind, content }: Mark, reference: Reference): Answer | undefined {
  if (isWrittenOut(content, reference)) return reference;
  return readAnswer(kind === 'box' ? `\\boxed{${content}}` : `<answer>${content}</answer>`, reference);
}

function unboxedAnswer(text: string, reference: Reference, question: string): Answer | undefined {
  const [phrase] = findPhrases(text);
  if (phrase && isWrittenOut(text.slice(phrase.end), reference)) return reference;
  const answer = readAnswer(text, reference);
  const isEcho = answer?.number && endsInQuestion(text, question) && markedLatex(text, false) === undefined;
  return isEcho ? undefined : answer;
}

function readAnswer(text: string, reference: Reference): Answer | undefined {
  const wanted = reference.number ? 'number' : isWords(parseShape(reference.latex)) ? 'words' : 'formula';
  const stated = finalLatex(text, wanted);
  const number = givenNumber(text);
  if (!stated || (reference.number && isAboutNumber(stated, number !== undefined))) {
    if (stated && namesDiffer(leftSide(stated.latex), leftSide(reference.latex))) return undefined;
    return number && { latex: toLatex(number), number };
  }
  const { latex } = stated;
  return latex && latex.length <= MAX_ANSWER_LENGTH ? { latex: optionOrValue(latex, reference) } : undefined;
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

const leftSide = (latex: string): string => /^([^=]{1,40})=/.exec(latex)?.[1].trim() ?? '';

/** Whether the rules for numbers have the last word. They would find a 2 in \frac{x}{2}. */
function isAboutNumber({ latex, within }: Statement, hasNumber: boolean): boolean {
  if (within === 'box') return hasNumber;
  const result = latex.slice(latex.lastIndexOf('=') + 1).replace(/\\(?:end|text)\{[^{}\d]*\}|\\\\/g, '');
  if (readNumber(result)) return true;
  if (hasNumber && /^\D+$/.test(result)) return true; // "18 for $x$" only mentions x
  return within === 'text' && hasNumber && !/\\(?:frac|sqrt|pi)/.test(plainText(latex));
}
