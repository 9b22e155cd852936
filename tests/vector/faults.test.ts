import { execFile } from 'node:child_process';
import { setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { VectorEnv } from '../../lib/index.js';
import { expectError } from '../expect.js';
import { expectRejection, modulePath, open, root } from './support.js';

const counter = modulePath('counter');
const actions = new Int32Array(5);

/** The next step is the faulty one. */
async function beforeFault(fault: string, timeoutMs?: number): Promise<VectorEnv> {
  const envs = await open(counter, { count: 5, config: { fault }, timeoutMs });
  await envs.reset();
  await envs.step(actions);
  return envs;
}

test.each([
  ['throw', 'counter.mjs: step of environment 3 failed: the pole broke', 'INVALID_ENVIRONMENT'],
  ['exit', 'a worker died: worker exited with code: 7', 'INVALID_ENVIRONMENT'],
  ['nanReward', 'environment 3 failed: reward: expected a finite', 'NON_FINITE'],
  ['nanObservation', 'environment 3 failed: observation[0]', 'NON_FINITE'],
  ['twoRewards', 'reward: expected a number, got [ 1, 2 ]', 'INVALID_ENVIRONMENT'],
  ['numericFlag', 'terminated: expected true or false', 'INVALID_ENVIRONMENT'],
  ['done', "changed in place, got 'done'", 'INVALID_ENVIRONMENT'],
  ['nothing', 'its result: expected { reward', 'INVALID_ENVIRONMENT'],
  ['promise', 'must be synchronous', 'INVALID_ENVIRONMENT'],
])('the fault %s fails this call and the next', async (fault, text, code) => {
  const envs = await beforeFault(fault);
  await expectRejection(envs.step(actions), text, code);
  await expectRejection(envs.reset(), text, code);
});

test('a first step may return no unknown key', async () => {
  await expectRejection(beforeFault('misspelt'), "got 'terminal'", 'INVALID_ENVIRONMENT');
});

test('a hang ends at the deadline, which idle time does not count towards', async () => {
  const envs = await beforeFault('hang', 200);
  await setTimeout(350);
  await envs.reset({ mask: [1, 0, 0, 0, 0] });
  envs.send(actions);
  await expectRejection(envs.recv(), 'step of environment 3 did not return within 200 ms', 'LIMIT_EXCEEDED');
});

test('a throw in reset names it, and carries the stack', async () => {
  const call = (await open(counter, { count: 5, config: { fault: 'reset' } })).reset();
  await expectRejection(call, 'reset of environment 3 failed: no board', 'INVALID_ENVIRONMENT');
  await expect(call).rejects.toHaveProperty('cause', expect.stringMatching(/counter\.mjs:\d+/));
});

test('a worker that dies between calls fails a later one', async () => {
  const envs = await beforeFault('timer');
  await envs.step(actions);
  const resetForever = async () => {
    for (;;) await envs.reset();
  };
  await expectRejection(resetForever(), 'a worker died: a stray timer', 'INVALID_ENVIRONMENT');
});

test('close ends a step that hangs, and nothing works afterwards', async () => {
  const envs = await beforeFault('hang');
  const step = expectRejection(envs.step(actions), 'closed', 'CLOSED');
  await expectRejection(envs.step(actions), 'the last step is not done');
  expectError(() => envs.getStates(), 'the last step is not done');
  await setTimeout(20);
  await envs.close();
  await step;
  await expectRejection(envs.reset(), 'closed', 'CLOSED');
  expectError(() => envs.send(actions), 'closed', 'CLOSED');
});

test.each([
  ['CartPole-v9', 'expected one of Acrobot-v1'],
  ['toString', 'expected one of Acrobot-v1'],
  ['tests/vector/modules/absent.ts', 'there is no file'],
  ['tests/random.ts', 'cannot load this vector environment: environment:'],
])('%s is no environment', (name, text) =>
  expectRejection(VectorEnv.create(name), text, 'INVALID_ENVIRONMENT'),
);

test('a config must be cloneable', () =>
  expectRejection(VectorEnv.create(counter, { config: () => 0 }), 'config: expected'));

test('an idle VectorEnv prints what was logged, sleeps, and lets the process end', async () => {
  const script = `
    import { cpuUsage } from 'node:process';
    import { setTimeout } from 'node:timers/promises';
    import { VectorEnv } from 'coppice';
    const envs = await VectorEnv.create(${JSON.stringify(counter)}, { config: { says: true } });
    await envs.reset();
    for (let step = 0; step < 3; step++) await envs.step(Int32Array.of(0));
    await setTimeout(300);
    const before = cpuUsage();
    await setTimeout(300);
    const { user, system } = cpuUsage(before);
    console.log(user + system < 100_000 ? 'asleep' : 'awake');`;
  const options = { cwd: root, timeout: 30_000 };
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ['--input-type=module', '-e', script],
    options,
  );
  expect(stdout).toBe('step 0\nstep 1\nstep 2\nasleep\n');
});
