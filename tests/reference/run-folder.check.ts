// pandas, DuckDB and datasets read a run folder as it is, and find what readRun finds.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { RunRow } from '../../lib/data/run/columns.js';
import { FORMATS } from '../../lib/data/run/columns.js';
import { job, manifestOf, newFolder, ROOT, rollout, rowsOf } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { CONVERSATION, logOf, scoreCommand } from '../score/support.js';
import { requirePython, runPython } from './python.js';

// The first part has nothing but nulls and empty lists where the second has values, and the other way round.
const TASKS = [
  { id: 'long', question: 'x y '.repeat(600), answer: 1 },
  {
    id: 'plain',
    question: 'Größe 🌳',
    answer: '1/2',
    level: 2 ** 40,
    weight: 0.5,
    hard: true,
    Text: 'clash',
  },
  { id: 'nested', question: 'a', answer: 3, level: 2, weight: 2, hard: false, extra: { tags: ['a'], n: 1 } },
];
const REWARD = 'export default { reward: ({ tokens }) => ({ odd: tokens[0] % 2, fixed: 0.1 }) };';

test.for(FORMATS)('a %s run', { timeout: 180_000 }, async (format, context) => {
  const python = requirePython(context);
  const data = scratchFile('tasks.jsonl', jsonl(TASKS));
  const flags = job({ data, env: scratchFile('reward.mjs', REWARD), keep: 'all', format });
  await rollout({ ...flags, limit: 1 });
  await rollout(flags);
  // What a killed writer and a damaged part leave behind.
  for (const name of [
    '.lock-0',
    `.part-00000-00002.${format}.tmp`,
    `.part-00000-00003-0.${format}.damaged`,
  ]) {
    writeFileSync(join(flags.out, name), 'junk');
  }

  // The same rows with every column that scoring adds, and a log scored without a model.
  const [rescored, judged] = [newFolder(), newFolder()];
  const models = { model: flags.model, 'ref-model': flags.model, 'behavior-model': flags.model };
  await scoreCommand({ data: flags.out, out: rescored, format, advantage: 'reinforcePlusPlus', ...models });
  const log = logOf([
    { id: 'chat', messages: CONVERSATION, reward: 0.5, values: [0.25] },
    { id: 'pair', chosen: 'It is 1', rejected: 'It is 2' },
  ]);
  await scoreCommand({ data: log, out: judged, format });

  const folders = [flags.out, rescored, judged];
  const script = join(ROOT, 'tests/reference/read_run_folder.py');
  const found = await runPython<Record<string, RunRow[]>[]>(python, [script, ...folders]);
  for (const [i, folder] of folders.entries()) await expectSameRows(folder, found[i]);
});

async function expectSameRows(folder: string, found: Record<string, RunRow[]>): Promise<void> {
  const expected = await rowsOf(folder);
  const jsonColumns = manifestOf(folder).columns.filter(({ type }) => type === 'json');

  expect(Object.keys(found)).toEqual(['pandas', 'duckdb', 'datasets']);
  for (const [reader, rows] of Object.entries(found)) {
    for (const row of rows) {
      // Some readers give JSON as text.
      for (const { name } of jsonColumns)
        if (typeof row[name] === 'string') row[name] = JSON.parse(row[name]);
    }
    rows.sort((a, b) => a.task_id.localeCompare(b.task_id) || a.sample - b.sample);
    expect.soft(rows, reader).toEqual(expected);
  }
}
