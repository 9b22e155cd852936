// Other tools read the exports as they are, and TRL's trainers turn them back into the run's ids.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { Row } from '../../lib/text/record.js';
import { model, ROOT } from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { requirePython, runPython } from '../reference/python.js';
import { exported, group, rightThenWrong, runOf, scriptedRun, toolRun } from './support.js';

interface Found extends Record<'pandas' | 'duckdb' | 'datasets', Row[]> {
  step: { loss: number; moved: boolean; prepared: Record<string, number[]>[] } | null;
}

const TRAINERS: Record<string, string> = { sft: 'SFT', dpo: 'DPO', kto: 'KTO' };

const RAGGED = [
  { reward: null, answer: [], extra_info: { tags: [], deep: null } },
  {
    reward: 1,
    answer: ['a', 'b'],
    extra_info: { tags: [['x'], []], deep: { calls: [{ a: 1 }, { b: true }] } },
  },
  { reward: 0.5, answer: ['c'], extra_info: { deep: { calls: [] }, big: 2 ** 40 } },
];

/** pandas and DuckDB give JSON as text, and a struct has nulls where an object has no field. */
function plain(value: unknown): unknown {
  if (typeof value === 'string' && value.startsWith('{"')) return plain(JSON.parse(value));
  if (Array.isArray(value)) return value.map(plain);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, each]) => (each === null ? [] : [[key, plain(each)]])),
  );
}

test('pandas, DuckDB, datasets and TRL take the exports', { timeout: 600_000 }, async (context) => {
  const python = requirePython(context);
  const runs = {
    chat: await scriptedRun(rightThenWrong),
    text: await scriptedRun(rightThenWrong, { chat: false }),
    tools: await toolRun(),
    ragged: { run: await runOf(RAGGED.flatMap((row, i) => group(`${i}`, [row]))) },
  };
  const kinds = [
    ...(['chat', 'text', 'tools'] as const).flatMap(
      (name) =>
        [
          [name, { as: 'sft' }],
          [name, { as: 'dpo' }],
        ] as const,
    ),
    ['tools', { as: 'sft', tokenized: true }],
    ['chat', { as: 'kto' }],
    ['chat', { as: 'verl' }],
    ['ragged', { as: 'verl' }],
    ['tools', { as: 'verl-sft' }],
  ] as const;
  const folder = scratchFolder();
  const files = [];
  for (const [i, [name, flags]] of kinds.entries()) {
    const { rows } = await exported(runs[name].run, flags);
    for (const extension of i === 0 ? ['jsonl', 'jsonl.gz', 'parquet'] : ['jsonl', 'parquet']) {
      const path = join(folder, `${i}-${name}-${flags.as}.${extension}`);
      await exported(runs[name].run, { ...flags, out: path });
      files.push({ path, trainer: TRAINERS[flags.as] ?? null, name, rows });
    }
  }

  const script = join(ROOT, 'tests/export/trainers.py');
  const found = await runPython<Found[]>(python, [script], { model: model('qwen3'), files });

  for (const [i, { path, trainer, name, rows }] of files.entries()) {
    const { step, ...readers } = found[i];
    for (const [reader, read] of Object.entries(readers))
      expect.soft(plain(read), `${reader}, ${path}`).toEqual(plain(rows));
    if (!trainer || name === 'ragged') continue;
    expect(step?.loss, path).toBeGreaterThan(0);
    expect(step?.moved, path).toBe(true);
    expect(step?.prepared, path).toHaveLength(rows.length);
    // In both formats the trainer sees the same, so no struct has added nulls to a call.
    const twin = files.findIndex((file) => file.rows === rows);
    const idsOf = ({ step }: Found) =>
      step?.prepared.map((row) => [row.input_ids, row.labels, row.chosen_ids]);
    expect(idsOf(found[i]), path).toEqual(idsOf(found[twin]));

    for (const row of rows) {
      // KTO shuffles.
      const isIt = (each: Row) => each.task_id === row.task_id && each.sample === row.sample;
      const prepared = step?.prepared.find(isIt) ?? {};
      const { prompt_ids: prompt, completion_ids: ids } = runs[name].rowOf(
        row.task_id,
        row.sample ?? row.chosen_sample,
      );
      const start = prepared.labels?.findIndex((label) => label !== -100);
      expect(prepared.prompt_ids ?? prepared.input_ids.slice(0, start), path).toEqual(prompt);
      if (name === 'tools' && !row.input_ids) continue; // this template writes calls in a notation of its own
      const completion = prepared.chosen_ids ?? prepared.completion_ids ?? prepared.input_ids.slice(start);
      expect(completion.slice(0, ids.length), path).toEqual(ids); // the template adds a newline
      if (row.labels) expect(prepared.labels, path).toEqual(row.labels);
    }
  }
});
