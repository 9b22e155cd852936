export * as advantages from './advantages/index.js';
export type { OffPolicyValue } from './advantages/off-policy/estimators.js';
export {
  type OffPolicyInput,
  type OffPolicyOptions,
  offPolicyValue,
} from './advantages/off-policy/off-policy-value.js';
export { CoppiceError, type ErrorCode } from './core/errors.js';
export type {
  AdaptiveTemperature,
  Completion,
  GenerateRequest,
  Message,
  Policy,
  Prompt,
  SamplingOptions,
  Score,
  ScoreRequest,
} from './core/policy.js';
export type { RunRow } from './data/run/columns.js';
export { readRun } from './data/run/parts.js';
export type { EngineCompletion, EngineOptions, EngineScore } from './engine/engine.js';
export { Engine } from './engine/engine.js';
export type { EngineStats } from './engine/native.js';
export type { KvDtype, Precision } from './engine/numerics.js';
export type { UpdateOptions, WeightsSource } from './engine/versions.js';
export {
  defineEnvironment,
  type Environment,
  type GroupEnvironment,
  type GroupInput,
  type InteractiveEnvironment,
  type Reward,
  type RewardInput,
  type ToolCall,
  type Turn,
} from './envs/define.js';
export * as environments from './envs/index.js';
export * as tasks from './envs/tasks/index.js';
export { fitAdaptiveTemperature } from './kernels/adaptive-temperature.js';
export type { Matrix } from './kernels/arrays.js';
export type { LossBatch, Totals } from './kernels/loss/batch.js';
export { headLoss, logitsLoss } from './kernels/loss/logits-loss.js';
export type { Objective, SequenceTerm, Signal, TokenTerm } from './kernels/loss/objective.js';
export {
  type Loss,
  type LossMetrics,
  lossTotals,
  policyLoss,
  preferenceLoss,
  valueLoss,
} from './kernels/loss/policy-loss.js';
export { type Sampled, type SampleOptions, sample, tokenLogprobs } from './kernels/sample.js';
export { type GaussianOptions, type SampledGaussian, sampleGaussian } from './kernels/sample-gaussian.js';
export type { Experience } from './learner/experience.js';
export { Learner, type StepResult } from './learner/learner.js';
export type { LearnerOptions, StepOptions } from './learner/options.js';
export { type MergeOptions, type MergeResult, mergeAdapter } from './model/merge.js';
export type { Tokenizer } from './model/tokenizer.js';
export * as objectives from './objectives/index.js';
export { RemotePolicy, type RemotePolicyOptions } from './remote/remote-policy.js';
export type { Episode } from './rollout/episode.js';
export { type RolloutOptions, rollout } from './rollout/rollout.js';
export * as strategies from './rollout/strategies/index.js';
export type { BatchStrategy, Strategy, StrategyContext } from './rollout/strategy.js';
export * from './vector/index.js';
