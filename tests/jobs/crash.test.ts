// Real signals to real processes, and a disk that refuses.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { job, newFolder, partsOf, rollout, rowsOf, start, taskFile, tryRollout } from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';

/** At task HALT_AT it touches HALT_FILE and hangs, which holds a job at a known place. */
const HALTING_REWARD = `
  import { writeFileSync } from 'node:fs';
  export default {
    async reward({ answer, tokens }) {
      if (answer - 1 >= process.env.HALT_AT) await new Promise(() => writeFileSync(process.env.HALT_FILE, ''));
      return tokens[0] % 2;
    },
  };`;

const until = (condition: () => boolean) => vi.waitUntil(condition, { timeout: 30_000, interval: 2 });

async function unbrokenRows(flags: ReturnType<typeof job>) {
  const out = newFolder();
  await rollout({ ...flags, out });
  return rowsOf(out);
}

function haltingJob() {
  const flags = job({ env: scratchFile('reward.mjs', HALTING_REWARD), concurrency: 1 });
  const env = { HALT_AT: '4', HALT_FILE: join(scratchFolder(), 'halted') };
  return { flags, env, halted: () => until(() => existsSync(env.HALT_FILE)) };
}

test.each(['parquet', 'jsonl'])(
  'a %s run killed again and again ends as an unbroken one does',
  async (format) => {
    const flags = job({ data: taskFile(100), env: scratchFile('reward.mjs', HALTING_REWARD), format });
    const hurried = { ...flags, concurrency: 6, 'commit-interval': 0.001 };
    const partCount = () => (existsSync(flags.out) ? partsOf(flags.out).length : 0);
    const env = { HALT_AT: '99', HALT_FILE: join(scratchFolder(), 'halted') };

    // With commits back to back, the kills land in the middle of them.
    for (const moreParts of [1, 2, 4]) {
      const target = partCount() + moreParts;
      const { child, exit } = start('rollout', hurried, { env });
      await until(() => partCount() >= target || existsSync(env.HALT_FILE));
      child.kill('SIGKILL');
      expect((await exit).code).toBeNull();
    }
    const survivors = (await rowsOf(flags.out)).length / 3;
    expect(survivors).toBeGreaterThan(0);

    expect(await rollout(flags)).toMatchObject({ status: 'finished', storedTasks: survivors, tasks: 100 });
    expect(await rowsOf(flags.out)).toEqual(await unbrokenRows(flags));
    expect(readdirSync(flags.out).filter((name) => name.startsWith('.'))).toEqual(['.huggingface.yaml']);
  },
);

test('shards of one folder, killed at random moments, end as one unbroken run does', async () => {
  const flags = job({ data: taskFile(151), seed: undefined, concurrency: 3, 'commit-interval': 0.001 });
  const delays = [0, 1].map(() => [20, 100, 300].map((longest) => Math.random() * longest));
  const summaries = await Promise.all(
    delays.map(async (own, shard) => {
      const env = { JOB_COMPLETION_INDEX: String(shard) };
      const lock = join(flags.out, `.lock-${shard}`);
      // The first kill comes while the folder is being made, and the others among commits.
      for (const [i, delay] of own.entries()) {
        const { child, exit } = start('rollout', { ...flags, shard: 'auto/2' }, { env });
        const [from, spoke] = [
          i === 0 ? until(() => existsSync(lock)) : exit,
          once(child.stderr as Readable, 'data'),
        ];
        await Promise.race([from, spoke]);
        await sleep(delay);
        child.kill('SIGKILL');
        expect((await exit).stderr).not.toMatch(/error|warning/);
      }
      return rollout({ ...flags, shard: 'auto/2' }, { env });
    }),
  );
  expect(summaries).toMatchObject([{ tasks: 76 }, { tasks: 75, seed: summaries[0].seed }]);
  const expected = await unbrokenRows({ ...flags, seed: summaries[0].seed, concurrency: 256 });
  expect(await rowsOf(flags.out), `killed after ${JSON.stringify(delays)} ms`).toEqual(expected);
});

test.each([
  ['SIGINT', 130],
  ['SIGTERM', 143],
] as const)('%s commits what is finished', async (signal, code) => {
  const { flags, env, halted } = haltingJob();
  const { child, exit } = start('rollout', flags, { env });
  await halted();
  expect(partsOf(flags.out)).toEqual([]);
  child.kill(signal);
  expect(await exit).toMatchObject({ code, stdout: expect.stringMatching(/^Interrupted with 4 of 6 tasks/) });

  expect(await rollout(flags)).toMatchObject({ storedTasks: 4, errors: 0 });
  expect(await rowsOf(flags.out)).toEqual(await unbrokenRows(flags));
});

test('a second writer is refused while the first lives, and only then', async () => {
  const { flags, env, halted } = haltingJob();
  // They start at once, on a folder that does not exist yet.
  const writers = [0, 1].map(() => start('rollout', flags, { env }));
  expect(await Promise.race(writers.map(({ exit }) => exit))).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/another process is writing/),
  });
  await halted();
  for (const { child } of writers) child.kill('SIGKILL');
  await Promise.all(writers.map(({ exit }) => exit));
  expect(await rollout(flags)).toMatchObject({ tasks: 6 });
  expect(await rowsOf(flags.out)).toEqual(await unbrokenRows(flags));
});

test('a disk that takes no more is exit 1 naming the path, and the run resumes', async () => {
  const flags = job({ data: taskFile(40), format: 'jsonl' });
  await rollout({ ...flags, limit: 2 });
  const wrapper = ['sh', '-c', 'ulimit -f 16 && exec "$@"', 'sh']; // room for the manifest, but not for a part
  const { code, stderr } = await tryRollout(flags, { wrapper });
  expect(code).toBe(1);
  expect(stderr).toContain(`cannot write ${join(flags.out, 'part-')}`);

  expect(await rollout(flags)).toMatchObject({ storedTasks: 2, tasks: 40 });
  expect(await rowsOf(flags.out)).toEqual(await unbrokenRows(flags));
});

test.for([
  ['_manifest.json', 4096],
  ['part-', 49_152],
] as const)('ENOSPC at %s is exit 1 naming it, and the run resumes', async ([name, bytes], { skip }) => {
  const [disk, copy] = [scratchFolder(), scratchFolder()];
  const smallDisk = ['--dev-bind', '/', '/', '--size', String(bytes), '--tmpfs', disk];
  if (!process.env.CI && spawnSync('bwrap', [...smallDisk, 'true']).status !== 0)
    skip('bubblewrap cannot mount a tmpfs');

  // The tmpfs ends with the process, so the folder is moved to a larger disk as it was left.
  const script = `"$@"; code=$?; cp -a '${disk}/.' '${copy}'; exit $code`;
  const flags = job({ data: taskFile(200), out: disk });
  const { code, stderr } = await tryRollout(
    { ...flags, concurrency: 3, 'commit-interval': 0.001 },
    { wrapper: ['bwrap', '--die-with-parent', ...smallDisk, 'sh', '-c', script, 'sh'] },
  );
  expect(code, stderr).toBe(1);
  expect(stderr).toMatch(new RegExp(`cannot write ${join(disk, name)}\\S*: ENOSPC`));

  const { storedTasks } = await rollout({ ...flags, out: copy });
  expect(storedTasks > 0).toBe(name === 'part-');
  expect(await rowsOf(copy)).toEqual(await unbrokenRows(flags));
});
