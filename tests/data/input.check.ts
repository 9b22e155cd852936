// The readers against files of pyarrow, pandas, DuckDB and datasets, and the Parquet samples in COPPICE_DATA.
import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { requirePython, runPython } from '../reference/python.js';
import { scratchFolder } from './scratch.js';
import { rowsIn } from './sources.js';

const SCRIPT = fileURLToPath(new URL('write_inputs.py', import.meta.url));

test('every file gives the rows that were written, or that pyarrow reads', async (context) => {
  const python = requirePython(context);
  if (!process.env.COPPICE_DATA) throw new Error('set COPPICE_DATA to the folder that holds parquet/');
  const folder = join(process.env.COPPICE_DATA, 'parquet');
  const samples = readdirSync(folder).flatMap((name) =>
    name.endsWith('.parquet') ? join(folder, name) : [],
  );
  expect(samples.length).toBeGreaterThanOrEqual(8);

  const expected = await runPython<Record<string, object[]>>(python, [SCRIPT, scratchFolder(), ...samples]);
  expect(Object.keys(expected)).toHaveLength(samples.length + 22);
  for (const [path, rows] of Object.entries(expected)) {
    const found = await rowsIn(path);
    expect.soft(found.length, basename(path)).toBe(rows.length);
    // Row by row, since a difference between whole tables takes minutes to print.
    const at = rows.findIndex((row, i) => !isDeepStrictEqual(found[i], row));
    expect.soft(found[at], `${basename(path)}, row ${at + 1}`).toEqual(rows[at]);
  }
});
