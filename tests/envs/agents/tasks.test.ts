import { createHash } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { countdown, gridWorld, math } from '../../../lib/envs/index.js';
import * as tasks from '../../../lib/envs/tasks/index.js';
import { start } from '../../cli/coppice.js';
import { jsonl } from '../../data/scratch.js';
import { expectError } from '../../expect.js';
import { begin, score } from './play.js';

// Once loaded, they give their rewards without a promise.
await Promise.all([countdown(), gridWorld(), math()].map((each) => each.setUp?.()));

const mean = (values: number[]) => values.reduce((a, b) => a + b) / values.length;

describe.each([0, 1.5, 6, 20])('at difficulty %d, the reference answer scores 1', (difficulty) => {
  test('arithmetic', async () => {
    const env = math();
    await env.setUp?.();
    for (const row of tasks.arithmetic({ difficulty })) {
      expect(row.prompt).toContain(row.expression);
      expect(await score(env, row, String(new Function(`return ${row.expression}`)()))).toBe(1);
    }
  });

  test('countdown', () => {
    for (const row of tasks.countdown({ difficulty })) {
      expect(score(countdown(), row, `<answer>${row.answer}</answer>`)).toBe(1);
      expect(row.numbers).not.toContain(row.target);
    }
  });

  test('gridWorld', async () => {
    for (const row of tasks.gridWorld({ difficulty, count: 10 })) {
      const episode = await begin(gridWorld({ spareTurns: 0 }), row);
      const results = [];
      for (const move of row.answer.split(' ')) results.push(await episode.say(move));
      expect(results.reduce((sum, { reward }) => sum + Number(reward), 0)).toBe(1);
      expect(results.findIndex(({ done }) => done)).toBe(results.length - 1);
    }
  });
});

test.each([0, 0.3, 1, 4.5])('the mean size follows difficulty %d, fractions included', (difficulty) => {
  const options = { difficulty, count: 600 };
  const operations = Array.from(
    tasks.arithmetic(options),
    (row) => row.expression.split(/[-+*/]/).length - 1,
  );
  expect(mean(operations)).toBeCloseTo(1 + difficulty, 1);
  expect(mean(Array.from(tasks.countdown(options), (row) => row.numbers.length))).toBeCloseTo(
    3 + difficulty / 2,
    1,
  );
  expect(mean(Array.from(tasks.gridWorld(options), (row) => row.grid.length))).toBeCloseTo(3 + difficulty, 1);
});

test('difficulty raises the numbers and lengthens the way', () => {
  const sizesAt = (difficulty: number) => [
    mean(Array.from(tasks.arithmetic({ difficulty }), (row) => Number(row.answer))),
    mean(Array.from(tasks.countdown({ difficulty }), (row) => mean(row.numbers))),
    mean(Array.from(tasks.gridWorld({ difficulty }), (row) => row.answer.split(' ').length)),
  ];
  const [easy, hard] = [sizesAt(0), sizesAt(4)];
  for (const [i, size] of hard.entries()) expect(size).toBeGreaterThan(2 * easy[i]);
});

describe.each(Object.entries(tasks))('%s', (name, generate) => {
  test('a row depends on the seed and its index, not on the count or an earlier pass', () => {
    const rows = generate({ seed: 7, count: 3 });
    const [a, b, c] = generate({ seed: 7, count: Infinity });
    expect([...rows, ...rows]).toEqual([a, b, c, a, b, c]);
    expect(new Set([...rows, ...generate({ seed: 8, count: 3 })].map(({ prompt }) => prompt)).size).toBe(6);
  });

  test('its rows never change', () => {
    const hash = createHash('sha256').update(jsonl([...generate({ difficulty: 2.5, count: 20 })]));
    expect(hash.digest('hex').slice(0, 8)).toBe(
      { arithmetic: '6bb1b93f', countdown: 'f39462ed', gridWorld: '8ae5f948' }[name],
    );
  });
});

test('options are checked at the call, not at the first row', () => {
  expectError(
    () => tasks.arithmetic({ difficulty: 21 }),
    'difficulty: expected a finite number from 0 to 20',
  );
  expectError(() => tasks.arithmetic({ count: 1.5 }), 'count');
  expectError(() => tasks.arithmetic({ seed: -1 }), 'seed');
  expectError(() => tasks.arithmetic({ level: 1 } as never), "unknown option 'level'");
});

describe('coppice tasks', () => {
  // `start` passes only flags, so a shell adds the name.
  const run = (name: string, flags: Record<string, number>) =>
    start('tasks', flags, { wrapper: ['sh', '-c', `exec "$@" ${name}`, 'sh'] });

  test('prints the rows of the generator', async () => {
    const options = { count: 400, difficulty: 2.5, seed: 3 };
    const stdout = jsonl([...tasks.gridWorld(options)]);
    expect(await run('grid-world', options).exit).toEqual({ code: 0, stdout, stderr: '' });
  });

  test('stops when the reader leaves', async () => {
    const { child, exit } = run('arithmetic', { count: 1e15 });
    child.stdout?.once('data', () => child.stdout?.destroy());
    expect(await exit).toMatchObject({ code: 0, stderr: '' });
  });

  test('lists the names after an unknown one', async () => {
    const stderr = expect.stringContaining("arithmetic, countdown, grid-world, got 'chess'");
    expect(await run('chess', {}).exit).toEqual({ code: 2, stdout: '', stderr });
  });
});
