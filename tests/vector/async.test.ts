import { expect, test } from 'vitest';
import { expectError } from '../expect.js';
import { expectRejection, modulePath, open, randomActions, snapshot } from './support.js';

test('recv returns the environments that are ready while another is blocked', async () => {
  const gate = new Int32Array(new SharedArrayBuffer(4));
  const envs = await open(modulePath('counter'), { count: 3, workers: 2, config: { gate } });
  await envs.reset();
  envs.send(Int32Array.of(4, 6), [0, 2]);
  for (const steps of [1, 2, 3]) {
    const { ids, observations, rewards } = await envs.recv(1);
    expect([...ids, ...observations, ...rewards]).toEqual([2, steps, 6]);
    if (steps < 3) envs.send(Int32Array.of(6), ids);
  }
  const late = envs.recv();
  Atomics.store(gate, 0, 1);
  Atomics.notify(gate, 0);
  expect([...(await late).ids, ...(await late).rewards]).toEqual([0, 4]);
});

test.each([
  ['team', modulePath('team')],
  ['CartPole', 'CartPole-v1'],
])('each environment of %s has the episodes that step gives it', async (_, name) => {
  const [count, steps] = [7, 40];
  const envs = await open(name, { count, workers: 3, autoreset: 'same-step' });
  const actions = Array.from({ length: steps }, (_, step) => randomActions(envs, step));
  const rowOf = (values: ArrayLike<number>, row: number, rows: number) =>
    Array.from(values).slice((row * values.length) / rows, ((row + 1) * values.length) / rows);
  const record = (frame: ReturnType<typeof snapshot>, row: number) => {
    const { finalObservations, ...always } = frame;
    const arrays = frame.terminated[row] || frame.truncated[row] ? frame : always;
    return Object.values(arrays).map((values) => rowOf(values, row, frame.terminated.length));
  };
  const histories = () => Array.from({ length: count }, () => [] as number[][][]);

  const expected = histories();
  await envs.reset();
  for (const row of actions) {
    const frame = snapshot(await envs.step(row));
    for (let env = 0; env < count; env++) expected[env].push(record(frame, env));
  }

  const actual = histories();
  envs.send(actions[0]);
  await envs.reset({ seed: 0 }); // It forgets the steps in flight.
  envs.send(actions[0]);
  for (let inFlight = count; inFlight > 0; ) {
    const result = await envs.recv(Math.min(3, inFlight));
    for (const [row, env] of result.ids.entries()) actual[env].push(record(snapshot(result), row));
    const next = [...result.ids].filter((env) => actual[env].length < steps).reverse();
    envs.send(Int32Array.from(next.flatMap((env) => rowOf(actions[actual[env].length], env, count))), next);
    inFlight -= result.ids.length - next.length;
  }
  expect(actual).toEqual(expected);
});

test('a refused send or recv changes nothing', async () => {
  const envs = await open('CartPole-v1', { count: 5 });
  await envs.reset();
  await expectRejection(envs.recv(), 'call send first');
  envs.send(Int32Array.of(1), [3]);
  const two = Int32Array.of(0, 1);
  expectError(() => envs.send(two, [1, 3]), 'ids[1]: expected an environment that is not in flight');
  expectError(() => envs.send(two, [1, 1]), 'ids[1]: expected an environment that is not in flight');
  for (const id of [5, -1, 0.5]) expectError(() => envs.send(two, [1, id]), 'ids[1]: expected an integer');
  expectError(() => envs.send(two, [1]), 'actions: expected Int32Array(1)');
  expectError(() => envs.send(Int32Array.of(0, 2), [1, 4]), 'actions[1] (environment 4)');
  await expectRejection(envs.recv(2), 'from 1 to 1, got 2');
  await expectRejection(envs.step(new Int32Array(5)), '1 of the environments are in flight');
  await expectRejection(envs.reset({ mask: [1, 0, 0, 0, 0] }), 'in flight');
  envs.send(two, [1, 4]);
  expect([...(await envs.recv()).ids]).toEqual([3, 1, 4]);
});
