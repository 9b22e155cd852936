import { CoppiceError, invalid } from '../core/errors.js';
import type { Message, Prompt } from '../core/policy.js';
import * as s from '../core/schema.js';

/** A call that the policy wrote. One that could not be read has an `error`, and no arguments. */
export interface ToolCall {
  /** Unique within the episode. */
  id: string;
  name: string;
  arguments: Record<string, unknown>;
  error?: string;
}

/** What the policy wrote in one turn of an episode, and what the environment made of it. */
export interface Turn {
  /** In `completionIds`, the policy wrote from `start` to `end`, and the reply runs from there to `replyEnd`. */
  start: number;
  end: number;
  replyEnd: number;
  text: string;
  toolCalls: ToolCall[];
  /** The reply. That of the last turn is recorded, but has no ids. */
  messages: Prompt;
  reward: number | null;
  rewardParts: Record<string, number | null> | null;
  /** How long `step` took, without any wait for a worker. */
  durationMs: number;
}

interface CallInput<Task> {
  /** The whole input row. */
  task: Task;
  /** The row's answer, from whichever column holds it. Undefined when it has none. */
  answer: unknown;
}

/** What the policy wrote: a completion, or one turn of an episode. */
interface WrittenInput<Task> extends CallInput<Task> {
  /** Without the EOS or stop. For a reward, it is the last turn's. */
  text: string;
  /** The prompt or the chat template opened `<think>`, so `text` is reasoning until it closes that. */
  startsInReasoning?: boolean;
  /** With the EOS or stop. For a reward, they are the whole completion's. */
  tokens: Int32Array;
  /** 'length' when a limit, such as `maxTokens`, cut it short. */
  finishReason: 'stop' | 'length';
}

/** What a reward function sees of one finished episode. */
export interface RewardInput<Task = Record<string, unknown>, State = unknown> extends WrittenInput<Task> {
  /** The row's prompt. Undefined when it has none, since `reset` makes it. */
  prompt?: Prompt;
  /** Of an episode with `reset` or `step`. */
  state?: State;
  turns?: readonly Turn[];
  /** @internal The prompt that `reset` made. */
  opening?: Prompt;
  /** @internal For an environment that `readsTranscript`, where there is a tokenizer. */
  transcript?: Transcript;
}

/** A completion's ids, decoded without special tokens as Python trainers decode them: all of them, and each turn's. */
export interface Transcript {
  whole: string;
  turns: string[];
}

/** What a reward function sees of the finished episodes of a task. */
export interface GroupInput<Task = Record<string, unknown>, State = unknown> extends CallInput<Task> {
  prompt?: Prompt;
  /** In the order of their samples. `reward` is what each has earned alone, from all of the environments. */
  episodes: (RewardInput<Task, State> & { reward: number | null })[];
}

export interface ResetInput<Task = Record<string, unknown>> extends CallInput<Task> {
  /** The row's prompt, if it has one. */
  prompt?: Prompt;
  /** Below 2^31, and the same for all the episodes of a task, so that a group faces one problem. */
  seed: number;
}

export interface ResetResult<State = unknown> {
  state?: State;
  /** The whole prompt. Default: the row's. */
  messages?: Prompt;
  /** JSON schemas of the functions that the policy may call. */
  tools?: readonly object[];
}

export interface StepInput<Task = Record<string, unknown>, State = unknown> extends WrittenInput<Task> {
  /** This call's own copy. */
  state: State;
  /** Counts from 0. */
  turn: number;
  toolCalls: ToolCall[];
}

export interface StepResult<State = unknown> {
  /** Default: the state that was passed in, with any changes made to it. */
  state?: State;
  /** Messages go through the chat template. Text and ids are appended as they are, within the turn. */
  messages?: Prompt;
  reward?: Reward;
  done?: boolean;
  /** Ends the episode as cut short. */
  truncated?: boolean;
}

/** True counts as 1 and false as 0. Null means that there is nothing to score. */
type Points = number | boolean | null;

/** One value, or named parts that are summed. */
export type Reward = Points | Readonly<Record<string, Points>>;

/** `signal` aborts at the deadline, or when the rollout stops. Pass it to child processes and requests. */
type Method<Input, Result> = {
  method(input: Input & { signal: AbortSignal }): Result | Promise<Result>;
}['method'];

