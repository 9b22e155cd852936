// The environments of native/control/, with the spaces and time limits that Gymnasium gives them.
import { type BoxSpace, type Space, sizeOf, type VectorSpec } from './spec.js';

export interface NativeTask {
  spec: VectorSpec;
  stateSize: number;
  /** From a state with no larger magnitude, the dynamics stay finite and accurate. */
  stateLimit: number;
}

function box(high: number[], low = high.map((bound) => -bound)): BoxSpace {
  return { type: 'box', shape: [high.length], low, high };
}

function spec(observationSpace: Space, actionSpace: Space, maxSteps: number): VectorSpec {
  const observationSize = sizeOf(observationSpace);
  return {
    observationSpace,
    actionSpace,
    observationSize,
    actionSize: 1,
    rewardSize: 1,
    agents: 1,
    maxSteps,
  };
}

const discrete = (n: number): Space => ({ type: 'discrete', n });
const valley = box([0.6, 0.07], [-1.2, -0.07]);

export const NATIVE_TASKS: Readonly<Record<string, NativeTask>> = {
  'Acrobot-v1': {
    spec: spec(box([1, 1, 1, 1, 4 * Math.PI, 9 * Math.PI]), discrete(3), 500),
    stateSize: 4,
    stateLimit: 100,
  },
  'CartPole-v1': {
    spec: spec(box([4.8, Infinity, (24 * Math.PI) / 180, Infinity]), discrete(2), 500),
    stateSize: 4,
    stateLimit: 1000,
  },
  'MountainCar-v0': { spec: spec(valley, discrete(3), 200), stateSize: 2, stateLimit: 1000 },
  'MountainCarContinuous-v0': { spec: spec(valley, box([1]), 999), stateSize: 2, stateLimit: 1000 },
  'Pendulum-v1': { spec: spec(box([1, 1, 8]), box([2]), 200), stateSize: 2, stateLimit: 1e6 },
};
