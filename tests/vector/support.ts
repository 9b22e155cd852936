import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { VectorEnv, type VectorEnvOptions, type VectorResult } from '../../lib/index.js';
import { seeded } from '../random.js';

export const root = fileURLToPath(new URL('../..', import.meta.url));
export const modulePath = (name: string) => `${root}tests/vector/modules/${name}.mjs`;

export const NATIVE = [
  'Acrobot-v1',
  'CartPole-v1',
  'MountainCar-v0',
  'MountainCarContinuous-v0',
  'Pendulum-v1',
];

/** Closed when the test ends. */
export async function open(environment: string | URL, options: VectorEnvOptions): Promise<VectorEnv> {
  const envs = await VectorEnv.create(environment, { seed: 0, workers: 1, ...options });
  onTestFinished(() => envs.close());
  return envs;
}

export function snapshot(result: VectorResult) {
  return {
    observations: [...result.observations],
    rewards: [...result.rewards],
    terminated: [...result.terminated],
    truncated: [...result.truncated],
    finalObservations: [...result.finalObservations],
  };
}

/** Continuous ones go beyond the bounds of the native environments. */
export function randomActions({ count, spec }: VectorEnv, seed: number): Int32Array | Float32Array {
  const random = seeded(seed);
  const length = count * spec.agents * spec.actionSize;
  if (spec.actionSpace.type === 'box') return random.normals(length, 2);
  const choices = [spec.actionSpace.n].flat();
  return Int32Array.from({ length }, (_, i) => random.below(choices[i % choices.length]));
}

/** A reset and then random steps. */
export async function play(envs: VectorEnv, steps: number, seed?: number) {
  const frames = [snapshot(await envs.reset({ seed }))];
  for (let step = 0; step < steps; step++) frames.push(snapshot(await envs.step(randomActions(envs, step))));
  return frames;
}

export async function expectRejection(call: Promise<unknown>, text: string, code = 'INVALID_ARGUMENT') {
  await expect(call).rejects.toMatchObject({
    name: 'CoppiceError',
    code,
    message: expect.stringContaining(text),
  });
}
