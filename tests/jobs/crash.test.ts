// Real signals to real processes, and a disk that refuses.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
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
  const first = start('rollout', flags, { env });
  await halted();
  expect(await tryRollout(flags)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/another process is writing/),
  });
  first.child.kill('SIGKILL');
  await first.exit;
  expect(await rollout(flags)).toMatchObject({ tasks: 6 });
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
