// Cases whose data stays in the cache: steps of the native environments, and calls with next to nothing to compute.
import { clamp } from '../../advantages/math/vector.js';
import type { Actions } from '../../vector/arrays.js';
import { VectorEnv } from '../../vector/vector-env.js';
import { type Case, repeat } from '../case.js';
import { integers, noise, normals, toMatrix } from '../inputs.js';
import { near, verifyOutput } from '../verify.js';
import { policyProblem } from './losses.js';
import { fromProblem } from './problem.js';
import { logprobsProblem, sampleProblem } from './sampling.js';

interface Dynamics {
  actions(count: number): Actions;
  step(state: Iterable<number>, action: number): { observation: number[]; reward: number };
}

export const DYNAMICS = {
  'CartPole-v1': {
    actions: (count) => integers(count, 2, 1),
    step([position, velocity, angle, rate], action) {
      const [cart, pole, arm, tick] = [1, 0.1, 0.5, 0.02];
      const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
      const force = (action === 1 ? 10 : -10) + pole * arm * rate ** 2 * sin;
      const turning =
        (9.8 * sin * (cart + pole) - force * cos) / (arm * ((4 / 3) * (cart + pole) - pole * cos ** 2));
      const sliding = (force - pole * arm * turning * cos) / (cart + pole);
      const change = [velocity, sliding, rate, turning];
      return {
        observation: [position, velocity, angle, rate].map((value, i) => value + tick * change[i]),
        reward: 1,
      };
    },
  },
  'Pendulum-v1': {
    actions: (count) => noise(count, 1.5, 1),
    step([angle, rate], action) {
      const [torque, tick] = [clamp(action, -2, 2), 0.05];
      const nextRate = clamp(rate + tick * (15 * Math.sin(angle) + 3 * torque), -8, 8);
      const tilt = Math.atan2(Math.sin(angle), Math.cos(angle));
      return {
        observation: [Math.cos(angle + tick * nextRate), Math.sin(angle + tick * nextRate), nextRate],
        reward: -(tilt ** 2 + 0.1 * rate ** 2 + 0.001 * torque ** 2),
      };
    },
  },
} satisfies Record<string, Dynamics>;

function environmentCase(name: keyof typeof DYNAMICS, count: number): Case {
  const dynamics: Dynamics = DYNAMICS[name];
  const prepare: Case['prepare'] = ({ onClose }) => ({
    async open({ threads }) {
      const env = await VectorEnv.create(name, { count, seed: 0, workers: threads });
      onClose(() => env.close());
      await env.reset();
      const actions = dynamics.actions(count);
      return { run: repeat(() => env.step(actions)), verify: () => verifyStep(env, dynamics, actions) };
    },
  });
  return { group: `env/${name}/${count}`, amount: { count, unit: 'step' }, phases: [], prepare };
}

/** A step of its own, from states in which no episode has ended. */
async function verifyStep(env: VectorEnv, dynamics: Dynamics, actions: Actions): Promise<void> {
  const states = Float64Array.from(noise(env.getStates().length, 0.1, 2));
  const width = states.length / actions.length;
  env.setStates(states);
  const steps = Array.from(actions, (action, i) => dynamics.step(states.subarray(i * width), action));
  const [observations, rewards] = [
    steps.flatMap((step) => step.observation),
    steps.map((step) => step.reward),
  ];
  verifyOutput(await env.step(actions), () => ({
    observations: near(observations, { absolute: 1e-6 }, env.spec.observationSize),
    rewards: near(rewards, { absolute: 1e-6 }),
  }));
}

export function environmentCases(): Case[] {
  const cartPoles = [1024, 16_384].map((count) => environmentCase('CartPole-v1', count));
  return [...cartPoles, environmentCase('Pendulum-v1', 1024)];
}

/** The cost of checking arguments and of crossing into native code. */
export function overheadCases(): Case[] {
  const oneRow = toMatrix(normals(16, 1), 16);
  const preparers = {
    sample: fromProblem(() => ({ ...sampleProblem(oneRow), rotating: [] })),
    tokenLogprobs: fromProblem(() => ({ ...logprobsProblem(oneRow), rotating: [] })),
    policyLoss: fromProblem(() => ({ ...policyProblem(1), rotating: [] })),
    step: environmentCase('CartPole-v1', 1).prepare,
  };
  const common = { group: 'overhead', amount: { count: 1, unit: 'call' }, phases: [], isSerial: true };
  return Object.entries(preparers).map(([variant, prepare]) => ({ ...common, variant, prepare }));
}
