import { nativeFunction } from '../core/addon.js';
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { typedArray } from '../kernels/arrays.js';
import { type CpuChoice, chooseCpu } from '../kernels/cpu.js';
import { allocateBatch, type BatchArrays, shared } from './arrays.js';
import { NATIVE_TASKS, type NativeTask } from './native-tasks.js';
import { AUTORESET_MODES, type Settings } from './settings.js';
import type { VectorSpec } from './spec.js';
import { forEachStretch, Order, type Stepper } from './stepper.js';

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

  constructor(name: string, { count, autoreset, maxSteps, workers }: Settings) {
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
      ...chooseCpu(workers),
      name,
      count,
      maxSteps: this.spec.maxSteps ?? check.INT32_MAX,
      autoreset: AUTORESET_MODES.indexOf(autoreset),
      arrays: this.arrays,
    });
  }

  run(order: Order | typeof ADOPT, mask?: Uint8Array): void {
    this.received = this.sent;
    forEachStretch(mask, 0, this.count, (first, end) => this.runControl(order, first, end));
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
    return new Float64Array(this.count * stateSize).map((_, i) => this.arrays.states[this.placeOf(i)]);
  }

  /** Starts an episode from each row of `states` that is in the mask, or from none if one is invalid. */
  setStates(states: unknown, mask?: Uint8Array): void {
    const { stateSize, stateLimit } = this.task;
    const copy = typedArray('states', states, Float64Array, this.count * stateSize).slice();
    const isChosen = (i: number): boolean => mask?.[Math.floor(i / stateSize)] !== 0;
    const bad = copy.findIndex((value, i) => isChosen(i) && !(Math.abs(value) <= stateLimit));
    if (bad >= 0) throw invalid(`states[${bad}]`, `a number from -${stateLimit} to ${stateLimit}`, copy[bad]);
    copy.forEach((value, i) => {
      if (isChosen(i)) this.arrays.states[this.placeOf(i)] = value;
    });
    this.run(ADOPT, mask);
  }

  /** From an index into [env, dimension] to one into [dimension, env]. */
  private placeOf(index: number): number {
    const { stateSize } = this.task;
    return (index % stateSize) * this.count + Math.floor(index / stateSize);
  }
}
