import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { seededUniforms } from '../../lib/core/random.js';
import type { RunRow } from '../../lib/data/run/columns.js';
import { layOutTree } from '../../lib/report/browser/tree.js';
import { Distribution } from '../../lib/report/run/distribution.js';
import { TaskMean } from '../../lib/report/run/estimate.js';
import { plainRow, reportOn, rewardRows, summaryOf, withEnv, writeRun } from './support.js';

const mean = (values: number[]) => values.reduce((sum, value) => sum + value, 0) / values.length;
const near = (values: number[], digits = 3) => values.map((value) => expect.closeTo(value, digits));

function randomNumbers(seed: number): () => number {
  const at = seededUniforms(seed);
  let index = 0;
  return () => at(index++);
}

function subsets<T>(items: T[], size: number): T[][] {
  if (size === 0) return [[]];
  return items.flatMap((item, i) => subsets(items.slice(i + 1), size - 1).map((rest) => [item, ...rest]));
}

describe('rewards', () => {
  const tasks = [
    [1, 0, 0, 0, 0.5],
    [1, 1, 1, 1, 1],
    [0, 0, 0, 0, 0],
    [1, 0, 2, 0, 1],
    [0, null, 1, 0],
    [0.5],
    [null, null],
  ];
  const scored = tasks.map((rewards) => rewards.filter((reward) => reward !== null));

  test.each([1, 0.5])('pass@k is the share of all subsets that hold a reward of %d', async (passReward) => {
    const { passAtK } = await summaryOf(rewardRows(tasks), {}, { passReward });
    const expected = [1, 2, 4, 5].map((k) => {
      const large = scored.filter(({ length }) => length >= k);
      const shares = large.map((all) =>
        mean(subsets(all, k).map((some) => Number(Math.max(...some) >= passReward))),
      );
      return [k, expect.closeTo(mean(shares), 12)];
    });
    expect(passAtK).toEqual(Object.fromEntries(expected));
  });

  test('a missing reward is no zero, and groups are sorted by their signal', async () => {
    expect(await summaryOf(rewardRows(tasks))).toMatchObject({
      ...{ tasks: 7, samples: 27, unscored: 3, meanReward: expect.closeTo(mean(scored.flat()), 12) },
      groups: { withSignal: 3, allRight: 1, allWrong: 1, single: 1, unscored: 1 },
      notes: [expect.stringContaining('4 of 6 for pass@5')],
    });
  });

  test('a breakdown splits the rows of a task', async () => {
    const rows = rewardRows([
      [1, 0, 0],
      [1, 1, 0],
    ]).map((row) => ({ ...row, Source: ['big', 'small', null][row.sample] }));
    const { by } = await summaryOf(rows, {}, { by: 'source' });
    expect(by?.slices.map(({ value, samples, passAt1 }) => [value, samples, passAt1?.value])).toEqual([
      ['big', 2, 1],
      ['small', 2, 0.5],
      [null, 2, 0],
    ]);
  });

  test('parts are averaged where present, whatever their names', async () => {
    const parts = [{ constructor: 1, b: null }, { b: 4 }, { constructor: 0 }] as RunRow['reward_parts'][];
    const { rewardParts } = await summaryOf(
      parts.map((reward_parts, i) => plainRow(`${i}`, 0, { reward_parts })),
    );
    expect(Object.entries(rewardParts).map(([name, part]) => [name, part?.value])).toEqual([
      ['b', 4],
      ['constructor', 0.5],
    ]);
  });
});

