export type { MultipleChoiceOptions } from './choice/question.js';
export { multipleChoice } from './choice/reward.js';
export { type FormatOptions, format } from './format.js';
export type { JudgeOptions } from './judge/options.js';
export { judge } from './judge/reward.js';
export { type MathOptions, math } from './math/reward.js';
export { type RewardModelOptions, rewardModel } from './reward-model.js';
export { exactMatch, type TextMatchOptions, tokenF1 } from './text.js';
