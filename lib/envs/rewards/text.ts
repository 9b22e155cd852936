// Comparing short answers by their words, as the SQuAD evaluation does, but with the signs that change a meaning.
import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { defineBuiltIn } from '../built-in.js';
import type { Environment } from '../define.js';
import { afterReasoning, isCutInReasoning, type Written } from '../reasoning.js';
import { acceptedAnswers } from './accepted.js';
import { finalTags } from './marks.js';
import { compilePattern } from './pattern.js';

export interface TextMatchOptions {
  /** Grade only what the last <answer> tag holds. Default false. */
  answerTag?: boolean;
  /** Grade only the last match of this regular expression, or its first group if it has one. */
  pattern?: string;
  /** Of `pattern`: some of 'imsu'. */
  flags?: string;
}

const USABLE_ANSWER =
  'a string or a number that is not blank, a list of those, or an object with such a list as text or target';

/** Undefined without a tag, and for different ones side by side. */
export function taggedAnswer(reply: string): string | undefined {
  const tags = finalTags(reply);
  return new Set(tags.map((tag) => splitWords(tag).join(' '))).size === 1 ? tags.at(-1) : undefined;
}

export function extractor({
  answerTag = false,
  pattern,
  flags,
}: TextMatchOptions): (written: Written) => string | undefined {
  check.boolean('answerTag', answerTag);
  if (pattern === undefined) {
    if (flags !== undefined) throw invalid('flags', 'none without a pattern', flags);
    return answerTag ? (written) => taggedAnswer(afterReasoning(written)) : afterReasoning;
  }
  if (answerTag) throw new CoppiceError('INVALID_ARGUMENT', 'expected answerTag or pattern, got both');
  const once = compilePattern(pattern, flags);
  const everywhere = new RegExp(once, `${once.flags}g`);
  const findsTheReply = pattern.includes('think>');
  return (written) => {
    if (isCutInReasoning(written)) return undefined;
    const text = findsTheReply ? written.text : afterReasoning(written);
    const match = Array.from(text.matchAll(everywhere)).findLast(([whole]) => whole !== '');
    return match?.slice(1).find((group) => group !== undefined) ?? match?.[0];
  };
}

function defineTextMatch(name: string, compare: (given: string[], reference: string[]) => number) {
  const score = (given: string, reference: string): number => {
    const words = splitWords(reference);
    // Normalisation leaves nothing of "?", which an empty completion would then match.
    if (words.length === 0) return Number(given.trim().toLowerCase() === reference.trim().toLowerCase());
    return compare(splitWords(given), words);
  };
  return defineBuiltIn({
    name,
    version: 2,
    isPure: true,
    options: ['answerTag', 'pattern', 'flags'],
    create(options: TextMatchOptions): Environment<unknown> {
      const extract = extractor(options);
      return {
        reward(input) {
          const { answer } = input;
          const references = acceptedAnswers(answer);
          if (!references) throw invalid('answer', USABLE_ANSWER, answer, 'INVALID_INPUT');
          const given = extract(input);
          return given === undefined
            ? 0
            : Math.max(...references.map((reference) => score(given, reference)));
        },
      };
    },
    checkAnswer: (answer) => (acceptedAnswers(answer) ? undefined : USABLE_ANSWER),
  });
}

/** 1 when the completion has the same words as one of the task's answers, else 0. */
export const exactMatch = defineTextMatch('exact-match', (a, b) => Number(a.join(' ') === b.join(' ')));

/** The best overlap in words, from 0 to 1, between the completion and one of the task's answers. */
export const tokenF1 = defineTextMatch('token-f1', (a, b) => (isHedge(a, b) ? 0 : f1(a, b)));

/** What stays of the punctuation. */
const MEANINGFUL = [
  /(?<![\p{L}\p{N}-])-(?=\p{Sc}?\.?\d|\p{L}(?!\p{L}))/u, // -5, -x
  /(?<![\p{L}.])\.(?=\d)/u, // 3.14, .5
  /(?<=\d)(?:[-/:*]|,(?!\d{3}(?!\d)))(?=[-.]?\d)/u, // 1-2, 1/2, 3:45, 1,5
  /(?<=\de)-(?=\d)/u, // 1e-5
  /(?<=[\p{L}\p{N}])(?:\+{1,3}|#(?![\p{L}\p{N}]))/u, // C++, C#, 18+
  /(?<=(?<![\p{L}\p{N}])(?:\p{L}|ab))[-*](?![\p{L}\p{N}*])/u, // B-, A*
  /(?<=(?<!\p{L})\p{L})[-/*](?=\p{L}(?!\p{L}))/u, // x-y
  /[=^]|[<>](?= ?=? ?(?:[-.]?\d|\p{L}(?![\p{L}>])))/u,
];
const PUNCTUATION = new RegExp(
  `(?=[\\p{P}\\p{S}])(?:(${MEANINGFUL.map(({ source }) => source).join('|')})|[\\p{P}$+<>\`|~])`,
  'gu',
);
/** The A of "vitamin A" is none, since no word follows it. */
const ARTICLE = /(?<!\S)(?:an?|the)(?=\s+[\p{L}\p{N}])|(?<=\s)the$/gu;

/** In lower case, without articles or idle punctuation. */
export function splitWords(text: string): string[] {
  const plain = text
    .replace(/[²³¹⁰⁴-⁹⁻]+/g, '^$&')
    .replace(/[¼-¾⅐-⅞]/g, ' $&')
    .replace(/(?<!\S)(\*{1,3})(\w[^*\n]{0,200})\1/g, '$2') // the last star of *Malcolm X* is not that of A*
    .replace(/^\s*=>? /, '')
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[−–‐]/g, '-')
    .replaceAll('⁄', '/')
    .replaceAll('♯', '#');
  return plain.replace(PUNCTUATION, '$1').replace(ARTICLE, ' ').match(/\S+/g) ?? [];
}

const [YES, NO] = [
  ['yes', 'true'],
  ['no', 'false'],
];
const DENIALS = ['not', 'never', 'neither', 'isnt', 'wasnt'];

/** "Lyon or Paris", "not Paris" and "yes no" share a word with the answer, and would earn more than a guess. */
export function isHedge(given: string[], reference: string[]): boolean {
  const adds = (words: string[], among: string[]) =>
    words.some((word) => among.includes(word) && !reference.includes(word));
  const verdict = reference.join(' ');
  if (adds(['or'], given.slice(0, -1))) return true;
  if (YES.includes(verdict)) return adds([...NO, ...DENIALS], given);
  // "No, it is not" and "Paris, not Lyon" deny something else.
  const end = given.findLastIndex((word) => reference.includes(word));
  const isDeniedAfter = /^(?:(?:is|was) (?:not|never)|isnt|wasnt)\b/.test(
    given.slice(end + 1, end + 3).join(' '),
  );
  return (
    isDeniedAfter || adds(DENIALS, given.slice(0, end + 1)) || (NO.includes(verdict) && adds(YES, given))
  );
}

/** The harmonic mean of precision and recall. A word counts as often as both have it. */
export function f1(given: string[], reference: string[]): number {
  const unmatched = new Map<string, number>();
  for (const word of reference) unmatched.set(word, (unmatched.get(word) ?? 0) + 1);
  let shared = 0;
  for (const word of given) {
    const left = unmatched.get(word) ?? 0;
    if (left === 0) continue;
    unmatched.set(word, left - 1);
    shared++;
  }
  return (2 * shared) / (given.length + reference.length);
}
