import * as check from '../../../check.js';
import { CoppiceError, invalid } from '../../../errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment } from '../../define.js';
import { lastAnswerTag } from '../answer-tag.js';
import { compilePattern } from '../pattern.js';
import { f1, wordsOf } from './words.js';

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

/** SQuAD keeps its answers under `text`, and Search-R1's data under `target`. */
function acceptedAnswers(answer: unknown): string[] | undefined {
  const { text, target } = (answer ?? {}) as { text?: unknown; target?: unknown };
  const answers = [text ?? target ?? answer].flat();
  const isUsable = (each: unknown) =>
    typeof each === 'string' || typeof each === 'bigint' || Number.isFinite(each);
  // A blank one would pay an empty completion.
  const written = answers.every(isUsable) ? answers.map(String).filter((each) => each.trim() !== '') : [];
  return written.length > 0 ? written : undefined;
}

export function extractor({
  answerTag = false,
  pattern,
  flags,
}: TextMatchOptions): (text: string) => string | undefined {
  check.boolean('answerTag', answerTag);
  if (pattern === undefined) {
    if (flags !== undefined) throw invalid('flags', 'none without a pattern', flags);
    return answerTag ? lastAnswerTag : (text) => text;
  }
  if (answerTag) throw new CoppiceError('INVALID_ARGUMENT', 'expected answerTag or pattern, got both');
  const once = compilePattern(pattern, flags);
  const everywhere = new RegExp(once, `${once.flags}g`);
  return (text) => {
    const match = Array.from(text.matchAll(everywhere)).findLast(([whole]) => whole !== '');
    return match?.slice(1).find((group) => group !== undefined) ?? match?.[0];
  };
}

function defineTextMatch(name: string, compare: (given: string[], reference: string[]) => number) {
  const score = (given: string, reference: string): number => {
    const words = wordsOf(reference);
    // Normalisation leaves nothing of "A" or "?", which an empty completion would then match.
    if (words.length === 0) return Number(given.trim().toLowerCase() === reference.trim().toLowerCase());
    return compare(wordsOf(given), words);
  };
  return defineBuiltIn({
    name,
    version: 1,
    isPure: true,
    options: ['answerTag', 'pattern', 'flags'],
    create(options: TextMatchOptions): Environment<unknown> {
      const extract = extractor(options);
      return {
        reward({ answer, text }) {
          const references = acceptedAnswers(answer);
          if (!references) throw invalid('answer', USABLE_ANSWER, answer, 'INVALID_INPUT');
          const given = extract(text);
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
export const tokenF1 = defineTextMatch('token-f1', f1);