describe('intervals', () => {
  test("equal Student's, also far from 0", () => {
    for (const offset of [0, 1e9]) {
      const values = new TaskMean();
      for (const value of [2, 4, 4, 4, 5, 5, 7, 9]) values.add(offset + value);
      const reach = 2.364624 * Math.sqrt(32 / 7 / 8);
      expect(values.estimate()?.interval).toEqual(near([offset + 5 - reach, offset + 5 + reach], 2));
    }
  });

  test('leave room for a pass when none was seen', () => {
    const values = new TaskMean();
    values.add(0, 1, 1000);
    expect(values.share()?.interval).toEqual(near([0, 3.8508 / 1003.8508], 5));
  });

  test('cover the truth 95% of the time, although the samples of a task agree', () => {
    const random = randomNumbers(1);
    const trials = Array.from({ length: 2000 }, () => {
      const passes = new TaskMean();
      for (let task = 0; task < 61; task++) {
        const [chance, size] = [random() ** 2, 1 + (task % 9)];
        passes.add(Array.from({ length: size }, random).filter((draw) => draw < chance).length, size);
      }
      return [passes.estimate(), passes.share()].map((each) => {
        const [low, high] = each?.interval ?? [NaN, NaN];
        return Number(low < 1 / 3 && 1 / 3 < high);
      });
    });
    for (const kind of [0, 1])
      expect(Math.abs(mean(trials.map((trial) => trial[kind])) - 0.95)).toBeLessThan(0.018);
  });
});

describe('distributions', () => {
  const spreadOf = (values: number[]) => {
    const distribution = new Distribution();
    for (const value of values) distribution.add(value);
    return distribution.summary();
  };

  test('are exact for few values', () => {
    expect(spreadOf([7, 1, NaN, 3, 1000])).toMatchObject({
      count: 4,
      min: 1,
      p25: 2.5,
      median: 5,
      max: 1000,
    });
    expect(spreadOf([0.25, 0, 0.25])?.histogram).toEqual([
      { from: 0, to: 0, count: 1 },
      { from: 0.25, to: 0.25, count: 2 },
    ]);
  });

  test('are close for many, in any order and beside an outlier', () => {
    const values = [...Array.from({ length: 30_000 }, randomNumbers(2)).map((value) => 9 * value - 2), 1e9];
    const sorted = values.toSorted((a, b) => a - b);
    const [spread, other] = [spreadOf(values), spreadOf(sorted)];
    expect([spread?.p5, spread?.median, spread?.p95]).toEqual(
      near([sorted[1500], sorted[15_000], sorted[28_500]], 2),
    );
    expect({ ...other, mean: 0 }).toEqual({ ...spread, mean: 0 });
  });

  test('count what lies in each bin', () => {
    const values = Array.from({ length: 501 }, (_, i) => (((i * 37) % 211) - 50) / 100);
    const bins = spreadOf(values)?.histogram ?? [];
    expect(bins.length).toBeGreaterThan(10);
    for (const { from, to, count } of bins)
      expect(count).toBe(values.filter((v) => from <= v && v < to).length);
    expect(bins.reduce((sum, { count }) => sum + count, 0)).toBe(501);
  });
});

