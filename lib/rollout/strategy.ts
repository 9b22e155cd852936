import { invalid } from '../core/errors.js';
import type { Policy, Prompt, SamplingOptions, TokenIds } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { Frame } from './dialogue.js';
import type { Episode } from './episode.js';

export const DEFAULT_CONCURRENCY = 256;
export const DEFAULT_MAX_FAILURES = 100;

/** Enough to fill the engine's steps. More would only queue there, and be lost in a crash. */
export const defaultConcurrency = ({ maxSequences = 0 }: Policy): number =>
  Math.max(DEFAULT_CONCURRENCY, maxSequences);

/** Without any, an episode runs to its end. A paused one has `finishReason: null`, and can advance or fork. */
export interface AdvanceOptions {
  /** Pause once this many more tokens have been sampled. */
  tokens?: number;
  /** Pause after this many more steps, with the last one's reply appended. */
  turns?: number;
  /** Pause after this text. Unlike a stop, it stays in the turn. */
  pauseAt?: string | readonly string[];
  /** End, with 'length', once the completion has this many ids. */
  maxEpisodeTokens?: number;
  /** In place of the rollout's. `maxTokens` counts from the start of the turn. */
  sampling?: Omit<SamplingOptions, 'seed'>;
}

/**
 * An episode's sample number is its random stream, and is given out by `start` and `fork` in the order of the
 * calls. So for results that do not depend on timing, call them, and `random`, between rounds of `advance`.
 */
export interface StrategyContext<Task = unknown> {
  /** The whole input row, and the values of its prompt and answer columns. */
  task: Task;
  prompt: Prompt | undefined;
  answer: unknown;
  /** The rollout's. */
  sampling: Readonly<SamplingOptions>;
  step: number;
  /** A new episode, on the task's prompt or another. `preface` and `hint` go around the question, after `reset`. */
  start(options?: { prompt?: Prompt } & Frame): Episode;
  /** Goes on with a new, paused or aborted episode, and scores it if it ends. Its own failure is in its `error`. */
  advance(episode: Episode, options?: AdvanceOptions): Promise<Episode>;
  /** A paused episode that shares the first `at` ids, by default all, and the environment's state there. */
  fork(episode: Episode, at?: number): Episode;
  /** Writes for the policy. The tokens are masked, unless `train` has them scored and counted as its own. */
  append(episode: Episode, given: string | TokenIds, options?: { train?: boolean }): Promise<Episode>;
  /** In [0, 1), seeded by the task's seed. */
  random(): number;
  /** As text within a turn. */
  encode(text: string): Promise<Int32Array>;
  decode(ids: TokenIds): Promise<string>;
}

/** Decides which episodes a task gets. */
export type Strategy<Task = unknown> = (context: StrategyContext<Task>) => Promise<readonly Episode[]>;

/** A strategy that needs more of a row than its prompt. A job asks it what is wrong with each, before it starts. */
export interface ChecksRows {
  checkRow?(row: object, answer: unknown): string | undefined;
}

/** Shares a budget among tasks: consecutive ones, `batchSize` at a time, so that timing decides nothing. */
export interface BatchStrategy<Task = unknown> {
  batchSize: number;
  run(contexts: readonly StrategyContext<Task>[]): Promise<readonly (readonly Episode[])[]>;
}

export function checkStrategy<Task>(
  strategy: Strategy<Task> | BatchStrategy<Task>,
): Strategy<Task> | BatchStrategy<Task> {
  if (typeof strategy === 'function') return strategy;
  if (typeof strategy?.run !== 'function')
    throw invalid('strategy', 'a function, like strategies.group({ n })', strategy);
  s.parse('strategy.batchSize', s.count, strategy.batchSize);
  return strategy;
}

export function asBatched<Task>(strategy: Strategy<Task> | BatchStrategy<Task>): BatchStrategy<Task> {
  if (typeof strategy === 'function')
    return { batchSize: 1, run: async ([context]) => [await strategy(context)] };
  return { batchSize: strategy.batchSize, run: (contexts) => strategy.run(contexts) };
}
