// The readers against files of pyarrow, pandas, DuckDB, datasets, openpyxl and XlsxWriter, and the Parquet samples in COPPICE_DATA.
import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { DataSource } from '../../lib/data/sources/source.js';
import { requirePython, runPython } from '../reference/python.js';
import { scratchFolder } from './scratch.js';
import { outcomesIn, rowsIn } from './sources.js';

const SCRIPT = fileURLToPath(new URL('write_inputs.py', import.meta.url));
const BAD_SCRIPT = fileURLToPath(new URL('write_bad_inputs.py', import.meta.url));

test('every file gives the rows that were written, or that pyarrow reads', async (context) => {
  const python = requirePython(context);
  if (!process.env.COPPICE_DATA) throw new Error('set COPPICE_DATA to the folder that holds parquet/');
  const folder = join(process.env.COPPICE_DATA, 'parquet');
  const samples = readdirSync(folder).flatMap((name) =>
    name.endsWith('.parquet') ? join(folder, name) : [],
  );
  expect(samples.length).toBeGreaterThanOrEqual(8);

  const expected = await runPython<Record<string, object[]>>(python, [SCRIPT, scratchFolder(), ...samples]);
  expect(Object.keys(expected)).toHaveLength(samples.length + 43);
  for (const [path, rows] of Object.entries(expected)) {
    const found = await rowsIn(path);
    expect.soft(found.length, basename(path)).toBe(rows.length);
    // Row by row, since a difference between whole tables takes minutes to print.
    const at = rows.findIndex((row, i) => !isDeepStrictEqual(found[i], row));
    expect.soft(found[at], `${basename(path)}, row ${at + 1}`).toEqual(rows[at]);
  }
});

test('a bad row of a binary file is reported and skipped, and a file beyond a limit is refused', async (context) => {
  const folder = scratchFolder();
  await runPython(requirePython(context), [BAD_SCRIPT, folder]);
  const options = { maxRowBytes: 2 ** 16 };
  const deep = "field 'meta': lists and objects are nested deeper than the limit of 128";
  const large = 'the row is larger than 65536 bytes (`maxRowSize`)';
  for (const [name, place, problem] of [
    ...['parquet', 'arrow'].flatMap((format) => [
      [`deep-json.${format}`, ', row 2', deep],
      [`long-text.${format}`, ', row 2', large],
      [`long-list.${format}`, ', row 2', large],
    ]),
    ['deep-list.parquet', ', row 2', deep],
    ['deep.xlsx', ':Sheet, row 3', deep.replace('meta', 'extra_info')],
    ['long-text.xlsx', ':Sheet, row 3', large],
    ...['openpyxl', 'xlsxwriter'].map((writer) => [
      `formula-${writer}.xlsx`,
      ':Sheet, row 3',
      'the formula in cell B3 has no saved value',
    ]),
  ]) {
    expect
      .soft(await outcomesIn(join(folder, name), options))
      .toMatchObject([
        { prompt: 'a' },
        expect.stringContaining(`${name}${place}: ${problem}`),
        { prompt: 'c' },
      ]);
  }
  for (const name of ['long-list.parquet', 'long-list.arrow'])
    expect((await outcomesIn(join(folder, name), options))[2]).toEqual({
      prompt: 'c',
      meta: [{ a: 3, b: 'x' }],
    });

  for (const [name, message] of Object.entries({
    'page.parquet': "page.parquet, field 'meta': a page takes more than 268435456 bytes",
    'batch.arrow': 'batch.arrow: a batch of rows takes more than 268435456 bytes',
    'schema.parquet': `in its schema: ${deep}`,
    'cut.arrow': 'not a whole, sound Arrow file',
    'cut.feather': 'not a whole, sound Arrow file',
    'cut.xlsx': 'not a whole, sound .xlsx file',
    'changed.xlsx': 'does not match its checksum',
    'two.xlsx': "has several sheets; name one of 'train', 'test', as in",
    'two.xlsx:dev': "no rows in a sheet called 'dev'",
    'arrays.npz': 'an archive of NumPy arrays',
    'archive.zip': 'a zip archive; unpack it',
  }))
    await expect.soft(rowsIn(join(folder, name))).rejects.toThrow(message);

  const sheets = ['train', 'test'].map((title) =>
    DataSource.open(join(folder, `two.xlsx:${title}`), options),
  );
  const [train, held] = await Promise.all(sheets);
  expect(train.fingerprint).not.toBe(held.fingerprint);
});
