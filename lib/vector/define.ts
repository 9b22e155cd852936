// What a vector environment is: its spaces, and its two functions.

import { isList } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';

/** One whole number from 0 to n - 1; with a list, one for each entry. */
export interface DiscreteSpace {
  type: 'discrete';
  n: number | readonly number[];
}

/** Real numbers. The bounds, one for all or one for each, inform the policy and are not enforced. */
export interface BoxSpace {
  type: 'box';
  shape: readonly number[];
  low?: number | readonly number[];
  high?: number | readonly number[];
}

export type Space = DiscreteSpace | BoxSpace;

/** Spaces and sizes are those of one agent. */
export interface VectorSpec {
  observationSpace: Space;
  actionSpace: Space;
  observationSize: number;
  actionSize: number;
  rewardSize: number;
  agents: number;
  /** The step that is truncated. Null for no limit. */
  maxSteps: number | null;
}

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

/** Discrete observations are held in float32, whose whole numbers end here. */
const choices = s.integer(1, 2 ** 24);
const size = s.integer(1, s.INT32_MAX);
const sizes = (item: s.Schema<number>) =>
  s.pipe(
    s.list(item, 'a list of positive integers'),
    s.check((list) => list.length > 0, 'a list of positive integers'),
  );
const SPACE = s.shape({ type: s.oneOf(['discrete', 'box']) });
const BOX = s.options({ shape: sizes(size), ...s.unchecked('type', 'low', 'high') });

/** A checked copy. */
function checkSpace(name: string, space: Space): Space {
  const parse = <Output>(schema: s.Schema<unknown, Output>) =>
    s.parse(name, schema, space, { qualified: true });
  if (space.type === 'discrete') {
    const n = Array.isArray(space.n) ? sizes(choices) : choices;
    return { type: 'discrete', n: parse(s.options({ type: s.string, n })).n };
  }
  const { shape, low = -Infinity, high = Infinity } = parse(BOX);
  const length = countElements({ type: 'box', shape });
  const isNumber = (value: unknown): value is number => typeof value === 'number' && !Number.isNaN(value);
  function checkBound(key: string, value: unknown): number | number[] {
    if (isNumber(value)) return value;
    const list = isList(value) && value.length === length ? Array.from(value) : undefined;
    if (list?.every(isNumber)) return list;
    throw invalid(`${name}.${key}`, `a number, or a list of ${length}`, value);
  }
  return { type: 'box', shape, low: checkBound('low', low), high: checkBound('high', high) };
}

function countElements(space: Space): number {
  if (space.type === 'box') return space.shape.reduce((product, length) => product * length, 1);
  return typeof space.n === 'number' ? 1 : space.n.length;
}

/** Of one agent with one reward. */
export function makeSpec(observationSpace: Space, actionSpace: Space, maxSteps: number | null): VectorSpec {
  const [observationSize, actionSize] = [observationSpace, actionSpace].map(countElements);
  return { observationSpace, actionSpace, observationSize, actionSize, rewardSize: 1, agents: 1, maxSteps };
}

const DEFINITION = s.options({
  observationSpace: SPACE,
  actionSpace: SPACE,
  agents: s.optional(size, 1),
  rewardSize: s.optional(size, 1),
  maxSteps: s.nullish(size),
  reset: s.callback(),
  step: s.callback(),
});

export function checkDefinition(definition: VectorEnvironment): VectorSpec {
  const { agents, rewardSize, maxSteps = null } = s.parse('environment', DEFINITION, definition);
  const observationSpace = checkSpace('observationSpace', definition.observationSpace);
  const actionSpace = checkSpace('actionSpace', definition.actionSpace);
  return { ...makeSpec(observationSpace, actionSpace, maxSteps), rewardSize, agents };
}

/** The default export of a module whose path is given to `VectorEnv.create`. */
export function defineVectorEnvironment<State, Config = unknown>(
  definition: VectorEnvironment<State, Config>,
): VectorEnvironment<State, Config> {
  checkDefinition(definition);
  return definition;
}