export interface Settings {
  /** Factors for named parts. A part that is not listed has weight 1. */
  weights?: Readonly<Record<string, number>>;
  /** How long one call may take, counted from its start. Default 60,000 for each episode that it rewards, else 600,000. */
  timeoutMs?: number;
  /** Further attempts after a failure. Default 0, since a call may have side effects. */
  retries?: number;
  /** Run beside the caller, not in a worker: for an environment that holds a live resource. */
  mainThread?: boolean;
  /** Calls that one worker takes at once. Default 1, or with `step` 1,024, so that tools wait together. */
  callsPerWorker?: number;
  /** With `step`. Default 500. */
  maxTurns?: number;
  /** Episodes that may advance at once, for a resource that has room for only so many. */
  maxEpisodes?: number;
  /** Runs before the first call on each thread, outside its deadline. If it throws, the rollout does not start. */
  setUp?(): void | Promise<void>;
  /** Runs when the rollout ends, on the main thread only: a worker's resources end with it. */
  tearDown?(): void | Promise<void>;
  /** @internal What a built-in knows of itself only after `setUp`. */
  describe?(): Description | Promise<Description>;
}

export interface Dependency {
  fingerprint: string;
  revision?: string | null;
}

/** What results depend on, by a name that does not change when files move, such as 'lib/grade.ts' or 'the judge'. */
export type Dependencies = Record<string, Dependency>;

export interface Description {
  dependencies?: Dependencies;
  readsTranscript?: boolean;
  /** Its two functions give the same reward, and this is the one to call. */
  scoresBy?: 'reward' | 'rewardGroup';
}

/** Scores a completion. */
export interface Environment<Task = Record<string, unknown>> extends Settings {
  reward: Method<RewardInput<Task>, Reward>;
}

/** Scores the completions of a task together. */
export interface GroupEnvironment<Task = Record<string, unknown>> extends Settings {
  rewardGroup: Method<GroupInput<Task>, ArrayLike<Reward>>;
  reward?: Method<RewardInput<Task>, Reward>;
}

/** Makes the prompt, or answers the policy turn by turn, or both. */
export interface InteractiveEnvironment<Task = Record<string, unknown>, State = unknown> extends Settings {
  reset?: Method<ResetInput<Task>, ResetResult<State>>;
  step?: Method<StepInput<Task, State>, StepResult<State>>;
  /** Added to the rewards of the steps. */
  reward?: Method<RewardInput<Task, State> & { state: State; turns: readonly Turn[] }, Reward>;
  /** One reward for each episode, added to those. */
  rewardGroup?: Method<GroupInput<Task, State>, ArrayLike<Reward>>;
  /** On the main thread only. Called whenever an episode stops advancing: finished, failed, paused or aborted. */
  release?(input: { task: Task; state: State }): void | Promise<void>;
}

export const TIMEOUT_MS = s.number(1, s.INT32_MAX);
const method = s.optional(s.callback());

/** The fields of every environment but `step`, which `withTools` supplies itself. */
export const ENVIRONMENT_FIELDS = {
  reward: method,
  rewardGroup: method,
  reset: method,
  release: method,
  setUp: method,
  tearDown: method,
  describe: method,
  callsPerWorker: s.optional(s.count),
  maxTurns: s.optional(s.count),
  maxEpisodes: s.optional(s.count),
  weights: s.optional(s.record(s.number())),
  timeoutMs: s.optional(TIMEOUT_MS),
  retries: s.optional(s.integer(0)),
  mainThread: s.optional(s.boolean),
};
const ENVIRONMENT = s.options({ step: method, ...ENVIRONMENT_FIELDS });

/** Checks an environment and gives it its type. Make the result a module's default export. */
export function defineEnvironment<Task = Record<string, unknown>>(
  environment: Environment<Task> & { reset?: never; step?: never; rewardGroup?: never },
): Environment<Task>;
export function defineEnvironment<Task = Record<string, unknown>>(
  environment: GroupEnvironment<Task> & { reset?: never; step?: never },
): GroupEnvironment<Task>;
export function defineEnvironment<Task = Record<string, unknown>, State = unknown>(
  environment: InteractiveEnvironment<Task, State>,
): InteractiveEnvironment<Task, State>;
export function defineEnvironment(environment: InteractiveEnvironment): InteractiveEnvironment {
  if (typeof (environment?.reward ?? environment?.rewardGroup ?? environment?.step) !== 'function') {
    const expected = 'an object with a reward, rewardGroup or step function';
    throw invalid('environment', expected, environment, 'INVALID_ENVIRONMENT');
  }
  s.parse('environment', ENVIRONMENT, environment);
  return environment;
}

/** A prompt as the opening of a conversation. Ids cannot be one. */
export function asMessages(prompt: Prompt | undefined): Message[] {
  if (typeof prompt === 'string') return [{ role: 'user', content: prompt }];
  if (typeof prompt?.[0] === 'object') return [...(prompt as readonly Message[])];
  throw new CoppiceError('INVALID_INPUT', 'this environment needs a prompt of text or messages');
}
