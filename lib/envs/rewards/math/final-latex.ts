// Finding the formula, or the words, that a text gives as its final answer.
import { finalBoxes, type Span } from '../marks.js';
import { isProse } from './latex.js';
import { AND, HASHES, isHedged, OR, PHRASES } from './markers.js';
import { plainText } from './quantity.js';
import { isName } from './shape.js';

export interface Statement {
  /** Answers that are listed together are joined by commas, so a hedge becomes a list. */
  latex: string;
  /** 'math' is between dollar signs or their like. */
  within: 'box' | 'math' | 'text';
}

/** The kind of the reference, which decides how running text is read. */
export type Wanted = 'number' | 'formula' | 'words';

/** Nothing longer is compared. */
export const MAX_ANSWER_LENGTH = 1000;

/** The answer that a text marks, else its last formula. Undefined leaves only the numbers in its prose. */
export function finalLatex(text: string, wanted: Wanted): Statement | undefined {
  const marked = markedLatex(text, wanted === 'words');
  if (marked !== undefined) return marked ?? undefined;
  const ending = text.slice(-2 * MAX_ANSWER_LENGTH);
  const formula = lastFormula(ending);
  if (formula) return formula;
  if (wanted === 'words' || !isProse(ending)) return { latex: ending, within: 'text' };
  return wanted === 'formula' ? endOfSentence(ending) : undefined;
}

/** "The vertex is at (4, 7)." ends in a formula, though nothing delimits it. */
function endOfSentence(text: string): Statement | undefined {
  const line = text.trimEnd().split('\n').at(-1) ?? '';
  const last = Array.from(line.matchAll(/\b(?:is|are|at|as|to|be|get|equals|gives)\b:? /g)).at(-1);
  if (!last) return undefined;
  const latex = line.slice(last.index + last[0].length);
  return isProse(latex) ? undefined : { latex, within: 'text' };
}

/** Null when the marked answer is a number in prose, and undefined when none is marked. */
export function markedLatex(text: string, wantsWords: boolean): Statement | null | undefined {
  const boxes = finalBoxes(text);
  if (boxes.length > 0) return { latex: boxes.join(', '), within: 'box' };
  for (const rest of afterMarkers(text)) {
    const formula = firstFormula(rest);
    if (formula) return formula;
    const latex = rest.split(END_OF_SENTENCE, 1)[0].trim();
    if (wantsWords ? latex !== '' : /[\d\\+^]|^\p{L}{1,2}$/u.test(latex)) {
      return wantsWords || !isProse(latex) ? { latex, within: 'text' } : null;
    }
  }
  return undefined;
}

const END_OF_SENTENCE = /\n|\.(?:\s|$)|,? \(?(?:because|since|which|as|where)\b/;
/** Strongest first. */
const MARKERS = [/<answer>/gi, new RegExp(HASHES, 'g'), PHRASES];

/** What follows the last few markers of each kind, latest first. */
function afterMarkers(text: string): string[] {
  return MARKERS.flatMap((marker) =>
    Array.from(text.matchAll(marker), ({ 0: written, index }) => index + written.length)
      .slice(-4)
      .reverse()
      .map((start) => text.slice(start, start + MAX_ANSWER_LENGTH).split(/<\/answer>/i, 1)[0])
      .map((rest) => rest.replace(/(?<![\w)])\*\*|\*\*(?![\w(])/g, '').trim()),
  );
}

interface Formula extends Span {
  latex: string;
}

// A dollar sign that touches a number from outside is money.
export const FORMULA = /\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<![\\\d])\$((?:\\.|[^$\\\n])+)\$(?!\d)/gs;

function formulas(text: string): Formula[] {
  return Array.from(text.matchAll(FORMULA), ({ 0: written, index: start, ...groups }) => ({
    latex: groups[1] ?? groups[2] ?? groups[3] ?? groups[4],
    start,
    end: start + written.length,
  })).filter(({ latex }) => !isProse(latex));
}

/** Whether the text between two formulas makes them one list. */
function isListing(between: string, links = [OR, AND]): boolean {
  if (between.length > 100) return false;
  const plain = plainText(between.replace(/\\q?quad|\s/g, ' '));
  return links.some((link) => link.test(plain));
}

const NAMING = /^[\p{L} ]*(?:\b(?:is|are|equals|be)\b:?|=)\s*$/u;

function firstFormula(text: string): Statement | undefined {
  const all = formulas(text);
  // "The value of $x$ is $5$" names a thing before it gives the answer.
  while (all.length > 1 && isName(all[0].latex) && NAMING.test(text.slice(all[0].end, all[1].start)))
    all.shift();
  if (all.length === 0) return undefined;
  const lead = text.slice(0, all[0].start).trimEnd();
  if (/\d/.test(lead) || END_OF_SENTENCE.test(lead)) return undefined;
  let count = 1;
  while (count < all.length && isListing(text.slice(all[count - 1].end, all[count].start))) count++;
  return statement(text, all.slice(0, count));
}

function lastFormula(text: string): Statement | undefined {
  const all = formulas(text);
  if (all.length === 0 || /\d/.test(text.slice(all[all.length - 1].end))) return undefined;
  // A comma alone often joins the steps of an argument: "since $a = 2$, $b = 3$".
  const links = [OR, /^,? and\b ?$/];
  const joined = (i: number, by?: RegExp[]) => isListing(text.slice(all[i - 1].end, all[i].start), by);
  let first = all.length - 1;
  while (first > 0 && joined(first, first === all.length - 1 ? links : undefined)) first--;
  return statement(text, all.slice(first));
}

/** A denied or hedged formula states nothing. */
function statement(text: string, listed: Formula[]): Statement {
  const isDenied = isHedged(text.slice(0, listed[0].start), text.slice(listed[listed.length - 1].end));
  return { latex: isDenied ? '' : listed.map(({ latex }) => latex).join(', '), within: 'math' };
}
