// One call of an environment, on whichever thread runs it. What comes back is checked before it leaves.
import * as check from '../../core/check.js';
import { describe, invalid, messageOf } from '../../core/errors.js';
import type { Prompt } from '../../core/policy.js';
import { normalizeMessages, normalizeTools } from '../../text/messages.js';
import type {
  GroupInput,
  InteractiveEnvironment,
  ResetInput,
  ResetResult,
  RewardInput,
  StepInput,
  StepResult,
} from '../define.js';
import { failedReward, type Points, type RewardResult, toPoints } from './reward-result.js';

export interface Inputs {
  reward: RewardInput<unknown>;
  rewards: { inputs: RewardInput<unknown>[] };
  rewardGroup: GroupInput<unknown>;
  reset: ResetInput<unknown>;
  step: StepInput<unknown>;
}

export interface Results {
  reward: Points;
  /** Of as many of the inputs as fit in a time slice, and at least one. */
  rewards: Outcome<'reward'>[];
  rewardGroup: RewardResult[];
  reset: ResetResult;
  step: Points & { state: unknown; messages: Prompt; ending: 'stop' | 'length' | null };
}

export type Method = keyof Inputs;

export interface Call<M extends Method = Method> {
  method: M;
  input: Inputs[M];
}

export type Outcome<M extends Method = Method> =
  { value: Results[M]; durationMs: number } | { error: string };

/** A place where calls run. */
export interface Runner {
  /** One attempt. Rejects only if the module has changed. Once `signal` has aborted, the outcome means nothing. */
  run(call: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome>;
  close(): Promise<void>;
}

const SLICE_MS = 20;

export function timedOut(method: Method, timeoutMs: number): Outcome {
  const flag = method.startsWith('reward') ? '--reward-timeout' : '--tool-timeout';
  return { error: `${method} timed out after ${timeoutMs} ms (timeoutMs, ${flag})` };
}

/** Never rejects. */
export async function perform(
  environment: InteractiveEnvironment<unknown>,
  { method, input }: Call,
  signal: AbortSignal,
): Promise<Outcome> {
  const startedAt = performance.now();
  if (method === 'rewards') {
    const value: Outcome[] = [];
    for (const each of (input as Inputs['rewards']).inputs) {
      value.push(await perform(environment, { method: 'reward', input: each }, signal));
      if (performance.now() - startedAt > SLICE_MS) break;
    }
    return { value: value as Results['rewards'], durationMs: performance.now() - startedAt };
  }
  let result: unknown;
  try {
    result = await environment[method]?.({ ...input, signal } as never);
  } catch (error) {
    return { error: `${method} threw ${error instanceof Error ? String(error) : describe(error)}` };
  }
  const durationMs = performance.now() - startedAt;
  try {
    if (method === 'reward') return { value: toPoints(result, environment.weights), durationMs };
    if (method === 'rewardGroup') {
      return { value: checkGroup(result, input as Inputs['rewardGroup'], environment), durationMs };
    }
    if (method === 'reset') return { value: checkReset(result as ResetResult), durationMs };
    return { value: checkStep(result as StepResult, input as Inputs['step'], environment), durationMs };
  } catch (error) {
    return { error: error instanceof Error ? error.message : describe(error) };
  }
}

/** A bad value spoils its own episode, and a list of another length all of them. */
function checkGroup(
  result: unknown,
  { episodes }: Inputs['rewardGroup'],
  { weights }: InteractiveEnvironment<unknown>,
): RewardResult[] {
  if (!check.isList(result) || result.length !== episodes.length) {
    throw invalid('the result of rewardGroup', `a list of ${episodes.length}, one for each episode`, result);
  }
  return Array.from(result, (reward) => {
    if (reward instanceof Error) return failedReward(`rewardGroup gave ${reward}`);
    try {
      return { ...toPoints(reward, weights), error: null };
    } catch (error) {
      return failedReward(messageOf(error));
    }
  });
}

function checkReset(result: ResetResult): Results['reset'] {
  const { state, messages, tools } = check.options('the result of reset', result, [
    'state',
    'messages',
    'tools',
  ]);
  return {
    state,
    messages: messages === undefined ? undefined : checkMessages('reset', messages),
    tools: tools === undefined ? undefined : normalizeTools(asJson(tools), 'the tools from reset'),
  };
}

function checkStep(
  result: StepResult,
  input: Inputs['step'],
  { weights }: InteractiveEnvironment<unknown>,
): Results['step'] {
  check.options('the result of step', result, ['state', 'messages', 'reward', 'done', 'truncated']);
  const { state = input.state, messages, reward = null, done = false, truncated = false } = result;
  const isDone = check.boolean('done', done);
  return {
    ...toPoints(reward, weights),
    state,
    messages: checkMessages('step', messages ?? []),
    ending: check.boolean('truncated', truncated) ? 'length' : isDone ? 'stop' : null,
  };
}

/** A copy in JSON's types, as a run folder will hold it. */
function checkMessages(method: Method, messages: unknown): Prompt {
  if (typeof messages === 'string') return messages;
  const name = `the messages from ${method}`;
  if (!check.isList(messages)) throw invalid(name, 'an array of messages, text or token ids', messages);
  if (typeof messages[0] === 'number') return Array.from(check.tokenIds(name, messages, check.INT32_MAX));
  return messages.length > 0 ? normalizeMessages(asJson(messages), name) : [];
}

function asJson<T>(value: T): T {
  return JSON.parse(JSON.stringify(value));
}
