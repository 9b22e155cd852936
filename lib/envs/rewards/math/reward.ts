// The math reward. reference.ts reads the row's answer and given.ts the completion's, each as a plain number where it
// is one. grade.ts compares numbers exactly, and anything else by its shape and the values of the formulas in it.
// question.ts refuses an answer that only hands the question back.

import * as s from '../../../core/schema.js';
import { defineBuiltIn, type Factory } from '../../built-in.js';
import type { RewardInput } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';
import { badField } from '../../rows.js';
import { isCorrect } from './grade.js';
import { loadParser } from './parser.js';
import { findQuestion } from './question.js';
import { readReferences } from './reference.js';

const USABLE_ANSWER =
  'a number, a formula or a few words, a solution that marks one with #### or \\boxed{}, or a list of those';

const MATH = {
  /** Load the LaTeX parser at set-up, outside any deadline. Default false: the first formula loads it. */
  preload: s.optional(s.boolean, false),
};

export type MathOptions = s.InputOf<typeof MATH>;

/** 1 when the completion's final answer equals the task's, else 0. */
export const math: Factory<MathOptions> = defineBuiltIn({
  name: 'math',
  version: 4,
  options: MATH,
  operational: ['preload'],
  isPure: true,
  create: ({ preload }) => ({
    async setUp() {
      if (preload) await loadParser();
    },
    reward: gradeMath,
  }),
  checkAnswer: checkMathAnswer,
});

/** A promise only when the comparison needs the parser. */
function gradeMath(input: RewardInput<unknown>): number | Promise<number> {
  const references = readReferences(input.answer);
  if (!references) throw badField('answer', USABLE_ANSWER, input.answer);
  const isRight = isCorrect(afterReasoning(input), references, findQuestion(input.prompt));
  return typeof isRight === 'boolean' ? Number(isRight) : isRight.then(Number);
}

export function checkMathAnswer(answer: unknown): string | undefined {
  return readReferences(answer) ? undefined : USABLE_ANSWER;
}
