// Steps of the native control environments, through VectorEnv. Their states stay in the cache, as in real use.
import type { Actions } from '../../vector/arrays.js';
import { VectorEnv } from '../../vector/vector-env.js';
import { type Case, select, type Target, type Trial } from '../case.js';
import { integers, noise } from '../random.js';
import { verifyArray, verifyRows } from '../verify.js';

interface Dynamics {
  actions(count: number): Actions;
  step(state: Float64Array, action: number): { observation: number[]; reward: number };
}

const clamp = (value: number, limit: number) => Math.min(Math.max(value, -limit), limit);

const DYNAMICS = {
  'CartPole-v1': {
    actions: (count) => integers(count, 2, 1),
    step([position, velocity, angle, rate], action) {
      const [cart, pole, arm, tick] = [1, 0.1, 0.5, 0.02];
      const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
      const force = (action === 1 ? 10 : -10) + pole * arm * rate ** 2 * sin;
      const turning =
        (9.8 * sin * (cart + pole) - force * cos) / (arm * ((4 / 3) * (cart + pole) - pole * cos ** 2));
      const sliding = (force - pole * arm * turning * cos) / (cart + pole);
      return {
        observation: [
          position + tick * velocity,
          velocity + tick * sliding,
          angle + tick * rate,
          rate + tick * turning,
        ],
        reward: 1,
      };
    },
  },
  'Pendulum-v1': {
    actions: (count) => noise(count, 1.5, 1),
    step([angle, rate], action) {
      const [torque, tick] = [clamp(action, 2), 0.05];
      const nextRate = clamp(rate + tick * (15 * Math.sin(angle) + 3 * torque), 8);
      const tilt = Math.atan2(Math.sin(angle), Math.cos(angle));
      return {
        observation: [Math.cos(angle + tick * nextRate), Math.sin(angle + tick * nextRate), nextRate],
        reward: -(tilt ** 2 + 0.1 * rate ** 2 + 0.001 * torque ** 2),
      };
    },
  },
} satisfies Record<string, Dynamics>;

async function environmentTrial(
  name: keyof typeof DYNAMICS,
  count: number,
  targets: readonly Target[],
): Promise<Trial> {
  const dynamics: Dynamics = DYNAMICS[name];
  const actions = dynamics.actions(count);
  const opened = new Map<Target, VectorEnv>();
  for (const target of targets) {
    select(target);
    const env = await VectorEnv.create(name, { count, seed: 0, workers: target.threads });
    await env.reset();
    opened.set(target, env);
  }
  return {
    async run(target, calls) {
      const env = opened.get(target) as VectorEnv;
      for (let call = 0; call < calls; call++) await env.step(actions);
    },
    // A step of its own, from states in which no episode has ended.
    async verify(target) {
      const env = opened.get(target) as VectorEnv;
      const width = env.getStates().length / count;
      const states = Float64Array.from(noise(count * width, 0.1, 2));
      env.setStates(states);
      const { observations, rewards } = await env.step(actions);
      const expected = Array.from(actions, (action, i) => dynamics.step(states.subarray(i * width), action));
      const [shape, tolerance] = [[count, env.spec.observationSize], { absolute: 1e-6 }] as const;
      verifyRows('observations', observations, shape, (i) => expected[i].observation, tolerance);
      verifyArray(
        'rewards',
        rewards,
        expected.map(({ reward }) => reward),
        tolerance,
      );
    },
    async close() {
      for (const env of opened.values()) await env.close();
    },
  };
}

export function environmentCase(name: keyof typeof DYNAMICS, count: number): Case {
  return {
    race: `env/${name}/${count}`,
    amount: { count, unit: 'step' },
    phases: [],
    prepare: () => ({ open: (_, targets) => environmentTrial(name, count, targets) }),
  };
}

export function environmentCases(): Case[] {
  return [
    environmentCase('CartPole-v1', 1024),
    environmentCase('CartPole-v1', 16_384),
    environmentCase('Pendulum-v1', 1024),
  ];
}
