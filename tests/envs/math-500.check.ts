// The math reward against MATH-500, from the folder in COPPICE_DATA.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';

interface Row {
  problem: string;
  solution: string;
  answer: string;
}

/** The answers of the rows where some text does not get this reward. */
async function exceptions(reward: number, textsOf: (row: Row) => string[], column: keyof Row = 'answer') {
  const folder = process.env.COPPICE_DATA;
  if (!folder) throw new Error('set COPPICE_DATA to the folder that holds math500.json');
  const rows: Row[] = JSON.parse(readFileSync(join(folder, 'math500.json'), 'utf8'));
  expect(rows).toHaveLength(500);
  const found: string[] = [];
  for (const row of rows) {
    for (const text of textsOf(row)) {
      const given = await rewardOf(math(), text, row[column], { prompt: row.problem });
      if (given !== reward) found.push(`${row.answer}: ${text.slice(-100)}`);
    }
  }
  return found;
}

test('every solution scores 1', async () =>
  expect(await exceptions(1, ({ solution }) => [solution])).toEqual([]));

test('every answer scores 1, also with the solution as the reference', async () => {
  const texts = ({ answer }: Row) => [
    answer,
    `\\boxed{\\displaystyle ${answer}}`,
    `The final answer is $${answer}$. I hope it is correct.`,
  ];
  expect(await exceptions(1, texts)).toEqual([]);
  expect(await exceptions(1, texts, 'solution')).toEqual([]);
});

test('an answer with any one digit changed scores 0', async () => {
  const changed = ({ answer }: Row) =>
    Array.from(
      answer.matchAll(/\d/g),
      ({ 0: digit, index }) =>
        `\\boxed{${answer.slice(0, index)}${(Number(digit) % 9) + 1}${answer.slice(index + 1)}}`,
    );
  expect(await exceptions(0, changed)).toEqual([]);
});
