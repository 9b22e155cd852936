// --limit on a run folder, whose order of rows depends on timing.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { job, newFolder, rollout, rowsOf } from '../cli/coppice.js';
import { group, runOf } from '../export/support.js';
import { expectRefusal, score } from '../score/support.js';

const FINISHED = ['11', '2', '10', '0', '3'];
const runIn = (order: string[]) => runOf(order.flatMap((id) => group(id, [1])));
const idsOf = (rows: { task_id: string }[]) => [...new Set(rows.map(({ task_id }) => task_id))];

test('score takes the lowest ids, also when the limit grows', async () => {
  const [run, out] = [await runIn(FINISHED), newFolder()];
  expect(idsOf((await score(run, { out, limit: 2 })).rows)).toEqual(['0', '2']);
  expect(idsOf((await score(run, { out, limit: 4 })).rows)).toEqual(['0', '2', '3', '10']);
  expect((await score(run, { out })).rows).toHaveLength(5);
});

test('a folder without limitBy opens, and is not extended under a limit', async () => {
  const [run, out] = [await runIn(['0', '11', '2', '10']), newFolder()];
  await score(run, { out, limit: 1 });
  const path = join(out, '_manifest.json');
  writeFileSync(path, readFileSync(path, 'utf8').replace(/,\s*"limitBy": "id"/, ''));
  await expectRefusal(score(run, { out, limit: 2 }), 'RUN_MISMATCH', 'in the order of their rows');
  expect(idsOf(await rowsOf(out))).toEqual(['0']);
});

test('a rollout takes the lowest ids', async () => {
  const flags = job({ data: await runIn(FINISHED), limit: 3, n: 1 });
  await rollout(flags);
  expect(idsOf(await rowsOf(flags.out))).toEqual(['0', '2', '3']);
});
