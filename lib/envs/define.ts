import * as check from '../check.js';
import { CoppiceError, invalid } from '../errors.js';

/** What a reward function sees of one finished episode. */
export interface RewardInput<Task = Record<string, unknown>> {
  /** The whole input row. */
  task: Task;
  /** The row's answer, from whichever column holds it. Undefined when it has none. */
  answer: unknown;
  /** The completion, without its EOS or stop. */
  text: string;
  /** The completion's ids, with its EOS or stop. */
  tokens: Int32Array;
  finishReason: 'stop' | 'length';
}

/** True counts as 1 and false as 0. Null means that there is nothing to score. */
type Points = number | boolean | null;

/** One value, or named parts that are summed. */
export type Reward = Points | Readonly<Record<string, Points>>;

export interface Environment<Task = Record<string, unknown>> {
  /** `signal` aborts at the deadline, or when the rollout stops. Pass it to child processes and requests. */
  reward(input: RewardInput<Task> & { signal: AbortSignal }): Reward | Promise<Reward>;
  /** Factors for named parts. A part that is not listed has weight 1. */
  weights?: Readonly<Record<string, number>>;
  /** How long one call may take, counted from its start. Default 60,000. */
  timeoutMs?: number;
  /** Further attempts after a failure. Default 0, since a call may have side effects. */
  retries?: number;
  /** Run beside the caller, not in a worker: for an environment that holds a live resource. */
  mainThread?: boolean;
}

/** Checks an environment and gives it its type. Make the result a module's default export. */
export function defineEnvironment<Task = Record<string, unknown>>(
  environment: Environment<Task>,
): Environment<Task> {
  if (typeof environment?.reward !== 'function' || isMultiTurn(environment)) throw unusable(environment);
  check.options('environment', environment, ['reward', 'weights', 'timeoutMs', 'retries', 'mainThread']);
  const { weights = {}, timeoutMs, retries, mainThread } = environment;
  if (typeof weights !== 'object' || weights === null || check.isList(weights)) {
    throw invalid('weights', 'an object with a number for each named part', weights);
  }
  for (const [name, weight] of Object.entries(weights)) check.finite(`weights.${name}`, weight);
  if (timeoutMs !== undefined) check.finite('timeoutMs', timeoutMs, 1, check.INT32_MAX);
  if (retries !== undefined) check.integer('retries', retries, 0);
  if (mainThread !== undefined) check.boolean('mainThread', mainThread);
  return environment;
}

function isMultiTurn(environment: unknown): boolean {
  return ['reset', 'step', 'maxTurns'].some((key) => key in Object(environment));
}

function unusable(environment: unknown): CoppiceError {
  if (!isMultiTurn(environment)) {
    return invalid('environment', 'an object with a reward function', environment, 'INVALID_ENVIRONMENT');
  }
  return new CoppiceError(
    'INVALID_ENVIRONMENT',
    'reset, step and maxTurns are for multi-turn episodes, which this release does not run; define only reward',
  );
}