describe('the majority vote', () => {
  const vote = async (env: string, cells: object, right: string[], wrong: string[], options = {}) => {
    const texts = [...right, ...wrong];
    const rows = texts.map((text, i) =>
      plainRow('t', i, { text, reward: Number(i < right.length), ...cells }),
    );
    const both = [rows, rows.toReversed()].map((each) => summaryOf(each, withEnv(env), options));
    const [forwards, backwards] = await Promise.all(both);
    expect(backwards.majorityVote).toBe(forwards.majorityVote);
    return forwards.majorityVote;
  };

  test('joins the spellings of a number, and lets samples without one abstain', async () => {
    const silent = Array(4).fill('I do not know.');
    const right = ['So \\boxed{\\frac{1}{2}}', 'It is 0.50', '<think>7</think>#### 1/2'];
    expect(await vote('math + 0.1 format', { answer: '0.5' }, right, ['7', '7.0', ...silent])).toBe(1);
    expect(await vote('math', { answer: '1' }, [], silent)).toBe(0);
  });

  test('joins equal formulas', async () => {
    const right = ['\\boxed{2(x+1)}', '\\boxed{2x+2}', '\\boxed{2+2x}'];
    expect(await vote('math', { answer: '2x+2' }, right, ['\\boxed{x}', '\\boxed{x}'])).toBe(1);
  });

  test('joins equal formulas that are wrong, among many that differ', async () => {
    const box = (latex: string) => `\\boxed{${latex}}`;
    const others = Array.from({ length: 40 }, (_, i) => box(`x^2+${i + 2}`));
    const right = ['2x', 'x+x'].map(box);
    expect(await vote('math', { answer: '2x' }, right, others)).toBe(1);
    for (const equal of [
      ['(x+1)^2', 'x^2+2x+1', '1+x(x+2)'],
      ['\\frac13', '0.333333', '3^{-1}'],
      ['x+y=1', '2x+2y=2', 'x+y-1=0'],
      ['x<3', '(-\\infty, 3)', '3>x'],
    ]) {
      expect(await vote('math', { answer: '2x' }, right, [...others, ...equal.map(box)])).toBe(0);
    }
  });

  test('keeps undone sums and other units apart from the right answer', async () => {
    for (const wrong of ['\\boxed{7 \\times 8}', '\\boxed{56 \\text{ m}}']) {
      expect(await vote('math', { answer: ['56 km'] }, ['56', '56 km'], [wrong])).toBe(1);
    }
  });

  test('lets reasoning that the prompt opened and the limit cut abstain', async () => {
    const cut = { text: 'Try 7', finish_reason: 'length', reward: 0 } as const;
    const rows = [
      plainRow('a', 0, { text: 'Hm.</think>5', reward: 1 }),
      plainRow('a', 1, cut),
      plainRow('a', 2, cut),
    ];
    expect((await summaryOf(rows, {}, { vote: 'math' })).majorityVote).toBe(1);
  });

  test('shares a tie among the answers in it', async () => {
    expect(await vote('math', { answer: '1' }, ['1', '1'], ['2', '2', '3', '3', '4'])).toBeCloseTo(1 / 3, 12);
  });

  test('reads options, words and patterns', async () => {
    const choices = ['red', 'green'];
    expect(await vote('multiple-choice', { choices }, ['B', 'The answer is green'], ['A'])).toBe(1);
    expect(await vote('exact-match', {}, ['The Nile.', 'hm <answer>nile</answer>'], ['Amazon'])).toBe(1);
    expect(await vote('own.ts', {}, ['a [x]'], ['b [y]', 'c [y]'], { votePattern: '\\[(\\w)\\]' })).toBe(0);
    expect(await vote('own.ts', {}, ['1'], ['2'])).toBeNull();
  });
});

test('entropy and KL are over the tokens that the policy wrote', async () => {
  const tokens = { prompt_ids: [1], completion_ids: [5, 6, 7], loss_mask: [1, 0, 1], entropy: [1, 0, 2] };
  const logprobs = { logprobs: [-1, 0, -2], ref_logprobs: [-1.5, -9, -3], behavior_logprobs: [-0.5, 0, -2] };
  const { meanEntropy, meanTokens, kl } = await summaryOf([
    plainRow('a', 0, { ...tokens, ...logprobs, logged_logprobs: [-1] }),
    plainRow('b', 0, { finish_reason: 'error', error: 'refused', reward: null }),
  ]);
  expect([meanEntropy, meanTokens, Object.keys(kl)]).toEqual([1.5, 3, ['reference', 'behavior']]);
  const k3 = mean([-0.5, -1].map((logRatio) => Math.exp(logRatio) - 1 - logRatio));
  expect([kl.reference?.k1.value, kl.reference?.k3?.value, kl.behavior?.k1.value]).toEqual(
    near([0.75, k3, 0.25], 9),
  );
});

test('errors are grouped by message, and many that differ in numbers by their pattern', async () => {
  const errors = [
    'HTTP 500\nat a',
    'HTTP 500\nat b',
    'HTTP 429',
    ...[1, 2, 3, 4, 5].map((n) => `${n}0 tokens`),
  ];
  const { errorGroups } = await summaryOf(
    errors.map((error, i) => plainRow(`${i}`, 0, { error, reward: null })),
  );
  expect(errorGroups).toEqual([
    { message: '# tokens', count: 5, taskId: '3' },
    { message: 'HTTP 500', count: 2, taskId: '0' },
    { message: 'HTTP 429', count: 1, taskId: '2' },
  ]);
});

