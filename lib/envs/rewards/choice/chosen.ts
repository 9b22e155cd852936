// Finding the option that a completion commits to.
import { lastAnswerTag } from '../answer-tag.js';
import { finalBoxes } from '../math/boxes.js';
import { comparable, letterIndex } from './question.js';

const MAX_LENGTH = 1000;
const MARKER =
  /\b(?:answer|(?:correct|best|right) (?:option|choice))(?: is\b:?| would be\b| ?[:=])|####|\bI (?:choose|pick)\b/gi;

/** The index of the option. Undefined for none, and for a hedge. */
export function chosen(completion: string, texts: string[]): number | undefined {
  const boxes = finalBoxes(completion);
  if (boxes.length > 0) {
    const [first, ...others] = boxes.map((box) => opening(undecorated(box), texts));
    return others.every((other) => other === first) ? first : undefined;
  }
  const text = undecorated(lastAnswerTag(completion) ?? completion);
  const marked = Array.from(text.matchAll(MARKER), ({ 0: marker, index }) => index + marker.length)
    .slice(-4)
    .map((start) => text.slice(start, start + MAX_LENGTH).trim())
    .findLast((rest) => named(rest, texts) || /^(?:not|either)\b/i.test(rest));
  if (marked !== undefined) return opening(marked, texts);

  // Without a marker, a text that goes through the options has chosen none of them.
  const mentioned = new Set(
    Array.from(text.matchAll(/(?<![\w)])\(([A-Z])\)|^([A-Z])(?:[.):]|$)/gm), ([, a, b]) => a ?? b),
  );
  if (mentioned.size > 1) return undefined;
  if (named(text, texts)) return opening(text.slice(0, MAX_LENGTH), texts);
  const [, ending] = /\b(?:is|be) ((?:option |choice )?\(?[A-Z]\)?)\.?$/.exec(text.slice(-30)) ?? [];
  return ending ? opening(ending, texts) : undefined;
}

function undecorated(text: string): string {
  return text
    .replace(/\\(?:text[a-z]*|math[a-z]{2})\{([^{}]*)\}/g, '$1')
    .replace(/(?<!\w)['‘]([A-Z]|[Aa]nswer)['’](?!\w)/g, '$1')
    .replace(/[*$`"“”]|\\[()[\]]/g, '')
    .replace(/\\[ ,]/g, ' ')
    .trim();
}

interface Naming {
  index: number;
  rest: string;
}

// "A" and "I" also begin sentences, and a small letter is an option only if it stands alone.
const LETTER =
  /^(?:[Oo]ption |[Cc]hoice )?(?:[([]([A-Za-z])[)\]]|([AI])(?![\w'’-]| (?!(?:or|and|is|because|since|as)\b)[a-z])|([B-HJ-Z])(?![\w'’-]|\.\w)|([a-z])(?=\)|\.?$))/;

/** The option that a text begins with: by its text if that is the whole sentence, else by letter. */
function named(text: string, texts: string[]): Naming | undefined {
  const line = text.slice(0, MAX_LENGTH).split('\n', 1)[0];
  const letter = LETTER.exec(line);
  const index = letter ? letterIndex(letter.slice(1).join('')) : -1;
  const byLetter =
    letter && (texts.length === 0 || index < texts.length)
      ? { index, rest: text.slice(letter[0].length) }
      : undefined;
  if (byLetter && line.length <= 3) return byLetter;
  const clause = line.split(/\. |,? (?:because|since)\b|\}$|, ?\w+:/, 1)[0]; // the last two end a value in JSON
  for (const sentence of [line, clause, withoutAside(clause, texts)]) {
    const byText = textIndex(sentence, texts);
    if (byText >= 0) return { index: byText, rest: text.slice(sentence.length) };
  }
  return byLetter;
}

/** "Mars, the red planet" is Mars, unless the aside has an option in it. */
function withoutAside(clause: string, texts: string[]): string {
  const aside = /, (?:the|an?|which) [^,]*$/.exec(clause);
  if (!aside) return clause;
  const words = (text: string) => ` ${comparable(text).replace(/[^\p{L}\p{N}]+/gu, ' ')} `;
  const said = words(aside[0]);
  const isPlain =
    !/ (?:or|not|wrong|incorrect) /.test(said) && !texts.some((each) => said.includes(words(each)));
  return isPlain ? clause.slice(0, aside.index) : clause;
}

function textIndex(text: string, texts: string[]): number {
  const wanted = comparable(text);
  return wanted === '' ? -1 : texts.findIndex((each) => comparable(undecorated(each)) === wanted);
}

const LINK = String.raw`(?:[,;/&|] ?(?:or |and )?|\b(?:[Oo]r|and|OR) )(?:(?:maybe|perhaps|possibly|also) )?`;
const RIVAL = new RegExp(
  String.raw`${LINK}(?:[Oo]ption |[Cc]hoice )?\(?([A-Z])(?![\w'’]| (?!or\b|and\b)[a-z])`,
  'g',
);
const NEXT_LETTER = /^[).]?\s+\(?([A-Z])\)?(?:[.,]|\s+\(?[A-Z]\b|\s*$)/;

/** The option that a text begins with, unless the same sentence offers or describes another. */
function opening(text: string, texts: string[]): number | undefined {
  const naming = named(text, texts);
  if (!naming) return undefined;
  const { index, rest } = naming;
  const sentence = rest.replace(/^[.):]? */, ' ').split(/\n|\. |\b(?:because|since)\b/, 1)[0];
  if (textIndex(sentence, texts) === index) return index; // the option may itself read "Both A and B"
  if (/^ (?:is (?:not|wrong|incorrect)|isn't)\b/.test(sentence)) return undefined;
  const letters = [...sentence.matchAll(RIVAL), NEXT_LETTER.exec(rest)].flatMap((match) => match?.[1] ?? []);
  const described = sentence.split(/\bor\b/).map((part) => textIndex(part, texts));
  const rivals = [...letters.map(letterIndex), ...described];
  return rivals.some((rival) => rival >= 0 && rival !== index) ? undefined : index;
}
