// What may, and may not, decide which rows a job writes.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Tokenizer } from '../../lib/model/tokenizer.js';
import { job, manifestOf, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { open } from '../engine/support.js';
import { copyOf } from '../model/support.js';

const dataOf = (...prompts: unknown[]) =>
  scratchFile('tasks.jsonl', jsonl(prompts.map((prompt) => ({ prompt }))));
const idsOf = async (folder: string) => (await rowsOf(folder)).map(({ task_id }) => task_id);

test('a prompt that the template or the vocabulary refuses gives error rows', async () => {
  const flags = job({ data: dataOf('a', [{ role: 'narrator', content: 'x' }], [1, 99_999], 'b'), n: 1 });
  expect(await rollout(flags)).toMatchObject({ status: 'finished', errors: 2 });
  expect(await rowsOf(flags.out)).toMatchObject([
    { error: null },
    { finish_reason: 'error', error: expect.stringMatching(/^INVALID_PROMPT.*Unknown role/) },
    { finish_reason: 'error', error: expect.stringMatching(/^INVALID_PROMPT.*99999/) },
    { error: null },
  ]);
});

test("a template sees the run's start, whenever and wherever it is resumed", async () => {
  const model = copyOf('llama');
  writeFileSync(join(model, 'chat_template.jinja'), '{{ strftime_now("%d %b %Y %H:%M") }}');
  const flags = job({ model, n: 1 });
  const writeStart = (startedAt: string) =>
    writeFileSync(join(flags.out, '_manifest.json'), JSON.stringify({ ...manifestOf(flags.out), startedAt }));
  await rollout({ ...flags, limit: 1 }, { env: { TZ: 'Etc/GMT+12' } });
  const started = new Date(manifestOf(flags.out).startedAt ?? '').toUTCString().slice(5, 22);
  writeStart('2024-03-31T23:30:00.000Z');
  await rollout({ ...flags, limit: 2 }, { env: { TZ: 'Etc/GMT-14', LC_ALL: 'fr_FR.UTF-8' } });

  const { tokenizer } = await open(model);
  const prompts = (await rowsOf(flags.out)).map(({ prompt_ids }) => tokenizer.decode(prompt_ids ?? []));
  expect(await Promise.all(prompts)).toEqual([started, '31 Mar 2024 23:30']);

  writeStart('yesterday');
  expect(await tryRollout(flags)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/not the manifest/),
  });
});

test('a sample that the cache cuts short gets one warning; other cuts get none', async () => {
  const flags = { data: dataOf([1, 2], [3], Array(510).fill(1)), 'max-tokens': 100 };
  const tight = await rollout(job({ ...flags, 'cache-size': '64K' }));
  expect(tight.stderr.match(/warning: the cache cut a sample.*--cache-size/g)).toHaveLength(1);
  const roomy = await rollout(job(flags));
  expect(roomy.truncated).toBeGreaterThan(3);
  expect(roomy.stderr).not.toContain('warning');
});

const WITH_A_LONG_ROW = ['a', 'long '.repeat(30), 'b', 'c', 'd'];

test('a task stays in its shard when --max-row-size admits more rows', async () => {
  const flags = job({ data: dataOf(...WITH_A_LONG_ROW), n: 1, 'skip-bad-rows': true });
  await rollout({ ...flags, shard: '0/2', 'max-row-size': 100 });
  await rollout({ ...flags, shard: '1/2' });
  expect(await idsOf(flags.out)).toEqual(['0', '1', '2', '3', '4']);
});

test('a stored task that is now skipped does not stand in for a missing one', async () => {
  const flags = job({ data: dataOf(...WITH_A_LONG_ROW), n: 1, 'skip-bad-rows': true });
  await rollout({ ...flags, limit: 4 });
  expect(await rollout({ ...flags, 'max-row-size': 100 })).toMatchObject({
    status: 'finished',
    totalTasks: 5,
  });
  expect(await idsOf(flags.out)).toEqual(['0', '1', '2', '3', '4']);
});

test('a rollout warns of an answer that looks like a missing value', async () => {
  const data = scratchFile('tasks.csv', 'question,answer\nWhere?,Paris\nWhen?,#N/A\n');
  expect((await rollout(job({ data, env: 'token-f1', n: 1 }))).stderr).toContain("task '1' has '#N/A'");
});

test('a prompt that the job renders itself is rendered once for its group', async () => {
  const render = vi.spyOn(Tokenizer.prototype, 'renderInput');
  onTestFinished(() => render.mockRestore());
  const { tasks } = await rollout(job({ 'template-args': '{"enable_thinking":false}' }));
  expect(render).toHaveBeenCalledTimes(tasks);
});
