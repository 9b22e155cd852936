import type { Implementation } from '../built-in.js';
import type { CALCULATOR } from '../options.js';
import { checkMathAnswer, gradeMath } from '../rewards/math/reward.js';
import { scoreLastTurn, textTool, withTools } from '../tools/with-tools.js';
import { calculate } from './arithmetic.js';

const SYSTEM = 'Use the calculator tool for arithmetic. Put your final answer in \\boxed{}.';

const tool = textTool(
  'Evaluates an arithmetic expression with + - * / ^, parentheses and functions such as sqrt.',
  ['expression', 'For example (3 + 4) * 12 / 7'],
  calculate,
);

export const calculator: Implementation<typeof CALCULATOR> = {
  create: ({ system = SYSTEM }) =>
    withTools<unknown>({ tools: { calculator: tool }, system, reward: scoreLastTurn(gradeMath) }),
  checkAnswer: checkMathAnswer,
};
