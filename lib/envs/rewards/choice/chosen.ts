// Finding the option that a completion commits to.

import { areSideBySide, CORRECTION, finalMarks, isDenied, lastRun, type Span } from '../marks.js';
import { anyOf } from '../strings.js';
import { comparable, indexOfText, letterIndex, MAX_CHOICES } from './question.js';

const MARKERS = [
  /(?<!(?:wrong|incorrect) )\b(?:answer|(?:correct|best|right|final|my) (?:option|choice|statement|one))(?: (?:to|for) th\w+ question| here)?(?:(?: is\b:?| (?:would|must|should) be\b)(?: most)?(?: (?:like|probab|clear|definite)ly\b)?| ?[:=]| [-–—] )/,
  /\bconclusion ?:|####(?! [A-Z]\. .*\n+.)/,
  /(?<!\b(?:if|when|whether|might|could|should) )\b(?:I|we)(?: would| will|['’]d|['’]ll)? (?:choose|pick|select|go with|say)\b/,
  /(?:答案|答え|正解|정답|正确选项|正确的选项)(?:应该?)?[是为為は은]? ?:?|(?:^|[故应]|所以|因此)选择?:?/,
  /(?:respuesta|resposta|risposta|réponse|antwort|ответ)(?: corr[a-z]+| правильный)?(?: (?:es|est|ist|é|è)(?= )| ?:)/,
];
const MARKER = new RegExp(anyOf(MARKERS), 'gi');

const MISCONCEPTION =
  /\b(?:common (?:mistake|error|misconception)|(?:might|may) (?:think|say|assume))\b[^.,;\n]*$/i;

/** Its index is undefined for a hedge. */
interface Statement extends Span {
  index: number | undefined;
}

