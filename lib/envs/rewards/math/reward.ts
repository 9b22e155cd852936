import { invalid } from '../../../errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment } from '../../define.js';
import { givenAnswer, referenceAnswer } from './final-answer.js';
import { areEqual } from './quantity.js';

const USABLE_ANSWER = 'a number, or a solution that marks one with #### or \\boxed{}';

/** 1 when the completion's final number equals the task's answer, else 0. */
export const math = defineBuiltIn({
  name: 'math',
  version: 2,
  options: [],
  create: (_: object): Environment<unknown> => ({
    reward({ answer, text }) {
      const reference = referenceAnswer(answer);
      if (!reference) throw invalid('answer', USABLE_ANSWER, answer, 'INVALID_INPUT');
      const given = givenAnswer(text);
      return given && areEqual(given, reference) ? 1 : 0;
    },
  }),
  checkAnswer: (answer) => (referenceAnswer(answer) ? undefined : USABLE_ANSWER),
});
