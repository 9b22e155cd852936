import {
  appendFileSync,
  copyFileSync,
  cpSync,
  readdirSync,
  readFileSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { checkResumable } from '../../lib/jobs/resume.js';
import {
  job,
  manifestOf,
  model,
  newFolder,
  partsOf,
  ROOT,
  rollout,
  rowsOf,
  tryRollout,
} from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';

test('a run without a seed grows with --limit, and whatever does not shape its rows may change', async () => {
  const flags = job({ env: 'math', seed: undefined });
  const { seed } = await rollout({ ...flags, limit: 2 });

  const moved = { data: join(scratchFolder(), 'moved.jsonl'), model: scratchFolder() };
  copyFileSync(flags.data, moved.data);
  cpSync(model('llama'), moved.model, { recursive: true });
  const resumed = await rollout({ ...flags, ...moved, threads: 2, 'cache-size': '8M', 'reward-timeout': 9 });
  expect(resumed).toMatchObject({ status: 'finished', seed, storedTasks: 2, tasks: 6, samples: 18 });

  const unbroken = { ...flags, seed, out: newFolder() };
  expect(await rollout(unbroken)).toMatchObject({
    meanReward: resumed.meanReward,
    meanTokens: resumed.meanTokens,
  });
  expect(await rowsOf(flags.out)).toEqual(await rowsOf(unbroken.out));
});

test('every other change is refused by name, and leaves the folder as it was', async () => {
  const env = scratchFile('reward.mjs', 'export default { reward: () => 1 };');
  const flags = job({ env, limit: 4 });
  await rollout(flags);
  const snapshot = () =>
    readdirSync(flags.out).map((name) => [name, readFileSync(join(flags.out, name), 'hex')]);
  const before = snapshot();
  const refused = (message: RegExp) => ({ code: 2, stdout: '', stderr: expect.stringMatching(message) });

  expect(await tryRollout({ ...flags, limit: 5, model: model('qwen2') })).toEqual(
    refused(/the model .*llama, now .*qwen2/),
  );
  expect(await tryRollout({ ...flags, keep: 'none' })).toEqual(refused(/--keep was .*question.*, now \[\]/));

  const changes = {
    format: 'jsonl',
    limit: 3,
    shard: '0/2',
    n: 2,
    'max-tokens': 9,
    temperature: 0.5,
    'top-k': 2,
    'top-p': 0.9,
  };
  const more = { 'min-p': 0.1, stop: 'x', seed: 1, 'no-chat': true, map: 'id=answer' } as const;
  const estimator = { advantage: 'passAtK', 'advantage-options': '{"k":2}' };
  appendFileSync(flags.data, '{"question":"more","answer":0}\n');
  appendFileSync(env, '// edited');
  const exit = await tryRollout({ ...flags, ...changes, ...more, ...estimator });
  expect(exit).toEqual(
    refused(/--temperature was 1, now 0.5.*tasks.jsonl has changed.*reward.mjs has changed/),
  );
  for (const name of Object.keys({ ...changes, ...more, ...estimator }))
    expect(exit.stderr).toContain(`--${name}`);
  expect(snapshot()).toEqual(before);
});

test.each([
  ['balancedDrop', {}],
  ['gtpoTrajectory', { maxEntropy: 100 }],
])('--advantage %s gives the same rows across a resume', async (advantage, advantageOptions) => {
  const env = scratchFile('reward.mjs', 'export default { reward: ({ tokens }) => (tokens[0] % 5) ** 4 };');
  const flags = job({ env, n: 5, advantage, 'advantage-options': JSON.stringify(advantageOptions) });
  await rollout({ ...flags, limit: 2 });
  await rollout({ ...flags, concurrency: 1 });
  expect(manifestOf(flags.out).settings).toMatchObject({ advantage, advantageOptions });

  const unbroken = { ...flags, out: newFolder() };
  await rollout(unbroken);
  const rows = await rowsOf(flags.out);
  expect(rows).toEqual(await rowsOf(unbroken.out));
  expect(rows.some((row) => row.advantage || row.token_advantages?.some(Boolean))).toBe(true);
});

test('shards that run at once add up to the whole', async () => {
  const flags = job({ seed: undefined, limit: 5 });
  const shards = await Promise.all(['0/2', '1/2'].map((shard) => rollout({ ...flags, shard })));
  expect(shards).toMatchObject([{ tasks: 3 }, { tasks: 2, seed: shards[0].seed }]);

  const whole = { ...flags, seed: shards[0].seed, out: newFolder() };
  await rollout(whole);
  expect(await rowsOf(flags.out)).toEqual(await rowsOf(whole.out));
});

test('a damaged part is not read, and is computed again', async () => {
  const flags = job();
  await rollout({ ...flags, limit: 3 });
  await rollout(flags);
  const rows = await rowsOf(flags.out);
  truncateSync(partsOf(flags.out)[0], 100);

  await expect(rowsOf(flags.out)).rejects.toThrow(/does not match its checksum/);
  expect(await rollout(flags)).toMatchObject({
    storedTasks: 3,
    stderr: expect.stringMatching(/warning: .* is damaged/),
  });
  expect(await rowsOf(flags.out)).toEqual(rows);
});

test('failing rewards stop the job, and --retry-errors mends their groups', async () => {
  const source = `export default { reward({ answer }) { if (answer > process.env.WORKS_UP_TO) throw 'down'; return 1; } };`;
  const flags = job({ env: scratchFile('reward.mjs', source), concurrency: 3, 'max-failures': 2 });
  expect(await tryRollout(flags, { env: { WORKS_UP_TO: '1' } })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/2 failed groups in a row.*--max-failures.*down/),
  });
  const errors = (await rowsOf(flags.out)).filter((row) => row.error !== null && row.reward === null).length;
  expect(errors).toBeGreaterThanOrEqual(6);

  expect(await rollout(flags)).toMatchObject({ tasks: 6, errors, meanReward: 1 });
  expect(await rollout({ ...flags, 'retry-errors': true })).toMatchObject({
    storedTasks: 6 - errors / 3,
    errors: 0,
  });
  expect((await rowsOf(flags.out)).map(({ reward }) => reward)).toEqual(Array(18).fill(1));
});

