// The public `environments`. Those made with `defineBuiltIn` can also be chosen by name.
export { type CalculatorOptions, calculator } from './agents/calculator.js';
export { type CountdownOptions, countdown } from './agents/countdown.js';
export { type GridWorldOptions, gridWorld } from './agents/grid-world.js';
export { type InterpreterOptions, interpreter } from './agents/interpreter.js';
export { openEnv } from './agents/open-env/environment.js';
export type { OpenEnvOptions } from './agents/open-env/options.js';
export { type SearchOptions, search } from './agents/search.js';
export { afterReasoning } from './reasoning.js';
export type { MultipleChoiceOptions } from './rewards/choice/question.js';
export { multipleChoice } from './rewards/choice/reward.js';
export { type CodeOptions, code } from './rewards/code/reward.js';
export { type JudgeOptions, judge } from './rewards/judge.js';
export { type MathOptions, math } from './rewards/math/reward.js';
export { type PythonOptions, python } from './rewards/python/reward.js';
export { type RewardModelOptions, rewardModel } from './rewards/reward-model.js';
export { exactMatch, type FormatOptions, format, type TextMatchOptions, tokenF1 } from './rewards/text.js';
export { withTools } from './tools/with-tools.js';
