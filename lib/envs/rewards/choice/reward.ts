import { CoppiceError, describe } from '../../../core/errors.js';
import type { Implementation } from '../../built-in.js';
import type { Environment } from '../../define.js';
import type { MULTIPLE_CHOICE } from '../../options.js';
import { afterReasoning } from '../../reasoning.js';
import { badField } from '../../rows.js';
import { chosen } from './chosen.js';
import { readChoices, rightChoice } from './question.js';
export const multipleChoice: Implementation<typeof MULTIPLE_CHOICE, Environment<unknown>> = {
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
};
