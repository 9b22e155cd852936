import * as check from '../../../core/check.js';
import { CoppiceError, describe, invalid } from '../../../core/errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';
import { chosen } from './chosen.js';
import { type MultipleChoiceOptions, readChoices, rightChoice } from './question.js';

/** 1 when the completion commits to the right option and to no other, else 0. */
export const multipleChoice = defineBuiltIn({
  name: 'multiple-choice',
  version: 2,
  isPure: true,
  options: ['choicesColumn', 'indexBase'],
  create(options: MultipleChoiceOptions): Environment<unknown> {
    if (options.choicesColumn !== undefined) check.string('choicesColumn', options.choicesColumn);
    if (options.indexBase !== undefined) check.integer('indexBase', options.indexBase, 0, 1);
    return {
      reward(input) {
        const { task, answer } = input;
        const choices = readChoices(task, options);
        if (typeof choices === 'string') throw new CoppiceError('INVALID_INPUT', choices);
        const right = rightChoice(answer, choices, options.indexBase);
        if (typeof right === 'string') throw invalid('answer', right, answer, 'INVALID_INPUT');
        const { texts } = choices;
        const index = chosen(afterReasoning(input), texts);
        // An option that is listed twice is right in both places.
        return Number(
          index === right || (index !== undefined && !!texts[right] && texts[index] === texts[right]),
        );
      },
    };
  },
  // Whether a text is one of the options depends on the row, which this does not see.
  checkAnswer(answer, { indexBase = 0 }) {
    const sole = Array.isArray(answer) && answer.length === 1 ? answer[0] : answer;
    if (typeof sole === 'string' && sole.trim() !== '') return undefined;
    const right = rightChoice(answer, { texts: [], labels: [] }, indexBase);
    return typeof right === 'string' ? right : undefined;
  },
  checkRow(row, options, answer) {
    const choices = readChoices(row, options);
    if (typeof choices === 'string') return choices;
    // An index beyond the options shows that the whole file counts them otherwise.
    const isIndex = choices.texts.length > 0 && /^\d+$/.test(String(answer));
    const right = isIndex && rightChoice(answer, choices, options.indexBase);
    if (typeof right !== 'string') return undefined;
    return `answer: expected ${right}, got ${describe(answer)}; the option indexBase sets the first index`;
  },
});