// These folders stand for what users have on disk. They are never made again.
describe.each(['parquet', 'jsonl'])('a stored %s run of format version 1', (format) => {
  const stored = join(ROOT, 'tests/fixtures/runs', `v1-${format}`);
  const flags = {
    data: 'tests/fixtures/runs/tasks.jsonl',
    env: 'tests/fixtures/runs/reward.mjs',
    n: 2,
    keep: 'all',
    format,
  };

  test('is read', async () => {
    const lines = partsOf(join(ROOT, 'tests/fixtures/runs/v1-jsonl')).flatMap((path) =>
      readFileSync(path, 'utf8').trim().split('\n'),
    );
    const rows = await rowsOf(stored);
    expect(rows).toHaveLength(4);
    expect(rows).toEqual(expect.arrayContaining(lines.map((line) => JSON.parse(line))));
    expect(rows[0]).toMatchObject({ task_id: '9007199254740993', level: 1, tags: ['easy'] });
  });

  test('has the advantages of GRPO, though its manifest does not say so', () => {
    const manifest = manifestOf(stored);
    expect(() => checkResumable('run', manifest, { ...manifest, settings: { advantage: 'rloo' } })).toThrow(
      /`advantage` was grpo, now rloo/,
    );
  });

  test('is resumed', async () => {
    const out = newFolder();
    cpSync(stored, out, { recursive: true });
    expect(await rollout(job({ ...flags, out, seed: undefined }))).toMatchObject({
      storedTasks: 2,
      tasks: 3,
      seed: 7,
    });
    expect((await rowsOf(out)).slice(0, 4)).toEqual(await rowsOf(stored));
  });
});

test('a folder from a newer release, or from another command, is refused', async () => {
  const manifest = manifestOf(join(ROOT, 'tests/fixtures/runs/v1-jsonl'));
  expect(() => checkResumable('run', { ...manifest, job: 'score' }, manifest)).toThrow(
    /was score, now rollout/,
  );

  const folder = scratchFolder();
  await expect(rowsOf(folder)).rejects.toThrow(/not a run folder/);
  writeFileSync(join(folder, '_manifest.json'), JSON.stringify({ ...manifest, formatVersion: 2 }));
  await expect(rowsOf(folder)).rejects.toMatchObject({
    code: 'RUN_MISMATCH',
    message: expect.stringMatching(/upgrade/),
  });
});
