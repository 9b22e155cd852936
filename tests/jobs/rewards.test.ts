// Reward modules that block, or change, under a running job.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { job, rollout, rowsOf, start, tryRollout } from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';

const until = (condition: () => boolean) => vi.waitUntil(condition, { timeout: 20_000, interval: 5 });

/** The second task blocks for as long as the file BLOCKED exists, which it makes. */
const BLOCKING = `
  import { execFileSync } from 'node:child_process';
  const script = 'touch "$BLOCKED"; while [ -e "$BLOCKED" ]; do sleep 0.1; done';
  export default { reward({ answer }) { if (answer === 2) execFileSync('sh', ['-c', script]); return 1; } };`;

function blockedJob(timeout: number) {
  const env = { BLOCKED: join(scratchFolder(), 'blocked') };
  const flags = job({ env: scratchFile('reward.mjs', BLOCKING), n: 1, limit: 2, concurrency: 1 });
  return { flags, env, ...start('rollout', { ...flags, 'reward-timeout': timeout }, { env }) };
}

test('a signal ends a job whose reward is blocked, after the commit', async () => {
  const { flags, env, child, exit } = blockedJob(60);
  await until(() => existsSync(env.BLOCKED));
  child.kill('SIGTERM');
  await until(() => child.signalCode === 'SIGTERM');
  expect((await exit).stdout).toMatch(/^Interrupted with 1 of 2 tasks/);
  expect(await rowsOf(flags.out)).toMatchObject([{ reward: 1 }]);
});

test('a finished job says what its exit waits for, and yields to a signal', async () => {
  const { flags, child, exit } = blockedJob(0.5);
  let stderr = '';
  child.stderr?.on('data', (text) => {
    stderr += text;
  });
  await until(() => stderr.includes('waiting for a reward'));
  child.kill('SIGINT');
  await until(() => child.signalCode === 'SIGINT');
  expect((await exit).stdout).toMatch(/^Finished/);
  expect(await rowsOf(flags.out)).toMatchObject([
    { reward: 1 },
    { error: expect.stringMatching(/timed out .*--reward-timeout/) },
  ]);
});

test('an edit of the module stops the job when a worker would load it, and it resumes', async () => {
  const source = `
    import { writeFileSync } from 'node:fs';
    export default { reward({ answer }) {
      if (answer !== 2) return 1;
      writeFileSync(process.env.MODULE, 'export default { reward: () => 7 };');
      process.exit();
    } };`;
  const env = scratchFile('reward.mjs', source);
  const flags = job({ env, n: 1, limit: 3, concurrency: 1 });
  expect(await tryRollout(flags, { env: { MODULE: env } })).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/reward.mjs, .* was changed.*RUN_MISMATCH/),
  });
  writeFileSync(env, source);
  expect(await rollout(flags)).toMatchObject({ storedTasks: 2, tasks: 3 });
  expect((await rowsOf(flags.out)).map(({ reward }) => reward)).toEqual([1, null, 1]);
});

test("a reward's own error keeps its backquotes, in a row and in a message", async () => {
  const source = "export default { mainThread: true, reward() { throw new Error('no `model`'); } };";
  const flags = job({ env: scratchFile('reward.mjs', source), 'max-failures': 2 });
  expect((await tryRollout(flags)).stderr).toMatch(/\(--max-failures\); the last: .*no `model`/);
  expect((await rowsOf(flags.out))[0].error).toContain('no `model`');
});
