import { afterEach, expect, test, vi } from 'vitest';
import { VectorEnv } from '../../lib/index.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { expectClose, expectError } from '../expect.js';
import { expectRejection, NATIVE, open, play, randomActions, snapshot } from './support.js';

afterEach(() => vi.unstubAllEnvs());

test.each(NATIVE)('%s gives the same bits on every instruction set, and alone', async (name) => {
  const runs = [];
  for (const set of cpuInfo().available) {
    vi.stubEnv('COPPICE_ISA', set);
    const envs = await open(name, { count: 19, seed: 5, maxSteps: 25 });
    runs.push({ frames: await play(envs, 60), states: [...envs.getStates()] });
  }
  for (const run of runs) expect(run).toEqual(runs[0]);

  const [batch, alone] = [await open(name, { count: 19 }), await open(name, { seed: 5 + 2, maxSteps: 25 })];
  await alone.reset();
  for (let step = 0; step < 60; step++) await alone.step(randomActions(batch, step).subarray(2, 3));
  const { length } = alone.getStates();
  expect([...alone.getStates()]).toEqual(runs[0].states.slice(2 * length, 3 * length));
});

test('a batch that is split over threads has the results of its parts', async () => {
  const [whole, end] = [
    await open('CartPole-v1', { count: 4099, workers: 3 }),
    await open('CartPole-v1', { count: 2100, seed: 1999 }),
  ];
  await Promise.all([whole.reset(), end.reset()]);
  for (let step = 0; step < 30; step++) {
    const actions = randomActions(whole, step);
    await Promise.all([whole.step(actions), end.step(actions.subarray(1999))]);
  }
  expectClose(whole.getStates().subarray(4 * 1999), end.getStates(), 0);
});

test.each([
  ['CartPole-v1', [-0.05, -0.05, -0.05, -0.05], [0.05, 0.05, 0.05, 0.05]],
  ['Acrobot-v1', [-0.1, -0.1, -0.1, -0.1], [0.1, 0.1, 0.1, 0.1]],
  ['Pendulum-v1', [-Math.PI, -1], [Math.PI, 1]],
  ['MountainCar-v0', [-0.6, 0], [-0.4, 0]],
])('first states of %s are uniform in their ranges', async (name, lows, highs) => {
  const count = 4001;
  const envs = await open(name, { count });
  await envs.reset();
  lows.forEach((low, dimension) => {
    const values = envs.getStates().filter((_, i) => i % lows.length === dimension);
    const range = highs[dimension] - low;
    const quantiles = values.map((_, rank) => low + (range * (rank + 0.5)) / count);
    expectClose(values.sort(), quantiles, (2 * range) / Math.sqrt(count)); // Kolmogorov-Smirnov, p = 0.0007
  });
});

test('Pendulum follows its formula in float64, many turns from upright', async () => {
  const angles = Array.from({ length: 1001 }, (_, i) => (i - 500) ** 3 / 137);
  const envs = await open('Pendulum-v1', { count: angles.length });
  const { observations } = envs.setStates(Float64Array.from(angles.flatMap((angle) => [angle, 0.5])));
  expectClose(
    observations,
    angles.flatMap((angle) => [Math.cos(angle), Math.sin(angle), 0.5]),
    4e-8,
  );
  await envs.step(new Float32Array(angles.length).fill(7));
  const rates = envs.getStates().filter((_, i) => i % 2 === 1);
  expectClose(
    rates,
    angles.map((angle) => 0.5 + (15 * Math.sin(angle) + 6) / 20),
    3e-15,
  );
});

