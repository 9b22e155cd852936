import { CoppiceError, describe } from '../../../core/errors.js';
import { defineBuiltIn, type Factory } from '../../built-in.js';
import { afterReasoning } from '../../reasoning.js';
import { badField } from '../../rows.js';
import { chosen } from './chosen.js';
import { MULTIPLE_CHOICE, type MultipleChoiceOptions, readChoices, rightChoice } from './question.js';

/** 1 when the completion commits to the right option and to no other, else 0. */
export const multipleChoice: Factory<MultipleChoiceOptions> = defineBuiltIn({
  name: 'multiple-choice',
  version: 2,
  options: MULTIPLE_CHOICE,
  isPure: true,
  create: (options) => ({
    reward(input) {
      const choices = readChoices(input.task, options);
      if (typeof choices === 'string') throw new CoppiceError('INVALID_INPUT', choices);
      const right = rightChoice(input.answer, choices, options.indexBase);
      if (typeof right === 'string') throw badField('answer', right, input.answer);
      const { texts } = choices;
      const index = chosen(afterReasoning(input), texts);
      // An option that is listed twice is right in both places.
      const isTwin = index !== undefined && !!texts[right] && texts[index] === texts[right];
      return Number(index === right || isTwin);
    },
  }),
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
