import { copyFileSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { asyncBufferFromFile, parquetReadObjects } from 'hyparquet';
import { expect, test } from 'vitest';
import { fileFingerprint } from '../../lib/core/hash.js';
import { Spool } from '../../lib/data/export/spool.js';
import { runExportJob } from '../../lib/jobs/export/export.js';
import { type Flags, partsOf, start } from '../cli/coppice.js';
import { collect, scratchFile, scratchFolder } from '../data/scratch.js';
import { exported, group, runOf } from './support.js';

/** Runs the command with the run folder after its flags. */
function command(run: string, flags: Flags, before = '') {
  return start('export', flags, { wrapper: ['sh', '-c', `${before} exec "$@" "$0"`, run] }).exit;
}

test('the spool sorts stably through many segments, and leaves no file', async () => {
  const folder = scratchFolder();
  const spool = new Spool<string>(folder, 20_000);
  const entries = Array.from({ length: 1001 }, (_, i) => [
    `${(i * 37) % 101}`,
    `${i}\r\n${'🌳'.repeat(i % 70)}`,
  ]);
  for (const [key, value] of entries) await spool.add(value, key);
  expect(readdirSync(folder)).toEqual([]);
  expect(await collect(spool.sorted())).toEqual(entries.sort(([a], [b]) => a.localeCompare(b)));
  await spool.close();
});

test('each format holds the same rows, whatever order the tasks finished in', async () => {
  const long = (id: number) => ({ reward: 1, text: `${id}`.padEnd(200_000, 'é') }); // several batches
  const groups = Array.from({ length: 13 }, (_, id) => group(`${id}`, [long(id), 0]));
  const runs = [await runOf(groups.flat()), await runOf(groups.flat().reverse(), { format: 'parquet' })];
  const { rows, text } = await exported(runs[0]);
  expect(rows.map((row) => row.task_id)).toEqual(groups.map((_, id) => `${id}`));
  expect(text).toContain('"reward":1.0}');

  const folder = scratchFolder();
  const pathOf = (i: number, extension: string) => join(folder, 'new', `${i}.${extension}`);
  for (const extension of ['jsonl', 'jsonl.gz', 'parquet']) {
    for (const [i, run] of runs.entries()) await exported(run, { out: pathOf(i, extension) });
    expect(readFileSync(pathOf(0, extension)).equals(readFileSync(pathOf(1, extension)))).toBe(true);
  }
  expect(readFileSync(pathOf(0, 'jsonl'), 'utf8')).toBe(text);
  expect(gunzipSync(readFileSync(pathOf(0, 'jsonl.gz'))).toString()).toBe(text);
  const stored = await parquetReadObjects({ file: await asyncBufferFromFile(pathOf(0, 'parquet')) });
  expect(stored).toEqual(rows.map((row) => ({ ...row, sample: 0n })));
});

test('an input is never replaced, under any name', async () => {
  const data = scratchFile('log.jsonl', '{}\n');
  const [link, moved] = ['link.jsonl', 'moved.jsonl'].map((name) => join(scratchFolder(), name));
  symlinkSync(data, link);
  copyFileSync(data, moved);
  const madeFrom = (name: string, fingerprint = '') =>
    runOf(group('a', [1]), { sources: { data: { name, fingerprint } } });
  for (const [run, out] of [
    [await madeFrom(data), link],
    [await madeFrom(dirname(data)), data],
    [await madeFrom(join(dirname(data), '*.jsonl')), data],
    [await madeFrom('elsewhere.jsonl', await fileFingerprint(data)), moved],
  ]) {
    await expect(exported(run, { out })).rejects.toThrow('is an input of the run');
  }
  const run = await madeFrom(data);
  for (const out of [partsOf(run)[0], join(run, 'new/sft.parquet')])
    await expect(exported(run, { out })).rejects.toThrow('is inside the run');
});

test('an export that is empty, damaged, interrupted or out of room leaves the earlier one', async () => {
  const out = scratchFile('sft.jsonl', 'earlier');
  const run = await runOf(group('a', [{ reward: 1, text: 'x'.repeat(9000) }]));
  const empty = await command(run, { as: 'sft', out, 'min-reward': 2 });
  expect(empty).toMatchObject({ code: 2, stderr: expect.stringContaining('1 under --min-reward') });
  const full = await command(run, { as: 'sft', out }, 'ulimit -f 4;');
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining(`cannot write ${out}`) });
  const observer = { onWarning() {}, print: async () => true, onWrite: () => AbortSignal.abort() };
  await expect(runExportJob({ runs: [run], as: 'sft', out }, observer)).rejects.toThrow('interrupted');
  writeFileSync(partsOf(run)[0], 'junk');
  await expect(exported(run, { out })).rejects.toThrow('checksum');
  await expect(exported(await runOf([]), { out })).rejects.toThrow('there are no rows');
  expect([readdirSync(dirname(out)), readFileSync(out, 'utf8')]).toEqual([['sft.jsonl'], 'earlier']);
});

test('standard output holds the rows or the JSON summary, and never both', async () => {
  const run = await runOf([...group('a', [1, 0]), ...group('b', [1, 1])]);
  const printed = await command(run, { as: 'dpo', pairs: 'all' });
  expect(JSON.parse(printed.stdout)).toMatchObject({ chosen: 'text 0', rejected: 'text 1' });
  expect(printed.stderr).toMatch(
    /1 dpo row of text\n {2}kept 1 of 2 groups; left out:\n +1 {2}with equal rewards/,
  );
  const out = join(scratchFolder(), 'dpo.parquet');
  const { stdout } = await command(run, { as: 'dpo', out, json: true });
  expect(JSON.parse(stdout)).toMatchObject({
    out,
    rows: 1,
    samples: { read: 4, kept: 2, dropped: { tie: 2 } },
  });
});
