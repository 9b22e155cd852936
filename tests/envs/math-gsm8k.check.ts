// The math reward against GSM8K and its published model solutions, from the folder in COPPICE_DATA.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';

await math().setUp?.();

function rowsOf<Row>(name: string): Row[] {
  const folder = process.env.COPPICE_DATA;
  if (!folder) throw new Error(`set COPPICE_DATA to the folder that holds ${name}`);
  return readFileSync(join(folder, name), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

function isCorrect(text: string, answer: string): boolean {
  const reward = rewardOf(math(), text, answer);
  if (typeof reward !== 'number') throw new Error(`plain numbers needed the parser: ${text}`);
  return reward === 1;
}

test('agrees with at least 99.8% of the published labels', () => {
  const rows = rowsOf<{ completion: string; answer: string; is_correct: boolean }>('gsm8k-logged.jsonl');
  const differing = rows.filter((row) => isCorrect(row.completion, row.answer) !== row.is_correct);
  console.log(`${rows.length - differing.length} of ${rows.length} labels agree`);
  expect(differing.length / rows.length).toBeLessThanOrEqual(0.002);
});

test('reads the number after #### in every worked answer', () => {
  const answers = rowsOf<{ answer: string }>('gsm8k-test.jsonl').map(({ answer }) => answer);
  expect(answers.length).toBeGreaterThan(0);
  for (const answer of answers) {
    const value = Number(answer.split('####')[1].replaceAll(',', ''));
    expect([isCorrect(`${value}`, answer), isCorrect(`${value + 1}`, answer)]).toEqual([true, false]);
  }
});