test('missing shards and dropped tasks are noted', async () => {
  const folder = await writeRun(rewardRows([[1, 0]]), { shards: 3 });
  writeFileSync(join(folder, '_dropped-00002.txt'), '\n"x"\n"y"\n"x"');
  expect((await reportOn([folder])).runs[0].summary).toMatchObject({
    ...{ tasks: 3, droppedTasks: 2 },
    notes: [expect.stringContaining('2 of 3 shards'), expect.stringContaining('2 tasks')],
  });
});

describe('two runs', () => {
  test('are paired by task, whatever their order', async () => {
    const a = await writeRun(
      rewardRows([
        [0, 0],
        [1, 0],
        [1, 1],
        [0, 1],
        [1, 1],
      ]),
      { settings: { n: 2, seed: 1 } },
    );
    const rows = rewardRows([
      [1, 1],
      [1, 1],
      [1, 0],
      [1, 0],
    ]);
    const b = await writeRun(rows.toReversed(), { settings: { n: 2, seed: 2, stop: ['x'], kvDtype: 'f32' } });
    const gaps = [1, 0.5, -0.5, 0];
    const reach = 3.182446 * Math.sqrt(gaps.reduce((sum, gap) => sum + (gap - 0.25) ** 2, 0) / 3 / 4);
    expect((await reportOn([a, b])).comparison).toMatchObject({
      ...{ pairedTasks: 4, unpairedTasks: [1, 0], better: 2, worse: 1, equal: 1 },
      differences: {
        meanReward: { value: 0.25, interval: near([0.25 - reach, 0.25 + reach]) },
        passAtK: { 2: { value: 0.25 } },
      },
      differingSettings: ['seed', 'stop'], // a run that records no KV type has f32
    });
  });

  test('of different inputs are not paired by row number', async () => {
    const run = (groups: string[], fingerprint: string) =>
      writeRun(
        groups.map((group, i) => plainRow(`${i}`, 0, { group, reward: Number(group === 'easy') })),
        { sources: { data: { name: 'tasks.jsonl', fingerprint } } },
      );
    const { comparison } = await reportOn([
      await run(['easy', 'hard'], '1'),
      await run(['new', 'easy'], '2'),
    ]);
    expect(comparison).toMatchObject({ pairedTasks: 1, equal: 1, differingSources: ['data'] });
  });
});

describe('the selection of tasks', () => {
  const rows = Array.from({ length: 2001 }, (_, i) =>
    plainRow(`${i}`, 0, { error: i === 777 ? 'rare' : null }),
  );
  const keysOf = async (...runs: RunRow[][]) => {
    const report = await reportOn(await Promise.all(runs.map((each) => writeRun(each))), { maxTasks: 100 });
    return report.runs.map(({ selected }) => selected.map(({ key }) => Number(key)).sort((a, b) => a - b));
  };

  test('is bounded, even, the same in any order, and holds a rare error', async () => {
    const [[keys], [reversed]] = [await keysOf(rows), await keysOf(rows.toReversed())];
    expect(keys).toHaveLength(101);
    expect(keys).toContain(777);
    expect(Math.abs(mean(keys) - 1000)).toBeLessThan(175); // three standard errors
    expect(reversed).toEqual(keys);
  });

  test('is the same for a run and a part of it', async () => {
    const [whole, part] = await keysOf(rows, rows.slice(700, 750));
    expect(part).toHaveLength(50);
    expect(whole).toEqual(expect.arrayContaining(part));
  });

  test('is smaller when samples are long', async () => {
    const [keys] = await keysOf(rows.slice(0, 30).map((row) => ({ ...row, text: 'x'.repeat(500_000) })));
    expect(keys).toHaveLength(15);
  });
});

test('a branch leaves the row that wrote the token before its fork', () => {
  const links = [
    [null, null],
    [0, 4],
    [1, 2],
    [1, 6],
    [0, 9],
    [77, 3],
  ];
  const rows = layOutTree(links.map(([parent, forkAt], sample) => ({ sample, parent, forkAt })));
  expect(rows.map(({ node, start, from }) => [node.sample, start, from])).toEqual([
    [0, 0, undefined],
    [4, 9, 0],
    [1, 4, 0],
    [3, 6, 2],
    [2, 2, 0],
    [5, 0, undefined],
  ]);
});
