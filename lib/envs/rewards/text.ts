// Rewards for short texts. Words are compared as the SQuAD evaluation does, but with the signs that change a meaning.

import { badOptions, invalid, messageOf } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import {
  afterReasoning,
  beginsInReasoning,
  isCutInReasoning,
  REASONING_OPEN,
  type Written,
} from '../reasoning.js';
import { acceptedAnswers, badField } from '../rows.js';
import { finalTags } from './marks.js';
import { anyOf, countSurplus } from './strings.js';

const pattern = s.custom<string>(
  'the source of a regular expression, as a string',
  (value) => typeof value === 'string' && value !== '',
);
// With g or y, a match would depend on the one before.
const flags = s.custom<string>(
  "some of the letters 'imsu', each once",
  (value) => typeof value === 'string' && /^(?!.*(.).*\1)[imsu]*$/.test(value),
);

const TEXT_MATCH = {
  /** Grade only what the last <answer> tag holds. Default false. */
  answerTag: s.optional(s.boolean),
  /** Grade only the last match of this regular expression, or its first group if it has one. */
  pattern: s.optional(pattern),
  /** Of `pattern`: some of 'imsu'. */
  flags: s.optional(flags),
};

export type TextMatchOptions = s.InputOf<typeof TEXT_MATCH>;

const FORMAT = {
  /** The source of a regular expression. It may match anywhere, unless it has ^ and $. */
  pattern,
  /** Some of 'imsu'. Default 's', so that a dot matches a line break. */
  flags: s.optional(flags, 's'),
};

export type FormatOptions = s.InputOf<typeof FORMAT>;

/** Options are JSON data, so a regular expression comes as its source and flags. */
function compilePattern(source: string, letters?: string): RegExp {
  s.parse('pattern', pattern, source);
  try {
    return new RegExp(source, letters);
  } catch (error) {
    throw invalid('pattern', `a regular expression (${messageOf(error)})`, source);
  }
}

const USABLE_ANSWER =
  'a string or a number that is not blank, a list of those, or an object with such a list as text or target';

/** Undefined without a tag, and for different ones side by side. */
export function taggedAnswer(reply: string): string | undefined {
  const tags = finalTags(reply);
  return new Set(tags.map((tag) => splitWords(tag).join(' '))).size === 1 ? tags.at(-1) : undefined;
}

/** Gives what finds the part of a completion to grade. */
export function extractor(options: TextMatchOptions): (written: Written) => string | undefined {
  const { answerTag, pattern, flags } = options;
  if (pattern === undefined)
    return answerTag ? (written) => taggedAnswer(afterReasoning(written)) : afterReasoning;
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

function textMatch(
  name: string,
  compare: (given: string[], reference: string[]) => number,
): Factory<TextMatchOptions> {
  function score(given: string, reference: string): number {
    const words = splitWords(reference);
    // Normalisation leaves nothing of "?", which an empty completion would then match.
    if (words.length === 0) return Number(given.trim().toLowerCase() === reference.trim().toLowerCase());
    return compare(splitWords(given), words);
  }
  return defineBuiltIn({
    name,
    version: 2,
    options: TEXT_MATCH,
    isPure: true,
    create(options) {
      const { answerTag, pattern, flags } = options;
      if (pattern !== undefined && answerTag) throw badOptions('expected answerTag or pattern, got both');
      if (pattern === undefined && flags !== undefined)
        throw invalid('flags', 'none without a pattern', flags);
      const extract = extractor(options);
      return {
        reward(input) {
          const references = acceptedAnswers(input.answer);
          if (!references) throw badField('answer', USABLE_ANSWER, input.answer);
          const given = extract(input);
          return given === undefined ? 0 : Math.max(...references.map((each) => score(given, each)));
        },
      };
    },
    checkAnswer: checkTextAnswer,
  });
}

export function checkTextAnswer(answer: unknown): string | undefined {
  return acceptedAnswers(answer) ? undefined : USABLE_ANSWER;
}

/** 1 when the completion has the same words as one of the task's answers, else 0. */
export const exactMatch: Factory<TextMatchOptions> = textMatch('exact-match', (a, b) =>
  Number(a.join(' ') === b.join(' ')),
);
/** The best overlap in words, from 0 to 1, between the completion and one of the task's answers. */
export const tokenF1: Factory<TextMatchOptions> = textMatch('token-f1', (a, b) =>
  isHedge(a, b) ? 0 : f1(a, b),
);

/** 1 when the completion matches a regular expression, else 0. */
export const format: Factory<FormatOptions> = defineBuiltIn({
  name: 'format',
  version: 2,
  options: FORMAT,
  isPure: true,
  create({ pattern, flags }) {
    const expression = compilePattern(pattern, flags);
    return {
      reward(input) {
        if (isCutInReasoning(input)) return 0;
        // A pattern may ask for the tag that the template has written for the policy.
        const openings = beginsInReasoning(input) ? ['', REASONING_OPEN, `${REASONING_OPEN}\n`] : [''];
        return Number(openings.some((opening) => expression.test(opening + input.text)));
      },
    };
  },
});

/** Compiled at its first use, which takes milliseconds. Its group holds what stays. */
let punctuation: RegExp | undefined;

function compilePunctuation(): RegExp {
  const meaningful = [
    /(?<![\p{L}\p{N}-])-(?=\p{Sc}?\.?\d|\p{L}(?!\p{L}))/u, // -5, -x
    /(?<![\p{L}.])\.(?=\d)/u, // 3.14, .5
    /(?<=\d)(?:[-/:*]|,(?!\d{3}(?!\d)))(?=[-.]?\d)/u, // 1-2, 1/2, 3:45, 1,5
    /(?<=\de)-(?=\d)/u, // 1e-5
    /(?<=[\p{L}\p{N}])(?:\+{1,3}|#(?![\p{L}\p{N}]))/u, // C++, C#, 18+
    /(?<=(?<![\p{L}\p{N}])(?:\p{L}|ab))[-*](?![\p{L}\p{N}*])/u, // B-, A*
    /(?<=(?<!\p{L})\p{L})[-/*](?=\p{L}(?!\p{L}))/u, // x-y
    /[=^]|[<>](?= ?=? ?(?:[-.]?\d|\p{L}(?![\p{L}>])))/u,
  ];
  return new RegExp(`(?=[\\p{P}\\p{S}])(?:(${anyOf(meaningful)})|[\\p{P}$+<>\`|~])`, 'gu');
}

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
  punctuation ??= compilePunctuation();
  return plain.replace(punctuation, '$1').replace(ARTICLE, ' ').match(/\S+/g) ?? [];
}

const YES = ['yes', 'true'];
const NO = ['no', 'false'];
const DENIALS = ['not', 'never', 'neither', 'isnt', 'wasnt'];

/** "Lyon or Paris", "not Paris" and "yes no" share a word with the answer, and would earn more than a guess. */
function isHedge(given: string[], reference: string[]): boolean {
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
function f1(given: string[], reference: string[]): number {
  const shared = given.length - countSurplus(given, reference);
  return (2 * shared) / (given.length + reference.length);
}
