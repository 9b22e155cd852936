import { expect, test } from 'vitest';
import type { ExportJob } from '../../lib/jobs/export/options.js';
import { exported, group, runOf } from './support.js';

const picked = async (run: string | string[], flags: Partial<ExportJob> = {}) =>
  (await exported(run, flags)).rows.map((row) =>
    flags.as === 'dpo'
      ? `${row.task_id}:${row.chosen_sample}>${row.rejected_sample}`
      : `${row.task_id}:${row.sample}`,
  );

test('sft takes the best of each group, and the earlier of equals', async () => {
  const run = await runOf([...group('a', [0.2, 1, 1, -3]), ...group('b', [-2, -1])]);
  const { rows, warnings, form } = await exported(run);
  expect(rows[0]).toEqual({ prompt: 'question a', completion: 'text 1', task_id: 'a', sample: 1, reward: 1 });
  expect({ form, warnings }).toEqual({
    form: 'text',
    warnings: [expect.stringMatching(/^1 of .*`minReward`/)],
  });
  expect(await picked(run, { best: 3 })).toEqual(['a:1', 'a:2', 'a:0', 'b:1', 'b:0']);
  expect(await picked(run, { best: Infinity, minReward: 0.2 })).toEqual(['a:1', 'a:2', 'a:0']);
});

test('every sample that is left out is counted under one reason, and a flag brings it back', async () => {
  const run = await runOf([
    ...group('a', [{ reward: 9, finish_reason: 'length' }, { reward: null, error: 'threw' }, null, 1, 0.5]),
    ...group('b', [
      { reward: 2, text: ' \n' },
      { reward: 1, text: 'same' },
      { reward: 1, text: 'same\n' },
    ]),
    ...group('c', [{ finish_reason: 'length' }, 0]),
  ]);
  const { groups, samples } = await exported(run, { minReward: 0.5 });
  expect(groups).toEqual({ read: 3, kept: 2, dropped: { minReward: 1 } });
  const dropped = { error: 1, unscored: 1, truncated: 2, empty: 1, minReward: 1, duplicate: 1, notBest: 1 };
  expect(samples).toEqual({ read: 10, kept: 2, dropped });

  const usual = await picked(run, { best: Infinity });
  const added = async (flags: Partial<ExportJob>) =>
    (await picked(run, { best: Infinity, ...flags })).filter((name) => !usual.includes(name));
  expect(await added({ keepTruncated: true })).toEqual(['a:0', 'c:0']);
  expect(await added({ keepErrors: true })).toEqual(['a:1']);
  expect(await added({ keepUnscored: true })).toEqual(['a:2']);
  expect(await added({ keepDuplicates: true })).toEqual(['b:2']);
});

test('length limits are inclusive, and apply before the best is chosen', async () => {
  const sized = (n: number) => ({
    reward: n,
    prompt_ids: [1, 2, 3],
    completion_ids: Array(n).fill(1),
    text: '🌳'.repeat(n),
  });
  const run = await runOf(group('a', [sized(1), sized(2), sized(3)]), { chat: false });
  for (const limit of [{ maxCompletionTokens: 2 }, { maxLength: 5 }, { maxChars: 2 }])
    expect(await picked(run, limit)).toEqual(['a:1']);
  expect(await picked(run, { minCompletionTokens: 2, maxPromptTokens: 3, best: 3 })).toEqual(['a:2', 'a:1']);
  await expect(exported(run, { maxPromptTokens: 2 })).rejects.toThrow('3 over `maxPromptTokens`');
  await expect(exported(await runOf(group('a', [1])), { maxLength: 9 })).rejects.toThrow(
    /token ids.*`maxChars`/,
  );
});

test('dpo pairs best with worst, then samples not used yet, and never equals', async () => {
  const run = await runOf([
    ...group('a', [0, 1, 0.3, 0.1]),
    ...group('tie', [0.1 + 0.2, 0.3]),
    ...group('twins', [
      { reward: 1, text: 'x' },
      { reward: 0, text: 'x ' },
    ]),
    ...group('two prompts', [1, { reward: 0, question: 'with a hint' }]),
  ]);
  const { rows, groups } = await exported(run, { as: 'dpo' });
  expect(rows).toMatchObject([
    { prompt: 'question a', chosen: 'text 1', rejected: 'text 0', chosen_reward: 1 },
  ]);
  expect(groups.dropped).toEqual({ tie: 1, noPair: 2 });
  const all = { as: 'dpo', pairs: Infinity } as const;
  expect(await picked(run, all)).toEqual(['a:1>0', 'a:2>3', 'a:1>3', 'a:1>2', 'a:2>0', 'a:3>0']);
  expect(await picked(run, { ...all, pairs: 2, minMargin: 0.2 })).toEqual(['a:1>0', 'a:2>3']); // 0.3 - 0.1 < 0.2
  expect(await picked(run, { ...all, minMargin: 0.8 })).toEqual(['a:1>0', 'a:1>3']);
  expect(await picked(run, { ...all, minReward: 1 })).toEqual(['a:1>0', 'a:1>3', 'a:1>2']);
  await expect(exported(run, { as: 'dpo', minMargin: 2 })).rejects.toThrow('4 under `minMargin`');
});

