// The code reward against HumanEval's reference solutions, from the folder in COPPICE_DATA.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { beforeEach, expect, test } from 'vitest';
import { code } from '../../../lib/envs/code/index.js';
import { fenced, needsBubblewrap, rewardOf } from './support.js';

type Row = { task_id: string; prompt: string; canonical_solution: string };

function readRows(): Row[] {
  const folder = process.env.COPPICE_DATA;
  if (!folder) throw new Error('set COPPICE_DATA to the folder that holds HumanEval.jsonl.gz');
  const text = gunzipSync(readFileSync(join(folder, 'HumanEval.jsonl.gz'))).toString();
  return text
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

/** The ids of the rows that do not get `expected`. Every other row is answered as a chat model would. */
async function exceptions(bodyOf: (row: Row) => string, expected: number): Promise<string[]> {
  const [env, rows] = [code(), readRows()];
  expect(rows).toHaveLength(164);
  await env.setUp?.();
  const found: string[] = [];
  const queue = rows.entries();
  const work = async () => {
    for (const [i, row] of queue) {
      const text = i % 2 ? fenced(row.prompt + bodyOf(row)) : bodyOf(row);
      if ((await rewardOf(env, row, text)) !== expected) found.push(row.task_id);
    }
  };
  await Promise.all([work(), work()]);
  return found;
}

beforeEach(needsBubblewrap);

test('every reference solution passes', async () => {
  expect(await exceptions((row) => row.canonical_solution, 1)).toEqual([]);
});

test('every emptied body fails', async () => {
  expect(await exceptions(() => '    pass\n', 0)).toEqual([]);
});
