import { isList } from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import { RandomSeries } from '../../core/random.js';
import type { Actions, BatchArrays } from '../arrays.js';
import type { VectorEnvironment, VectorSpec, VectorStepInput } from '../define.js';
import { findNonFinite } from '../inputs.js';
import { type Autoreset, Order } from '../stepper.js';
import type { Mailbox } from './mailbox.js';

export interface ShardPlan {
  /** It has the environments from `first` to `end`. */
  first: number;
  end: number;
  spec: VectorSpec;
  autoreset: Autoreset;
  config: unknown;
  arrays: BatchArrays;
}

interface Instance {
  /** The argument of all its calls, so that a step allocates nothing. */
  input: VectorStepInput & { state: unknown };
  series: RandomSeries;
  steps: number;
}

/** The environments of one worker: steps, time limits and resets around the user's two functions. */
export class Shard {
  private readonly instances: Instance[] = [];
  private readonly arrays: BatchArrays;
  private readonly rewardWidth: number;

  constructor(
    private readonly definition: VectorEnvironment,
    private readonly plan: ShardPlan,
    private readonly mailbox: Mailbox,
  ) {
    const { first, end, spec, config, arrays } = plan;
    this.arrays = arrays;
    this.rewardWidth = spec.agents * spec.rewardSize;
    for (let index = first; index < end; index++) {
      const row = <T extends Actions>(array: T, size: number) =>
        array.subarray(index * spec.agents * size, (index + 1) * spec.agents * size) as T;
      const series = new RandomSeries();
      const observation = row(arrays.observations, spec.observationSize);
      const action = row(arrays.actions, spec.actionSize);
      const input = { index, config, random: series.next, observation, action, state: undefined };
      this.instances.push({ input, series, steps: 0 });
    }
  }

  run(order: Order, first: number, end: number): void {
    const { seeds, ended } = this.arrays;
    for (let env = first; env < end; env++) {
      const instance = this.instances[env - this.plan.first];
      if (order === Order.step && !ended[env]) {
        this.step(env, instance);
        continue;
      }
      if (order === Order.reseed) instance.series.seed(seeds[env]);
      this.reset(env, instance);
      this.clearOutcome(env);
    }
  }

  private reset(env: number, instance: Instance): void {
    const { input } = instance;
    this.mailbox.noteCall(env, 'reset');
    input.observation.fill(0);
    input.state = this.definition.reset(input);
    refusePromise(input.state);
    checkObservation(input.observation);
    instance.steps = 0;
    this.arrays.ended[env] = 0;
  }

  private step(env: number, instance: Instance): void {
    const { arrays, plan } = this;
    const { input } = instance;
    this.mailbox.noteCall(env, 'step');
    const outcome = this.definition.step(input);
    if (typeof outcome !== 'object' || outcome === null) {
      throw invalid('its result', '{ reward, terminated, truncated }', outcome);
    }
    refusePromise(outcome);
    refuseUnknownKeys(outcome);
    const { reward, terminated = false, truncated = false } = outcome;
    this.writeReward(env, reward);
    checkObservation(input.observation);
    const isCut = checkFlag('truncated', truncated) || ++instance.steps === plan.spec.maxSteps;
    arrays.terminated[env] = checkFlag('terminated', terminated) ? 1 : 0;
    arrays.truncated[env] = isCut ? 1 : 0;
    if (!terminated && !isCut) return;
    arrays.finalObservations.set(input.observation, env * input.observation.length);
    arrays.ended[env] = 1;
    if (plan.autoreset === 'same-step') this.reset(env, instance);
  }

  private writeReward(env: number, reward: unknown): void {
    const { rewards } = this.arrays;
    const width = this.rewardWidth;
    if (width === 1 && typeof reward === 'number') {
      rewards[env] = finiteReward(reward);
    } else if (isList(reward) && reward.length === width) {
      for (let i = 0; i < width; i++) rewards[env * width + i] = finiteReward(reward[i]);
    } else {
      throw invalid('reward', width === 1 ? 'a number' : `a list of ${width} numbers`, reward);
    }
  }

  private clearOutcome(env: number): void {
    const { rewards, terminated, truncated } = this.arrays;
    for (let i = 0; i < this.rewardWidth; i++) rewards[env * this.rewardWidth + i] = 0;
    terminated[env] = 0;
    truncated[env] = 0;
  }
}

function refuseUnknownKeys(outcome: object): void {
  for (const key in outcome) {
    if (key === 'reward' || key === 'terminated' || key === 'truncated') continue;
    const expected = 'only reward, terminated and truncated, with state and observation changed in place';
    throw invalid('the keys of its result', expected, key);
  }
}

function checkFlag(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw invalid(name, 'true or false', value);
}

function finiteReward(value: unknown): number {
  if (typeof value !== 'number') throw invalid('reward', 'a number', value);
  if (Number.isFinite(Math.fround(value))) return value;
  throw invalid('reward', 'a finite float32', value, 'NON_FINITE');
}

function checkObservation(observation: Float32Array): void {
  const i = findNonFinite(observation, 0, observation.length);
  if (i >= 0) throw invalid(`observation[${i}]`, 'a finite float32', observation[i], 'NON_FINITE');
}

function refusePromise(result: unknown): void {
  if (!(result instanceof Promise)) return;
  result.catch(() => {});
  throw new Error('it returned a promise, and must be synchronous');
}
