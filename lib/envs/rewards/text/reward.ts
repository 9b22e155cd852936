import * as check from '../../../core/check.js';
import { CoppiceError, invalid } from '../../../core/errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment } from '../../define.js';
import { afterReasoning, isCutInReasoning, type Written } from '../../reasoning.js';
import { acceptedAnswers } from '../accepted.js';
import { finalTags } from '../marks.js';
import { compilePattern } from '../pattern.js';
import { f1, isHedge, wordsOf } from './words.js';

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
  return new Set(tags.map((tag) => wordsOf(tag).join(' '))).size === 1 ? tags.at(-1) : undefined;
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
    const words = wordsOf(reference);
    // Normalisation leaves nothing of "?", which an empty completion would then match.
    if (words.length === 0) return Number(given.trim().toLowerCase() === reference.trim().toLowerCase());
    return compare(wordsOf(given), words);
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
