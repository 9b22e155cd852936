export * as advantages from './advantages/index.js';
export type { RunRow } from './data/run/columns.js';
export { readRun } from './data/run/read-run.js';
export type { EngineCompletion, EngineOptions, EngineScore } from './engine/engine.js';
export { Engine } from './engine/engine.js';
export type { EngineStats } from './engine/native.js';
export { defineEnvironment, type Environment, type Reward, type RewardInput } from './envs/define.js';
export { CoppiceError, type ErrorCode } from './errors.js';
export type { Matrix } from './kernels/arrays.js';
export { type Sampled, type SampleOptions, sample } from './kernels/sample.js';
export { tokenLogprobs } from './kernels/token-logprobs.js';
export type { Tokenizer } from './model/tokenizer.js';
export type {
  Completion,
  GenerateRequest,
  Message,
  Policy,
  Prompt,
  SamplingOptions,
  Score,
  ScoreRequest,
} from './policy.js';
export type { Episode } from './rollout/episode.js';
export { type RolloutOptions, rollout } from './rollout/rollout.js';
export * as strategies from './rollout/strategies.js';
export type { Strategy, StrategyContext } from './rollout/strategy.js';