/** The index of the option. Undefined for none, and for a hedge. */
export function chosen(reply: string, written: string[]): number | undefined {
  const texts = written.map(undecorated);
  const marks = finalMarks(reply);
  const contents = [...new Set(marks.map(({ content }) => undecorated(content)))];
  const last = marks.at(-1);
  if (contents.length > MAX_CHOICES) return undefined;
  const inMarks = marks.some(({ kind }) => kind === 'tag')
    ? contents
    : contents.filter((each) => leadingOption(each, texts));
  // A box may hold a step of the working, and no option.
  if (!last || inMarks.length === 0) return findInProse(undecorated(reply), texts);

  const rest = undecorated(reply.slice(last.end));
  const [later] = findStatements(rest, texts);
  const between = later && rest.slice(0, later.start);
  const isValue =
    last.kind === 'box' && !/^(?:[Oo]ption |[Cc]hoice )?[([]?[A-Z](?!\w)/.test(undecorated(last.content));
  if (later && (isValue || CORRECTION.test(between))) return findInProse(rest, texts);
  if (isDenied(reply, last)) return undefined;
  const offered = inMarks.map((content) => findInProse(content, texts));
  if (later && areSideBySide(between)) offered.push(later.index);
  const [, rival] = /^[,( ]*or (.+)/i.exec(rest) ?? [];
  if (rival && leadingOption(rival, texts)) offered.push(soleLeadingOption(rival, texts));
  return agreed(offered);
}

const agreed = (indices: (number | undefined)[]) => (new Set(indices).size === 1 ? indices[0] : undefined);

/** The last phrase such as "The answer is" that names an option, after those that stand side by side with it. */
function findStatements(text: string, texts: string[]): Statement[] {
  const statements = Array.from(text.matchAll(MARKER))
    .slice(-8)
    .flatMap(({ 0: marker, index: start }) => {
      const after = text.slice(start + marker.length, start + marker.length + MAX_LENGTH);
      const rest = after.trimStart();
      const naming = leadingOption(rest, texts);
      if (!naming && !/^(?:not|either)\b/i.test(rest)) return [];
      // "I would say A is the closest distractor" and "a common mistake is to think the answer is A" are remarks.
      const isRemark =
        /say$/i.test(marker) && /^ is (?!(?:the )?(?:correct|right|best|answer))/.test(naming?.rest ?? '');
      if (isRemark || MISCONCEPTION.test(text.slice(Math.max(start - 80, 0), start))) return [];
      const end = start + marker.length + after.length - (naming?.rest ?? rest).length;
      return { index: soleLeadingOption(rest, texts), start, end };
    });
  return lastRun(text, statements);
}

const PRAISED =
  /(?<![\w)])(?<!\b(?:or|and|nor|if|whether) \(?|[,/] ?\(?)\(?([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b(?! (?:if|only|about|in)\b)/g;
const ENDING =
  /(?:\b(?:is|be|it['’]s|with|matches|to)|\b(?:[Ss]o|[Tt]hus|[Hh]ence|[Tt]herefore),?):? ((?:[Oo]ption |[Cc]hoice )?\(?[A-Z]\)?)\.?$/;
const RULES_OUT =
  /\b(?:to (?:rule out|eliminate|exclude|reject)|(?:wrong|incorrect) \w+) is:? [^.]{1,12}\.?$/;
const LABEL = /(?<![\w)])\(([A-Z])\)|^([A-Z])(?:[.):]|$)/gm;

function findInProse(text: string, texts: string[]): number | undefined {
  const statements = findStatements(text, texts);
  if (statements.length > 0) return agreed(statements.map(({ index }) => index));
  const praised = [...new Set(Array.from(text.matchAll(PRAISED), ([, letter]) => letter))];
  const first = leadingOption(text, texts) && soleLeadingOption(text.slice(0, MAX_LENGTH), texts);
  if (praised.length > 0)
    return agreed([
      ...praised.map((letter) => soleLeadingOption(letter, texts)),
      ...(first === undefined ? [] : [first]),
    ]);

  // A text that goes through the options has chosen none of them, unless it then concludes.
  const labels = (part: string) => new Set(Array.from(part.matchAll(LABEL), ([, a, b]) => a ?? b)).size;
  const lastLine = text.slice(text.lastIndexOf('\n') + 1);
  const [, ending] = ENDING.exec(text.slice(-40)) ?? [];
  const concludes = /^(?:so|thus|hence|therefore)\b/i.test(lastLine) && labels(lastLine) <= 1;
  if (labels(text) > 1 && !concludes) return undefined;
  if (leadingOption(text, texts) && !(ending && (concludes || CORRECTION.test(text)))) return first;
  if (ending) return RULES_OUT.test(lastLine.slice(-60)) ? undefined : soleLeadingOption(ending, texts);
  const standsAlone =
    /^\(?[A-Z](?:[.):]|$)/.test(lastLine) &&
    !/\b(?:not|wrong|incorrect)\b.{0,20}\s*$/.test(text.slice(-lastLine.length - 40, -lastLine.length));
  return standsAlone ? soleLeadingOption(lastLine, texts) : undefined;
}

// Reading the option that a piece of text begins with.

/** Of the text that is looked at. */
export const MAX_LENGTH = 1000;

function undecorated(text: string): string {
  return text
    .replace(/[！-～]/g, (wide) => wide.normalize('NFKC'))
    .replaceAll('。', '. ')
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

const IN_A_FORMULA = /^[A-Za-z](?: ?[=^_<>\\+]|\()/;

/** The option that a text begins with: by its text if that is the whole sentence, else by letter. */
function leadingOption(text: string, texts: string[]): Naming | undefined {
  const line = text.slice(0, MAX_LENGTH).split('\n', 1)[0];
  const letter = IN_A_FORMULA.test(line) ? null : LETTER.exec(line);
  const index = letter ? letterIndex(letter.slice(1).join('')) : -1;
  const byLetter =
    letter && (texts.length === 0 || index < texts.length)
      ? { index, rest: text.slice(letter[0].length) }
      : undefined;
  if (byLetter && line.length <= 3) return byLetter;
  const clause = line.split(/\. |,? (?:because|since)\b|\}$|, ?\w+:/, 1)[0]; // the last two end a value in JSON
  for (const sentence of [line, clause, withoutAside(clause, texts)]) {
    const byText = indexOfText(sentence, texts);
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

const LINK = String.raw`(?:[,;/&|、或和] ?(?:or |and )?|\b(?:[Oo]r|and|OR) )(?:(?:maybe|perhaps|possibly|also) )?`;
const RIVAL = new RegExp(
  String.raw`${LINK}(?:[Oo]ption |[Cc]hoice )?\(?([A-Z])(?![\w'’]| (?!or\b|and\b)[a-z])`,
  'g',
);
/** Whatever follows these, they are on offer too. */
const ALTERNATIVE =
  /\b(?:[Oo]r|[Mm]aybe|[Pp]erhaps|[Pp]ossibly|(?:could|might|may) (?:also )?be) (?:[Oo]ption |[Cc]hoice )?(?:\(([A-Za-z])\)|([B-HJ-Zb-h])(?![\w'’])|(A)(?![\w'’]| [a-z]))|\b([A-Z])\)? is also (?:correct|right|possible)/g;
const DISMISSAL =
  /\b(?:rul(?:e[sd]?|ing) out|eliminat|exclud|reject|incorrect|wrong|false|rather than|unlike|(?<!if )not\b(?! sure| certain))/i;
const NEXT_LETTER = /^[).?]?\s+\(?([A-Z])\)?(?:[.,?]|\s+\(?[A-Z]\b|\s*$)/;

/** The option that a text begins with, unless the same sentence offers or describes another. */
function soleLeadingOption(text: string, texts: string[]): number | undefined {
  const naming = leadingOption(text, texts);
  if (!naming) return undefined;
  const { index, rest } = naming;
  const sentence = rest.replace(/^[.):]? */, ' ').split(/\n|\. |\b(?:because|since)\b/, 1)[0];
  if (indexOfText(sentence, texts) === index) return index; // the option may itself read "Both A and B"
  if (/^ (?:, which )?(?:is (?:not|wrong|incorrect|unlikely)|isn't|can(?:not|'t) be)\b/.test(sentence))
    return undefined;
  // "B. A and C are wrong" and "B, which rules out A, C" offer only B.
  const offering =
    /^[.;](?! ?or\b)/i.test(rest) && DISMISSAL.test(sentence) ? '' : sentence.split(DISMISSAL, 1)[0];
  const matches = [
    ...offering.matchAll(RIVAL),
    ...offering.matchAll(ALTERNATIVE),
    offering === '' ? null : NEXT_LETTER.exec(rest),
  ];
  const letters = matches.flatMap((match) => match?.slice(1).join('') ?? []);
  const described = sentence.split(/\bor\b/).map((part) => indexOfText(part, texts));
  const rivals = [...letters.map(letterIndex), ...described];
  return rivals.some((rival) => rival >= 0 && rival !== index) ? undefined : index;
}
