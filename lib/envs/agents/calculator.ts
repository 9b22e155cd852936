import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import type { InteractiveEnvironment } from '../define.js';
import { checkMathAnswer, math } from '../rewards/math/reward.js';
import { scoreLastTurn, textTool, withTools } from '../tools/with-tools.js';
import { calculate } from './arithmetic.js';

const SYSTEM = 'Use the calculator tool for arithmetic. Put your final answer in \\boxed{}.';

const tool = textTool(
  'Evaluates an arithmetic expression with + - * / ^, parentheses and functions such as sqrt.',
  ['expression', 'For example (3 + 4) * 12 / 7'],
  calculate,
);

export const CALCULATOR = {
  /** Put before a prompt that has no system message. The default asks for the answer in \boxed{}. */
  system: s.optional(s.string),
  /** Default 8. */
  maxTurns: s.optional(s.count, 8),
};

export type CalculatorOptions = s.InputOf<typeof CALCULATOR>;

/** Math problems with a calculator at hand. The last turn is scored by `math`. */
export const calculator: Factory<CalculatorOptions, InteractiveEnvironment<unknown>> = defineBuiltIn({
  name: 'calculator',
  version: 2,
  scoredBy: math,
  options: CALCULATOR,
  create: ({ system = SYSTEM, maxTurns }) =>
    withTools<unknown>({ tools: { calculator: tool }, system, maxTurns, reward: scoreLastTurn(math()) }),
  checkAnswer: checkMathAnswer,
});