test.each([
  ['next-step', [0, 0, 1, 0, 0, 0, 1], [-1, -1, -1, 0, -1, -1, -1]],
  ['same-step', [0, 0, 1, 0, 0, 1, 0], [-1, -1, -1, -1, -1, -1, -1]],
] as const)('the time limit in %s mode', async (autoreset, truncated, rewards) => {
  const frames = (await play(await open('MountainCar-v0', { autoreset, maxSteps: 3 }), 7)).slice(1);
  expect(frames.flatMap((frame) => frame.truncated)).toEqual(truncated);
  expect(frames.flatMap((frame) => frame.rewards)).toEqual(rewards);
  const unlimited = await play(await open('MountainCar-v0', { maxSteps: null }), 201);
  expect(unlimited.flatMap((frame) => frame.truncated)).not.toContain(1);
  expect(frames[2].finalObservations).toEqual(unlimited[3].observations);
  const speeds = frames.map((frame) => frame.observations[1]);
  expect(speeds.indexOf(0)).toBe(autoreset === 'same-step' ? 2 : 3);
});

test('states and resets apply to the mask alone, and to nothing if refused', async () => {
  const envs = await open('MountainCar-v0', { count: 3, autoreset: 'disabled' });
  const first = snapshot(await envs.reset()).observations;
  const before = [...envs.getStates()];
  const states = Float64Array.of(Number.NaN, 0, 0.49, 0.06, 0.25, Infinity);
  expectError(() => envs.setStates(states, { mask: [0, 1, 1] }), 'states[5]: expected a number from');
  expectError(() => envs.setStates(new Float32Array(6) as never), 'states: expected Float64Array(6)');
  expect([...envs.getStates()]).toEqual(before);
  envs.setStates(states, { mask: [0, 1, 0] });
  expect([...envs.getStates()]).toEqual(before.with(2, 0.49).with(3, 0.06));
  const stepped = snapshot(await envs.step(Int32Array.of(2, 2, 2)));
  expect(stepped.terminated).toEqual([0, 1, 0]);
  await expectRejection(envs.step(new Int32Array(3)), 'environment 1 has ended');
  const { observations } = await envs.reset({ mask: stepped.terminated, seed: 0 });
  expect([...observations]).toEqual(stepped.observations.with(2, first[2]).with(3, 0));
});

test('an omitted seed is random', async () => {
  const first = async () => [
    ...(await (await open('CartPole-v1', { seed: undefined })).reset()).observations,
  ];
  expect(await first()).not.toEqual(await first());
});

test('a loop of steps lets timers run', async () => {
  const envs = await open('CartPole-v1', {});
  await envs.reset();
  let hasFired = false;
  setTimeout(() => (hasFired = true));
  for (let step = 0; step < 1e7 && !hasFired; step++) await envs.step(Int32Array.of(0));
  expect(hasFired).toBe(true);
});

test('bad calls are refused, and change nothing', async () => {
  const envs = await open('CartPole-v1', { count: 3 });
  await expectRejection(envs.step(new Int32Array(3)), 'reset all the environments first');
  await expectRejection(envs.reset({ mask: [1, 0, 1] }), 'reset all the environments first');
  await envs.reset();
  const before = envs.getStates();
  await expectRejection(envs.step(new Int32Array(2)), 'actions: expected Int32Array(3), got Int32Array(2)');
  await expectRejection(envs.step(new Float32Array(3)), 'actions: expected Int32Array(3)');
  await expectRejection(envs.step(Int32Array.of(0, 1, 2)), 'actions[2] (environment 2)');
  await expectRejection(envs.step(Int32Array.of(0, -1, 1)), 'from 0 to 1, got -1');
  await expectRejection(envs.reset({ mask: [1, 0] }), 'mask: expected a list of 3');
  await expectRejection(envs.reset({ mask: [1, 2, 0] }), 'mask[1]');
  await expectRejection(envs.reset({ seed: 0.5 }), 'seed');
  expect(envs.getStates()).toEqual(before);
  await envs.close();
  await expectRejection(envs.step(new Int32Array(3)), 'closed', 'CLOSED');
});

test.each([
  { count: 0 },
  { autoreset: 'never' },
  { workers: 0 },
  { timeoutMs: -1 },
  { config: 1 },
  { envs: 2 },
])('the options %j are refused', (options) =>
  expectRejection(VectorEnv.create('CartPole-v1', options as never), Object.keys(options)[0]),
);
