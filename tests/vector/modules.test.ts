import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { defineVectorEnvironment } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { expectRejection, modulePath, open, play, randomActions, root, snapshot } from './support.js';

async function countToFive(autoreset: 'next-step' | 'same-step' | undefined) {
  const envs = await open(modulePath('counter'), { autoreset });
  expect([...(await envs.reset()).observations]).toEqual([0]);
  const frames = [];
  for (const action of [5, 6, 7, 8, 9]) frames.push(snapshot(await envs.step(Int32Array.of(action))));
  const column = (name: keyof (typeof frames)[0]) => frames.flatMap((frame) => frame[name]);
  expect(column('terminated')).toEqual([0, 0, 1, 0, 0]);
  expect(column('truncated')).toEqual([0, 0, 0, 0, 0]);
  expect(frames[2].finalObservations).toEqual([3]);
  return { observations: column('observations'), rewards: column('rewards') };
}

test('by default the step after the last ignores its action, and resets', async () => {
  expect(await countToFive(undefined)).toEqual({ observations: [1, 2, 3, 0, 1], rewards: [5, 6, 7, 0, 9] });
});

test('same-step resets within the last step', async () => {
  expect(await countToFive('same-step')).toEqual({ observations: [1, 2, 0, 1, 2], rewards: [5, 6, 7, 8, 9] });
});

test('without autoreset, an ended environment must be reset through a mask', async () => {
  const envs = await open(modulePath('counter'), { count: 5, workers: 2, autoreset: 'disabled' });
  const actions = Int32Array.of(1, 2, 3, 4, 5);
  await envs.reset();
  await envs.step(actions);
  await envs.reset({ mask: [true, false, true, true, false] });
  await envs.step(actions);
  const { terminated } = await envs.step(actions);
  expect([...terminated]).toEqual([0, 1, 0, 0, 1]);
  await expectRejection(envs.step(actions), 'environment 1 has ended');
  expectError(() => envs.send(Int32Array.of(0, 0), [0, 4]), 'environment 4 has ended');
  expect(snapshot(await envs.reset({ mask: terminated }))).toMatchObject({
    observations: [2, 0, 2, 2, 0],
    rewards: [1, 0, 3, 4, 0],
    terminated: [0, 0, 0, 0, 0],
  });
  expect([...(await envs.step(actions)).observations]).toEqual([3, 1, 3, 3, 1]);
});

test('agents and vector rewards are laid out as [env, agent, dimension]', async () => {
  const envs = await open(pathToFileURL(modulePath('team')), { count: 5, workers: 2 });
  expect(envs.spec).toMatchObject({
    agents: 3,
    observationSize: 4,
    actionSize: 2,
    rewardSize: 2,
    maxSteps: 5,
  });
  await envs.reset();
  const actions = randomActions(envs, 1);
  const { observations, rewards } = await envs.step(actions);
  expect([...observations.filter((_, i) => i % 4 < 2)]).toEqual([...actions]);
  expect([...rewards]).toEqual(Array.from(actions, (action) => action + 0.5));
  await expectRejection(
    envs.step(actions.with(9, 7)),
    'actions[9] (environment 1): expected an integer from 0 to 6, got 7',
  );
});

test('results depend on seed + index, and not on the workers', async () => {
  const [one, three] = await Promise.all(
    [1, 3].map((workers) => open(modulePath('team'), { count: 7, workers, seed: 40 })),
  );
  const frames = await play(one, 40);
  expect(await play(three, 40)).toEqual(frames);
  expect(frames.flatMap((frame) => frame.truncated)).toContain(1);
  expect(frames.flatMap((frame) => frame.terminated)).toContain(1);

  const first = frames[0].observations;
  expect(new Set(first).size).toBe(1 + 7);
  expect([...(await one.reset()).observations]).not.toEqual(first);
  expect([...(await one.reset({ seed: 40 })).observations]).toEqual(first);
  expect([...(await three.reset({ seed: 42 })).observations.subarray(0, 5 * 12)]).toEqual(
    first.slice(2 * 12),
  );
});

test('continuous actions arrive unclipped, and a step may truncate', async () => {
  const envs = await open(modulePath('echo'), { count: 2, autoreset: 'same-step' });
  await envs.reset();
  await expectRejection(envs.step(Float32Array.of(0, 0, 0, 0, Number.NaN, 0)), 'actions[4]', 'NON_FINITE');
  expect(snapshot(await envs.step(Float32Array.of(0.5, 2, -3, -0.25, 5, 6)))).toMatchObject({
    observations: [0.5, 2, -3, 0, 0, 0],
    finalObservations: [0, 0, 0, -0.25, 5, 6],
    truncated: [0, 1],
  });
});

test('examples/cartpole.ts follows the native CartPole', async () => {
  const options = { count: 9, autoreset: 'same-step' } as const;
  const [module, native] = [
    await open(`${root}examples/cartpole.ts`, options),
    await open('CartPole-v1', options),
  ];
  const { observations } = await module.reset();
  let ends = 0;
  for (let step = 0; step < 60; step++) {
    native.setStates(Float64Array.from(observations));
    const actions = randomActions(native, step);
    const [actual, expected] = [await module.step(actions), await native.step(actions)];
    const last = ({ observations, finalObservations, terminated }: typeof actual) =>
      observations.map((value, i) => (terminated[i >> 2] ? finalObservations[i] : value));
    expect([actual.terminated, actual.rewards]).toEqual([expected.terminated, expected.rewards]);
    expectClose(last(actual), last(expected), 1e-6);
    ends += actual.terminated.reduce((sum, flag) => sum + flag);
  }
  expect(ends).toBeGreaterThan(9);
});

test.each([
  [{ actionSpace: undefined }, 'actionSpace: expected an object'],
  [{ actionSpace: { type: 'tuple' } }, 'actionSpace.type'],
  [{ actionSpace: { type: 'discrete', n: [2, 0] } }, 'actionSpace.n[1]'],
  [{ observationSpace: { type: 'box', shape: 3 } }, 'observationSpace.shape'],
  [{ observationSpace: { type: 'box', shape: [3], low: [0, 0] } }, 'observationSpace.low'],
  [{ agents: 1.5 }, 'agents'],
  [{ maxSteps: 0 }, 'maxSteps'],
  [{ step: null }, 'step: expected a function'],
  [{ maxstep: 3 }, "unknown option 'maxstep'"],
])('a definition with %j is refused', (change, text) => {
  const space = { type: 'discrete', n: 2 };
  const valid = { observationSpace: space, actionSpace: space, reset() {}, step: () => ({ reward: 0 }) };
  expectError(() => defineVectorEnvironment({ ...valid, ...change } as never), text);
});