test('kto labels each sample by whether it passes', async () => {
  const { rows } = await exported(await runOf(group('a', [0.4, 0.5, null])), { as: 'kto', passReward: 0.5 });
  expect(rows.map(({ completion, label }) => [completion, label])).toEqual([
    ['text 1', true],
    ['text 0', false],
  ]);
});

test("verl's rows are tasks, chosen by the pass rate of all their scored samples", async () => {
  const answer = 'Twice 600 is 1,200.\n#### 1,200';
  const run = await runOf([
    ...group('never', [0, 0]),
    ...group('third', [{ reward: 1, answer }, { reward: 0, finish_reason: 'length' }, 0.5, null]),
    ...group('always', [1, 2]),
  ]);
  const { rows, groups } = await exported(run, { as: 'verl', minPassRate: 0.1, maxPassRate: 0.9 });
  expect(groups.dropped).toEqual({ minPassRate: 1, maxPassRate: 1 });
  expect(rows).toEqual([
    {
      data_source: 'log',
      prompt: [{ role: 'user', content: 'question third' }],
      ability: 'math',
      reward_model: { style: 'rule', ground_truth: '1200' },
      extra_info: { index: 0, task_id: 'third', samples: 3, pass_rate: 1 / 3, mean_reward: 0.5 },
    },
  ]);
});

test("verl's own columns pass through, and a missing answer is not made up", async () => {
  const own = {
    ...{ answer: null, data_source: 'searchR1_nq', ability: 'facts', extra_info: { split: 'test' } },
    reward_model: { style: 'model', ground_truth: { target: ['a', 'b'] } },
  };
  const run = await runOf([...group('a', [own]), ...group('b', [{ answer: null }])]);
  const { rows, groups } = await exported(run, { as: 'verl' });
  const { answer, ...expected } = own;
  expect(rows).toMatchObject([expected]);
  expect(groups.dropped).toEqual({ groundTruth: 1 });
  const named = await exported(run, { as: 'verl', groundTruth: 'question', dataSource: 'mine' });
  expect(named.rows[1]).toMatchObject({ data_source: 'mine', reward_model: { ground_truth: 'question b' } });
});

test('runs follow each other, or with --pool compete', async () => {
  const runs = [
    await runOf(group('a', [0.5, 0])),
    await runOf(group('a', [0.2, { reward: 1, text: 'new' }])),
  ];
  expect(await picked(runs)).toEqual(['a:0', 'a:1']);
  expect((await exported(runs, { as: 'dpo', pool: true })).rows).toMatchObject([
    { chosen: 'new', rejected: 'text 1' },
  ]);
  await expect(exported([runs[0], `${runs[0]}/.`])).rejects.toThrow('given twice');
});

test('another column can be the reward, and others can come along', async () => {
  const run = await runOf(
    group('a', [
      { reward: 1, stars: '2' },
      { reward: 0, stars: '10', reward_parts: { tidy: 3 } },
    ]),
  );
  expect(await picked(run, { rewardField: 'stars' })).toEqual(['a:1']);
  expect((await exported(run, { rewardField: 'reward_parts.tidy', keep: ['stars'] })).rows).toMatchObject([
    { reward: 3, stars: '10' },
  ]);
  await expect(exported(run, { rewardField: 'text' })).rejects.toThrow(/task 'a': field 'text': expected/);
  await expect(exported(run, { keep: ['star'] })).rejects.toThrow(/`keep`: no column 'star'.*stars/);
  await expect(exported(run, { keep: ['reward'] })).rejects.toThrow("a column 'reward' of its own");
});

test.for([
  [{ as: 'dpo', best: 2 }, '`best` goes with `as: sft'],
  [{ minPassRate: 0.6, maxPassRate: 0.5 }, '`minPassRate`: expected at most 0.5'],
  [{ as: 'verl', chat: false }, 'always holds messages'],
  [{ out: 'data.csv' }, '.jsonl, .jsonl.gz, .parquet'],
  [{ runs: ['package.json'] }, 'coppice score makes one'],
] as const)('%j is refused', async ([flags, message]) => {
  await expect(exported(await runOf(group('a', [1])), flags)).rejects.toThrow(message);
});

test('a logged call is not exported without its arguments', async () => {
  const call = { id: 'c', name: 'add', arguments: {}, error: 'the arguments are not a JSON object' };
  const turns = [{ start: 0, end: 0, reply_end: 0, text: '', tool_calls: [call], messages: [] }];
  const { samples } = await exported(await runOf(group('a', [{ reward: 1, turns }, 1])));
  expect(samples.dropped).toEqual({ brokenCall: 1 });
});

test('SFT leaves out samples with 0 where no reward is lower, and otherwise takes the best', async () => {
  const rewardsOf = async (best: number, flags = {}) => {
    const run = await runOf([...group('a', [0, best]), ...group('b', [0, 0])]);
    return (await exported(run, flags)).rows.map(({ reward }) => reward);
  };
  expect(await rewardsOf(1)).toEqual([1]);
  expect(await rewardsOf(1, { minReward: 0 })).toEqual([1, 0]);
  expect(await rewardsOf(0.5)).toEqual([0.5]);
  expect(await rewardsOf(-1)).toEqual([0, 0]);
  await expect(rewardsOf(0)).rejects.toThrow('4 wrong (`minReward: 0` keeps them)');
});
