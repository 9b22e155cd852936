// The environments of native/control/, with the spaces and time limits that Gymnasium gives them.

import { nativeFunction } from '../core/addon.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { typedArray } from '../kernels/arrays.js';
import { type CpuChoice, chooseCpu } from '../kernels/device.js';
import { allocateBatch, type BatchArrays, shared } from './arrays.js';
import { type BoxSpace, makeSpec, type Space, type VectorSpec } from './define.js';
import { AUTORESET_MODES, forEachRange, Order, type Stepper, type VectorSettings } from './stepper.js';

interface NativeTask {
  spec: VectorSpec;
  stateSize: number;
  /** From a state with no larger magnitude, the dynamics stay finite and accurate. */
  stateLimit: number;
}

function box(high: number[], low = high.map((bound) => -bound)): BoxSpace {
  return { type: 'box', shape: [high.length], low, high };
}

const discrete = (n: number): Space => ({ type: 'discrete', n });
const valley = box([0.6, 0.07], [-1.2, -0.07]);

function task(observations: Space, actions: Space, maxSteps: number, stateSize: number, stateLimit: number) {
  return { spec: makeSpec(observations, actions, maxSteps), stateSize, stateLimit };
}

export const NATIVE_TASKS: Readonly<Record<string, NativeTask>> = {
  'Acrobot-v1': task(box([1, 1, 1, 1, 4 * Math.PI, 9 * Math.PI]), discrete(3), 500, 4, 100),
  'CartPole-v1': task(box([4.8, Infinity, (24 * Math.PI) / 180, Infinity]), discrete(2), 500, 4, 1000),
  'MountainCar-v0': task(valley, discrete(3), 200, 2, 1000),
  'MountainCarContinuous-v0': task(valley, box([1]), 999, 2, 1000),
  'Pendulum-v1': task(box([1, 1, 8]), box([2]), 200, 2, 1e6),
};

/** The order to start an episode from the state that is already in place. */
const ADOPT = 3;

/** native/control/batch.h describes them. */
interface NativeArrays extends BatchArrays {
  states: Float64Array;
  draws: BigUint64Array;
  steps: Int32Array;
}

type RunControl = (order: Order | typeof ADOPT, first: number, end: number) => void;

const bindControl = nativeFunction<
  CpuChoice & { name: string; count: number; maxSteps: number; autoreset: number; arrays: NativeArrays },
  RunControl
>('bindControl');

/** Steps within the call, so environments are ready in the order that they were sent. */
export class NativeStepper implements Stepper {
  readonly spec: VectorSpec;
  readonly arrays: NativeArrays;
  private readonly task: NativeTask;
  private readonly count: number;
  private readonly runControl: RunControl;
  /** A ring of the environments that were sent and not yet received. */
  private readonly ready: Int32Array;
  private sent = 0;
  private received = 0;

  constructor(name: string, { count, autoreset, maxSteps, workers }: VectorSettings) {
    this.task = NATIVE_TASKS[name];
    this.count = count;
    this.spec = structuredClone(this.task.spec);
    if (maxSteps !== undefined) this.spec.maxSteps = maxSteps;
    this.arrays = {
      ...allocateBatch(this.spec, count),
      states: shared(Float64Array, this.task.stateSize * count),
      draws: shared(BigUint64Array, count),
      steps: shared(Int32Array, count),
    };
    this.ready = new Int32Array(count);
    this.runControl = bindControl({
      ...chooseCpu(Math.min(workers, count)),
      name,
      count,
      maxSteps: this.spec.maxSteps ?? s.INT32_MAX,
      autoreset: AUTORESET_MODES.indexOf(autoreset),
      arrays: this.arrays,
    });
  }

  run(order: Order | typeof ADOPT, mask?: Uint8Array): void {
    this.received = this.sent;
    forEachRange(mask, 0, this.count, (first, end) => this.runControl(order, first, end));
  }

  send(ids: Int32Array): void {
    for (let row = 0, first = 0; row < ids.length; row++) {
      this.ready[this.sent++ % this.count] = ids[row];
      if (row + 1 < ids.length && ids[row + 1] === ids[row] + 1) continue;
      this.runControl(Order.step, ids[first], ids[row] + 1);
      first = row + 1;
    }
  }

  receive(ids: Int32Array): void {
    for (let row = 0; row < ids.length; row++) ids[row] = this.ready[this.received++ % this.count];
  }

  close(): void {}

  /** [env, dimension] */
  getStates(): Float64Array {
    const { stateSize } = this.task;
    return new Float64Array(this.count * stateSize).map((_, i) => this.arrays.states[this.transpose(i)]);
  }

  /** Starts an episode from each row of `states` that is in the mask, or from none if one is invalid. */
  setStates(states: unknown, mask?: Uint8Array): void {
    const { stateSize, stateLimit } = this.task;
    const copy = typedArray('states', states, Float64Array, this.count * stateSize).slice();
    const isChosen = (i: number): boolean => mask?.[Math.floor(i / stateSize)] !== 0;
    const bad = copy.findIndex((value, i) => isChosen(i) && !(Math.abs(value) <= stateLimit));
    if (bad >= 0) throw invalid(`states[${bad}]`, `a number from -${stateLimit} to ${stateLimit}`, copy[bad]);
    copy.forEach((value, i) => {
      if (isChosen(i)) this.arrays.states[this.transpose(i)] = value;
    });
    this.run(ADOPT, mask);
  }

  /** From an index into [env, dimension] to one into [dimension, env]. */
  private transpose(index: number): number {
    const { stateSize } = this.task;
    return (index % stateSize) * this.count + Math.floor(index / stateSize);
  }
}
