// The shared memory of a batch of environments.
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import type { VectorSpec } from './define.js';

const MAX_ELEMENTS = 2 ** 30;

export interface VectorResult {
  /** [env, agent, dimension] */
  observations: Float32Array;
  /** [env, agent, dimension] */
  rewards: Float32Array;
  /** [env], 0 or 1 */
  terminated: Uint8Array;
  /** [env], 0 or 1 */
  truncated: Uint8Array;
  /** Like `observations`: the episode's last, for the environments that are terminated or truncated. */
  finalObservations: Float32Array;
}

export type Actions = Int32Array | Float32Array;

export interface BatchArrays extends VectorResult {
  /** [env, agent, dimension] */
  actions: Actions;
  /** [env] */
  seeds: BigUint64Array;
  /** [env], 1 from an episode's last step until its reset. */
  ended: Uint8Array;
}

type ArrayType<T> = { BYTES_PER_ELEMENT: number; new (buffer: SharedArrayBuffer): T };

export function shared<T>(type: ArrayType<T>, length: number): T {
  try {
    return new type(new SharedArrayBuffer(length * type.BYTES_PER_ELEMENT));
  } catch (cause) {
    const message = `count: cannot allocate an array of ${length} elements: ${messageOf(cause)}`;
    throw new CoppiceError('OUT_OF_MEMORY', message, { cause });
  }
}

export function allocateResult(spec: VectorSpec, count: number): VectorResult {
  const agents = count * spec.agents;
  return {
    observations: shared(Float32Array, agents * spec.observationSize),
    rewards: shared(Float32Array, agents * spec.rewardSize),
    terminated: shared(Uint8Array, count),
    truncated: shared(Uint8Array, count),
    finalObservations: shared(Float32Array, agents * spec.observationSize),
  };
}

export function allocateBatch(spec: VectorSpec, count: number): BatchArrays {
  const widest = Math.max(spec.observationSize, spec.actionSize, spec.rewardSize);
  if (count * spec.agents * widest > MAX_ELEMENTS) {
    const expected = `at most ${MAX_ELEMENTS} numbers in an array, of count × agents × the size of a space`;
    throw invalid('count', expected, count * spec.agents * widest);
  }
  const actionType = spec.actionSpace.type === 'discrete' ? Int32Array : Float32Array;
  return {
    ...allocateResult(spec, count),
    actions: shared<Actions>(actionType, count * spec.agents * spec.actionSize),
    seeds: shared(BigUint64Array, count),
    ended: shared(Uint8Array, count),
  };
}

/** Copies the rows `ids` of `source` to the first rows of `target`. */
export function gather(source: VectorResult, ids: Int32Array, target: VectorResult): void {
  const count = source.terminated.length;
  const copyRow = (from: Float32Array, to: Float32Array, row: number): void => {
    const width = from.length / count;
    const start = ids[row] * width;
    for (let i = 0; i < width; i++) to[row * width + i] = from[start + i];
  };
  for (let row = 0; row < ids.length; row++) {
    copyRow(source.observations, target.observations, row);
    copyRow(source.rewards, target.rewards, row);
    target.terminated[row] = source.terminated[ids[row]];
    target.truncated[row] = source.truncated[ids[row]];
    if (target.terminated[row] || target.truncated[row]) {
      copyRow(source.finalObservations, target.finalObservations, row);
    }
  }
}
