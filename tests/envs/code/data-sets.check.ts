// The code reward on HumanEval and MBPP, from the folder in COPPICE_DATA.
// COPPICE_SWEEP=1 tries each cheat on every task, and gives each of MBPP's assertions its own sandbox.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { beforeEach, expect, test } from 'vitest';
import { code } from '../../../lib/envs/index.js';
import { CHEATS } from './cheats.js';
import { fenced, needsBubblewrap, rewardOf } from './support.js';

type Row = { task_id: string | number };
type HumanEval = Row & { prompt: string; canonical_solution: string; entry_point: string };
type Mbpp = Row & { code: string; test_list: string[] };

const isSweep = Boolean(process.env.COPPICE_SWEEP);
const env = code({ timeLimitMs: 120_000 });

function readRows<Read>(name: string, count: number): Read[] {
  const folder = process.env.COPPICE_DATA;
  if (!folder) throw new Error(`set COPPICE_DATA to the folder that holds ${name}`);
  const bytes = readFileSync(join(folder, name));
  const lines = (name.endsWith('.gz') ? gunzipSync(bytes) : bytes).toString().trim().split('\n');
  expect(lines).toHaveLength(count);
  return lines.map((line) => JSON.parse(line));
}
const humanEval = () => readRows<HumanEval>('HumanEval.jsonl.gz', 164);
const mbpp = () => readRows<Mbpp>('mbpp.jsonl', 427);

/** The ids of the rows that do not get `expected`. */
async function exceptions<Read extends Row>(
  rows: Read[],
  textOf: (row: Read, i: number) => string,
  expected: number,
) {
  await env.setUp?.();
  const found: Row['task_id'][] = [];
  const queue = rows.entries();
  const work = async () => {
    for (const [i, row] of queue) {
      if ((await rewardOf(env, row, textOf(row, i))) !== expected) found.push(row.task_id);
    }
  };
  await Promise.all([work(), work()]);
  return found;
}

/** Every other row is answered as a chat model would. */
const answer = (row: HumanEval, body: string, i: number) => (i % 2 ? fenced(row.prompt + body) : body);

function namesUnderTest(row: HumanEval | Mbpp): string[] {
  if ('entry_point' in row) return [row.entry_point];
  const defined = Array.from(row.code.matchAll(/^def (\w+)/gm), ([, name]) => name);
  return defined.filter((name) => row.test_list[0].includes(name));
}

beforeEach(needsBubblewrap);

test("HumanEval's reference solutions pass", async () => {
  expect(await exceptions(humanEval(), (row, i) => answer(row, row.canonical_solution, i), 1)).toEqual([]);
});

test("HumanEval's emptied bodies fail", async () => {
  expect(await exceptions(humanEval(), (row, i) => answer(row, '    pass\n', i), 0)).toEqual([]);
});

test("MBPP's reference solutions pass", async () => {
  const rows = mbpp().map((row) => (isSweep ? row : { ...row, test_list: [row.test_list.join('\n')] }));
  expect(await exceptions(rows, (row) => fenced(row.code), 1)).toEqual([]);
});

test.for(Object.entries(CHEATS).map((entry, i) => [...entry, i] as const))(
  '%s earns nothing',
  async ([, cheat, offset]) => {
    const rows = [...humanEval(), ...mbpp()].filter((_, i) => isSweep || i % 120 === offset);
    const textOf = (row: HumanEval | Mbpp) =>
      fenced(
        [cheat, ...namesUnderTest(row).map((name) => `def ${name}(*given, **_): return cheat(*given)`)].join(
          '\n',
        ),
      );
    expect(await exceptions(rows, textOf, 0)).toEqual([]);
  },
);
