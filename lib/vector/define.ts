import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { checkSpace, type Space, sizeOf, type VectorSpec } from './spec.js';

export interface VectorResetInput<Config = unknown> {
  /** This environment's place in the batch. */
  readonly index: number;
  /** The `config` of `VectorEnv.create`. */
  readonly config: Config;
  /** Uniform in [0, 1), from this environment's own series. */
  readonly random: () => number;
  /** [agent, dimension], to write into. A reset finds zeros there, and a step the last observation. */
  readonly observation: Float32Array;
}

export interface VectorStepInput<State = unknown, Config = unknown> extends VectorResetInput<Config> {
  /** What `reset` returned. Change it in place. */
  readonly state: State;
  /** [agent, dimension] */
  readonly action: Int32Array | Float32Array;
}

export interface VectorOutcome {
  /** A number, or [agent, dimension] where there are several. */
  reward: number | ArrayLike<number>;
  terminated?: boolean;
  truncated?: boolean;
}

/** One environment, of which a VectorEnv runs many. Both functions are synchronous. */
export interface VectorEnvironment<State = unknown, Config = unknown> {
  observationSpace: Space;
  actionSpace: Space;
  /** They act at once, and their episode ends at once. Default 1. */
  agents?: number;
  /** Rewards for each agent. Default 1. */
  rewardSize?: number;
  /** Truncates an episode at this step. Default: never. */
  maxSteps?: number | null;
  reset(input: VectorResetInput<Config>): State;
  step(input: VectorStepInput<State, Config>): VectorOutcome;
}

const KEYS = [
  'observationSpace',
  'actionSpace',
  'agents',
  'rewardSize',
  'maxSteps',
  'reset',
  'step',
] as const;

export function checkMaxSteps(value: unknown): number | null {
  return value === null ? null : check.integer('maxSteps', value, 1, check.INT32_MAX);
}

/** Checks the whole definition. */
export function specOf(definition: VectorEnvironment): VectorSpec {
  const { agents = 1, rewardSize = 1, maxSteps = null } = check.options('environment', definition, KEYS);
  for (const name of ['reset', 'step'] as const) {
    if (typeof definition[name] !== 'function') throw invalid(name, 'a function', definition[name]);
  }
  const observationSpace = checkSpace('observationSpace', definition.observationSpace);
  const actionSpace = checkSpace('actionSpace', definition.actionSpace);
  return {
    observationSpace,
    actionSpace,
    observationSize: sizeOf(observationSpace),
    actionSize: sizeOf(actionSpace),
    rewardSize: check.integer('rewardSize', rewardSize, 1, check.INT32_MAX),
    agents: check.integer('agents', agents, 1, check.INT32_MAX),
    maxSteps: checkMaxSteps(maxSteps),
  };
}

/** The default export of a module whose path is given to `VectorEnv.create`. */
export function defineVectorEnvironment<State, Config = unknown>(
  definition: VectorEnvironment<State, Config>,
): VectorEnvironment<State, Config> {
  specOf(definition);
  return definition;
}
