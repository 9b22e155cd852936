import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { readRun } from '../../lib/data/run/parts.js';
import { DataSource } from '../../lib/data/sources/source.js';
import { compileTemplate } from '../../lib/data/tasks/prompt-template.js';
import { IdSet } from '../../lib/data/tasks/task-file.js';
import { collect, scratchFile, scratchFolder } from './scratch.js';
import { rowsIn } from './sources.js';

const OPTIONS = { maxRowBytes: 999 };

/** Each file holds one row, whose prompt is the file's name. */
function folderOf(...names: string[]): string {
  const folder = scratchFolder();
  for (const name of names) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify({ prompt: name }));
  }
  return folder;
}

const promptsIn = async (specs: string | string[]) => (await rowsIn(specs)).map(({ prompt }) => prompt);

test('a folder gives its data files in natural order, without notes, hidden files and runs', async () => {
  const data = ['a/train-2.jsonl', 'a/train-10.jsonl', 'b.jsonl'];
  const others = [
    'README.md',
    'dataset_info.json',
    '.cache/x.jsonl',
    '_temporary/0/b.jsonl',
    'out/_manifest.json',
    'out/part-0.jsonl',
  ];
  expect(await promptsIn(folderOf(...others, ...data))).toEqual(data);
});

test('a folder gives no row twice for a compressed copy, or for the workbook that a file was saved from', async () => {
  const folder = folderOf('a.jsonl', 'a.jsonl.zst', 'a.jsonl.gz', 'a.xlsx', 'b.jsonl.zst');
  expect(await promptsIn(folder)).toEqual(['a.jsonl', 'b.jsonl.zst']);
  expect(await promptsIn(folderOf('a.xlsx', '~$a.xlsx'))).toEqual(['a.xlsx']);
});

test('splits are mixed only when asked for', async () => {
  const folder = folderOf('data/train-00000-of-00001.jsonl', 'data/test-00000-of-00001.jsonl', 'x[1].csv');
  await expect(rowsIn(folder)).rejects.toThrow(/several splits \(test, train\).*data\/test-\*\.jsonl/);
  expect(await promptsIn([`${folder}/**/train*`, `${folder}/data/test-*`, `${folder}/x[1].csv`])).toEqual([
    'data/train-00000-of-00001.jsonl',
    'data/test-00000-of-00001.jsonl',
    'x[1].csv',
  ]);
  await expect(rowsIn(`${folder}/*.tsv`)).rejects.toThrow(/no file matches/);
  await expect(rowsIn([`${folder}/data/*`, `${folder}/**/test*`])).rejects.toThrow(/twice/);
  await expect(rowsIn(folderOf('a.jsonl', 'a.csv'))).rejects.toThrow(/several kinds/);
});

test("a fingerprint follows the files' bytes and order, and not their names", async () => {
  const of = async (...texts: string[]) =>
    (
      await DataSource.open(
        texts.map((text) => scratchFile('x', text)),
        OPTIONS,
      )
    ).fingerprint;
  expect(await of('a\n')).toBe(createHash('sha256').update('a\n').digest('hex'));
  expect(await of('a\n', 'b\n')).toBe(await of('a\n', 'b\n'));
  expect(await of('a\n', 'b\n')).not.toBe(await of('b\n', 'a\n'));
});

test.each(['v1-jsonl', 'v1-parquet'])('the run folder %s gives its rows and manifest', async (name) => {
  const folder = fileURLToPath(new URL(`../fixtures/runs/${name}`, import.meta.url));
  expect((await DataSource.open(folder, OPTIONS)).run?.job).toBe('rollout');
  expect(await rowsIn(folder)).toEqual(await collect(readRun(folder)));
});

test('ids that are alike as numbers stay apart', () => {
  const ids = ['0', '7', '07', '7.0', '8', String(2 ** 27 - 1), String(2 ** 27), 'a'];
  const set = new IdSet();
  expect([...ids, ...ids].map((id) => set.add(id))).toEqual([
    ...ids.map(() => true),
    ...ids.map(() => false),
  ]);
});

test('a Delta table is refused, since its files overlap', () =>
  expect(promptsIn(folderOf('a.jsonl', '_delta_log/0.json'))).rejects.toThrow('Delta table'));

test('a template leaves an empty cell empty, however its column is spelt', () => {
  const template = compileTemplate('{question}|{hint}|{meta.level}').fill;
  for (const meta of [null, { Level: null }, "{'level': None}"])
    expect(template({ Question: 'Why?', Hint: null, meta }, undefined)).toBe('Why?||');
  expect(() => template({ question: 'Why?', hint: null, meta: {} }, undefined)).toThrow('{meta.level}');
});
