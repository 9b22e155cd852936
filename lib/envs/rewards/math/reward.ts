import * as check from '../../../core/check.js';
import { invalid } from '../../../core/errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';
import { isCorrect } from './grade.js';
import { loadParser } from './parser.js';
import { questionIn } from './question.js';
import { readReferences } from './reference.js';

export interface MathOptions {
  /** Load the LaTeX parser at set-up, outside any deadline. Default false: the first formula loads it. */
  preload?: boolean;
}

const USABLE_ANSWER =
  'a number, a formula or a few words, a solution that marks one with #### or \\boxed{}, or a list of those';

/** 1 when the completion's final answer equals the task's, else 0. */
export const math = defineBuiltIn({
  name: 'math',
  version: 4,
  isPure: true,
  options: ['preload'],
  operational: ['preload'],
  create({ preload = false }: MathOptions): Environment<unknown> {
    check.boolean('preload', preload);
    return {
      async setUp() {
        if (preload) await loadParser();
      },
      reward(input) {
        const { answer } = input;
        const references = readReferences(answer);
        if (!references) throw invalid('answer', USABLE_ANSWER, answer, 'INVALID_INPUT');
        const verdict = isCorrect(afterReasoning(input), references, questionIn(input.prompt));
        return typeof verdict === 'boolean' ? Number(verdict) : verdict.then(Number);
      },
    };
  },
  checkAnswer: (answer) => (readReferences(answer) ? undefined : USABLE_ANSWER),
});
