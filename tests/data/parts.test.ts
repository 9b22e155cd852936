import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { writeAtomically } from '../../lib/core/files.js';
import {
  type Column,
  ColumnSurvey,
  FORMATS,
  type RunRow,
  STANDARD_COLUMNS,
} from '../../lib/data/run/columns.js';
import { Parts } from '../../lib/data/run/parts.js';
import { recoverShard } from '../../lib/data/run/writer.js';
import { sampleRow } from './rows.js';
import { collect, scratchFolder } from './scratch.js';

async function allRows(parts: Parts): Promise<RunRow[]> {
  return (await Promise.all((await parts.list()).map((part) => collect(parts.read(part))))).flat();
}

async function recover(parts: Parts, shard: number, dropErrors = false) {
  const groups: string[] = [];
  const warnings: string[] = [];
  const next = await recoverShard(parts, shard, {
    dropErrors,
    onGroup: (rows) => groups.push(rows.map((row) => row.task_id).join('')),
    onWarning: (message) => warnings.push(message),
  });
  return { groups, warnings, next };
}

describe.each(FORMATS)('%s parts', (format) => {
  const open = (kept: Column[] = []) =>
    new Parts(scratchFolder(), { format, columns: [...STANDARD_COLUMNS, ...kept] });

  test('give back every bit, with nulls and empty lists apart', async () => {
    const parts = open();
    const failed = {
      prompt_ids: null,
      completion_ids: [],
      logprobs: null,
      text: '',
      reward: null,
      reward_parts: null,
    };
    const rows = [sampleRow('a', 0), sampleRow('a', 1, { ...failed, error: 'no' })];
    await parts.write(0, 0, [
      { ...rows[0], logprobs: Float32Array.of(-0.1, -1e-30), sampling_logprobs: [-0, -2.5] },
      rows[1],
    ]);
    expect(await allRows(parts)).toEqual(rows);
  });

  test('hold more than one batch', async () => {
    const parts = open();
    const ids = Array.from({ length: 40_000 }, (_, i) => (i * 7919) % 150_000);
    const rows = Array.from({ length: 20 }, (_, i) => sampleRow(`t${i}`, 0, { prompt_ids: ids }));
    await parts.write(0, 0, rows);
    expect(JSON.stringify(await allRows(parts)) === JSON.stringify(rows)).toBe(true);
  });

  test('keep input columns under types that fit the whole input', async () => {
    const input = [
      { n: 1, x: 1, mixed: 18, any: 'text', flag: true, Text: 'clash', 'a.b': null },
      { n: 2 ** 40, x: 0.5, mixed: '1/2', any: { deep: [1] }, late: [{ role: 'user' }] },
    ];
    const survey = new ColumnSurvey();
    for (const row of input) survey.add(row);
    const kept = survey.kept('all');
    expect(kept.map(({ name, type }) => `${name}:${type}`).join(' ')).toBe(
      'n:int64 x:float64 mixed:string any:json flag:bool input_Text:string a_b:string late:json',
    );

    const parts = open(kept);
    for (const [i, row] of input.entries()) {
      const cells = kept.map(({ name, source }) => [name, row[source as keyof typeof row]]);
      await parts.write(0, i, [sampleRow('t', i, Object.fromEntries(cells))]);
    }
    expect(await allRows(parts)).toMatchObject([
      { n: 1, x: 1, mixed: '18', any: 'text', flag: true, input_Text: 'clash', a_b: null, late: null },
      { n: 2 ** 40, x: 0.5, mixed: '1/2', any: { deep: [1] }, flag: null, late: [{ role: 'user' }] },
    ]);
  });

  test.each<[string, (bytes: Buffer) => Buffer]>([
    ['emptied', () => Buffer.alloc(0)],
    ['cut after a line', (bytes) => bytes.subarray(0, bytes.indexOf('\n') + 1)],
    ['changed in one bit', (bytes) => Buffer.from(bytes.map((byte, i) => (i === 50 ? byte ^ 1 : byte)))],
  ])('are set aside when %s', async (_, damage) => {
    const parts = open();
    await parts.write(0, 0, [sampleRow('a', 0), sampleRow('a', 1), sampleRow('b', 0)]);
    await parts.write(0, 1, [sampleRow('c', 0), sampleRow('c', 1)]);
    const [, victim] = await parts.list();
    writeFileSync(parts.path(victim), damage(readFileSync(parts.path(victim))));

    expect(await recover(parts, 0)).toEqual({
      groups: ['aa', 'b'],
      warnings: [expect.stringContaining(victim.name)],
      next: 2,
    });
    expect(await parts.list()).toHaveLength(1);
    expect(readdirSync(parts.folder)).toContain(`.${victim.name}.damaged`);
  });

  test('lose whole groups with errors on request, in their own shard only', async () => {
    const parts = open();
    const good = [sampleRow('b', 0), sampleRow('b', 1)];
    const other = sampleRow('d', 0, { error: 'no' });
    await parts.write(0, 0, [sampleRow('a', 0), sampleRow('a', 1, { error: 'no' }), ...good]);
    await parts.write(0, 1, [sampleRow('c', 0, { error: 'no' })]);
    await parts.write(1, 0, [other]);
    for (const shard of [0, 1])
      writeFileSync(join(parts.folder, `.part-0000${shard}-00002.${format}.tmp`), 'half');

    expect(await recover(parts, 0, true)).toMatchObject({ groups: ['bb'], warnings: [] });
    expect(await recover(parts, 0)).toMatchObject({ groups: ['bb'], warnings: [] });
    expect(await allRows(parts)).toEqual([...good, other]);
    expect(readdirSync(parts.folder).filter((name) => name.endsWith('.tmp'))).toEqual([
      `.part-00001-00002.${format}.tmp`,
    ]);
  });
});

test('a write that fails leaves the old file and no other', async () => {
  const folder = scratchFolder();
  const path = join(folder, 'file');
  await writeAtomically(path, 'old');
  function* untilFull() {
    yield Buffer.from('new');
    throw Object.assign(new Error('ENOSPC: no space left on device'), { syscall: 'write' });
  }
  await expect(writeAtomically(path, untilFull())).rejects.toMatchObject({
    code: 'IO_ERROR',
    message: `cannot write ${path}: ENOSPC: no space left on device`,
  });
  expect(readdirSync(folder)).toEqual(['file']);
  expect(readFileSync(path, 'utf8')).toBe('old');
});

test.for(['string', 'json'] as const)("Parquet holds a group's long prompt once, as %s", async (type) => {
  const text = randomBytes(2 ** 21).toString('base64');
  const prompt = type === 'json' ? [text] : text;
  const columns = [...STANDARD_COLUMNS, { name: 'prompt', type }];
  const parts = new Parts(scratchFolder(), { format: 'parquet', columns });
  const group = [0, 1, 2].map((sample) => ({ ...sampleRow('a', sample), prompt }));
  await parts.write(0, 0, group);
  expect(statSync(parts.path((await parts.list())[0])).size).toBeLessThan(1.1 * text.length);
  expect((await allRows(parts)).map((row) => String(row.prompt) === text)).toEqual([true, true, true]);
});
