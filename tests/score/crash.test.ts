// Real signals to `coppice score`.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { model, newFolder, partsOf, rowsOf, start } from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';
import { arithmeticLog, logOf, score, scoreCommand } from './support.js';

const until = (condition: () => boolean) => vi.waitUntil(condition, { timeout: 30_000, interval: 1 });

test('killed at random moments of both phases, a run ends as an unbroken one does', {
  timeout: 90_000,
}, async () => {
  const data = logOf(arithmeticLog(61).map((row, i) => ({ ...row, reward: (i * i) % 7 })));
  const job = { model: model('qwen3'), threads: 1, advantage: 'reinforcePlusPlus' };
  const flags = { ...job, data, out: newFolder(), concurrency: 3, 'commit-interval': 0.001 };
  const parts = () => (existsSync(flags.out) ? partsOf(flags.out) : []);
  const hasMore = (before: string[]) => parts().length > before.length;
  // Only the second phase takes a part's name away.
  const hasRewritten = (before: string[]) => !existsSync(before[0]);

  for (const isDue of [hasMore, hasMore, hasRewritten]) {
    const before = parts();
    const { child, exit } = start('score', flags);
    await until(() => isDue(before) || child.exitCode !== null);
    await sleep(5 * Math.random());
    child.kill('SIGKILL');
    await exit;
  }
  expect((await scoreCommand(flags)).storedTasks).toBeGreaterThan(0);
  expect(await rowsOf(flags.out)).toEqual((await score(data, job)).rows);
  expect(readdirSync(flags.out).filter((name) => /^\.(lock|spool)|\.tmp$/.test(name))).toEqual([]);
});

test('SIGINT commits the finished groups, and a second writer is refused meanwhile', async () => {
  const halted = join(scratchFolder(), 'halted');
  const env = scratchFile(
    'reward.mjs',
    `import { existsSync, writeFileSync } from 'node:fs';
     const path = ${JSON.stringify(halted)};
     export default { reward: ({ answer }) => answer === 5 && !existsSync(path) ? new Promise(() => writeFileSync(path, '')) : 1 };`,
  );
  const [data, out] = [logOf(arithmeticLog(7)), newFolder()];
  const { child, exit } = start('score', { data, out, env, concurrency: 1 });
  await until(() => existsSync(halted));
  await expect(score(data, { out, env })).rejects.toMatchObject({ code: 'RUN_LOCKED' });
  child.kill('SIGINT');
  expect(await exit).toMatchObject({ code: 130, stdout: expect.stringContaining('Interrupted with 4 of 7') });
  expect(await score(data, { out, env })).toMatchObject({ status: 'finished', storedTasks: 4, samples: 21 });
});

test('a disk without room for the scattered rows is exit 1, and the run resumes', async () => {
  const flags = { data: logOf(arithmeticLog(200)), out: newFolder() };
  const wrapper = ['sh', '-c', 'ulimit -f 16 && exec "$@"', 'sh'];
  expect(await start('score', flags, { wrapper }).exit).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`cannot write a temporary file in ${flags.out}`),
  });
  expect(await score(flags.data, { out: flags.out })).toMatchObject({ status: 'finished', samples: 600 });
});
