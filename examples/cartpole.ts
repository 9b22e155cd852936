// CartPole as a module for the worker pool: VectorEnv.create('examples/cartpole.ts', { count: 1024 })
import { defineVectorEnvironment } from 'coppice';

const GRAVITY = 9.8;
const FORCE = 10;
const TOTAL_MASS = 1.1;
const POLE_SHARE = 0.1 / TOTAL_MASS;
const HALF_LENGTH = 0.5;
const SECONDS = 0.02;
const MAX_POSITION = 2.4;
const MAX_ANGLE = (12 * Math.PI) / 180;

interface State {
  position: number;
  velocity: number;
  angle: number;
  rate: number;
}

function observe(state: State, observation: Float32Array): void {
  observation[0] = state.position;
  observation[1] = state.velocity;
  observation[2] = state.angle;
  observation[3] = state.rate;
}

export default defineVectorEnvironment({
  observationSpace: { type: 'box', shape: [4] },
  actionSpace: { type: 'discrete', n: 2 },
  maxSteps: 500,

  reset({ observation, random }): State {
    const nearZero = () => 0.1 * random() - 0.05;
    const state = { position: nearZero(), velocity: nearZero(), angle: nearZero(), rate: nearZero() };
    observe(state, observation);
    return state;
  },

  step({ state, action, observation }) {
    const sin = Math.sin(state.angle);
    const cos = Math.cos(state.angle);
    const force = (2 * action[0] - 1) * FORCE;
    const push = force / TOTAL_MASS + POLE_SHARE * HALF_LENGTH * state.rate * state.rate * sin;
    const angularAcceleration =
      (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_SHARE * cos * cos));
    state.position += SECONDS * state.velocity;
    state.velocity += SECONDS * (push - POLE_SHARE * HALF_LENGTH * cos * angularAcceleration);
    state.angle += SECONDS * state.rate;
    state.rate += SECONDS * angularAcceleration;
    observe(state, observation);
    return {
      reward: 1,
      terminated: Math.abs(state.position) > MAX_POSITION || Math.abs(state.angle) > MAX_ANGLE,
    };
  },
});
