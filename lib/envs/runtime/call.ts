// One call of an environment, on whichever thread runs it. What comes back is checked before it leaves.
import { isList, tokenIds } from '../../core/check.js';
import { describe, invalid, messageOf } from '../../core/errors.js';
import type { Prompt } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import { normalizeMessages, normalizeTools } from '../../text/messages.js';
import type {
  GroupInput,
  InteractiveEnvironment,
  ResetInput,
  ResetResult,
  RewardInput,
  StepInput,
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

export type Call = { method: Method; input: Inputs[Method] };

export type Outcome<M extends Method = Method> =
  { value: Results[M]; durationMs: number } | { error: string };

/** A place where calls run. */
export interface Executor {
  /** One attempt. Rejects only if the module has changed. Once `signal` has aborted, the outcome means nothing. */
  run(call: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome>;
  close(): Promise<void>;
}

const SLICE_MS = 20;

export function timedOut(method: Method, timeoutMs: number): Outcome {
  const option = method.startsWith('reward') ? '`rewardTimeout`' : '`toolTimeout`';
  return { error: `${method} timed out after ${timeoutMs} ms (timeoutMs, ${option})` };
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
    return { value: RESULT_CHECKS[method](result, environment.weights, input as never), durationMs };
  } catch (error) {
    return { error: error instanceof Error ? error.message : describe(error) };
  }
}

type Weights = InteractiveEnvironment['weights'];

const RESULT_CHECKS = { reward: toPoints, rewardGroup: checkGroup, reset: checkReset, step: checkStep };

/** A bad value spoils its own episode, and a list of another length all of them. */
function checkGroup(result: unknown, weights: Weights, { episodes }: Inputs['rewardGroup']): RewardResult[] {
  if (!isList(result) || result.length !== episodes.length) {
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

const flag = s.optional(s.boolean);
const RESET = s.options(s.unchecked('state', 'messages', 'tools'));
const STEP = s.options({ ...s.unchecked('state', 'messages', 'reward'), done: flag, truncated: flag });

function checkReset(result: unknown): Results['reset'] {
  const { state, messages, tools } = s.parse('the result of reset', RESET, result);
  return {
    state,
    messages: messages === undefined ? undefined : checkMessages('reset', messages),
    tools: tools === undefined ? undefined : normalizeTools(asJson(tools), 'the tools from reset'),
  };
}

function checkStep(result: unknown, weights: Weights, input: Inputs['step']): Results['step'] {
  const { state, messages, reward, done, truncated } = s.parse('the result of step', STEP, result);
  return {
    ...toPoints(reward ?? null, weights),
    state: state === undefined ? input.state : state,
    messages: checkMessages('step', messages ?? []),
    ending: truncated ? 'length' : done ? 'stop' : null,
  };
}

/** A copy in JSON's types, as a run folder will hold it. */
function checkMessages(method: Method, messages: unknown): Prompt {
  if (typeof messages === 'string') return messages;
  const name = `the messages from ${method}`;
  if (!isList(messages)) throw invalid(name, 'an array of messages, text or token ids', messages);
  if (typeof messages[0] === 'number') return Array.from(tokenIds(name, messages, s.INT32_MAX));
  return messages.length > 0 ? normalizeMessages(asJson(messages), name) : [];
}

const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value));
