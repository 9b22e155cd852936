import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, start } from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { requirePython, runPython } from './python.js';

test("pandas's episodes come back with NumPy's GAE and AW, in pandas and DuckDB", async ({ skip }) => {
  const python = requirePython({ skip });
  const folder = scratchFolder();
  const script = [join(ROOT, 'tests/reference/offline_tables.py'), folder];
  await runPython(python, [...script, 'write']);
  for (const [from, to] of [
    ['csv', 'parquet'],
    ['parquet', 'jsonl'],
    ['jsonl', 'csv'],
  ]) {
    const files = { data: join(folder, `in.${from}`), out: join(folder, `out.${to}`) };
    const { code, stderr } = await start('returns', { ...files, gamma: 0.9, lambda: 0.8, weights: 'aw' })
      .exit;
    expect(code, stderr).toBe(0);
  }
  const errors = Object.entries(await runPython<Record<string, number>>(python, [...script, 'check']));
  expect(errors).toHaveLength(6);
  for (const [name, error] of errors) expect(error, name).toBeLessThan(1e-6);
});
