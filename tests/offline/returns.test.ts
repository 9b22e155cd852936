import { readdirSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { start } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { withReturns } from './commands.js';

/** Two episodes, interleaved. The second is cut short. */
const STEPS = [
  {
    episode: 'a',
    reward: 1,
    value: 2,
    done: false,
    logprob: Math.log(0.5),
    behavior_logprob: 0,
    obs: [0, 1],
  },
  {
    episode: 'b',
    reward: 4,
    value: 1,
    done: true,
    logprob: 0,
    behavior_logprob: -1,
    obs: [1, 1],
    truncated: true,
    next_value: 6,
  },
  {
    episode: 'a',
    reward: 2,
    value: 4,
    done: true,
    logprob: Math.log(0.25),
    behavior_logprob: 0,
    obs: [5, 5],
    next_value: 9,
  },
];
const HALVES = { gamma: 0.5, lambda: 0.5 };

test("returns and GAE by hand, in the input's order and beside its columns", async () => {
  const { table, column, warnings } = await withReturns(STEPS, HALVES);
  expect(table).toMatchObject(STEPS);
  expect(column('episode_number')).toEqual([0, 1, 0]);
  expect(column('step_number')).toEqual([0, 0, 1]);
  expect(column('episode_return')).toEqual([3, 4, 3]);
  expect(column('return_to_go')).toEqual([2, 4, 2]);
  expect(column('advantage')).toEqual([1 + 0.25 * -2, 6, -2]);
  expect(column('value_target')).toEqual([2.5, 7, 2]);
  expect(warnings).toEqual([]);
});

test('V-trace by hand', async () => {
  const { column } = await withReturns(STEPS, { gamma: 0.5, advantage: 'vTrace', clipPolicy: 2 });
  expectClose(column('value_target'), [2 + 0.5 * 1 + 0.25 * -0.5, 7, 3.5], 1e-6);
  expectClose(column('advantage'), [0.5 * (1 + 0.5 * 3.5 - 2), 12, -0.5], 1e-6);
});

test("D4RL's terminals and timeouts delimit episodes, and only a timeout or the file's end is bootstrapped", async () => {
  const flags = [
    [1, 0],
    [0, 0],
    [0, 1],
    [1, 1],
    [0, 0],
  ];
  const rows = flags.map(([terminals, timeouts]) => ({ rewards: 1, values: 10, terminals, timeouts }));
  const guessed = await withReturns(rows);
  expect(guessed.column('episode_number')).toEqual([0, 1, 1, 2, 3]);
  expect(guessed.column('value_target')).toEqual([1, 12, 11, 1, 11]);
  expect(guessed.warnings).toEqual([expect.stringContaining('2 of 4 episodes were cut short')]);
  expect((await withReturns(rows, { bootstrap: 'zero' })).column('value_target')).toEqual([1, 2, 1, 1, 1]);
});

test('the environments of a vector run their episodes side by side', async () => {
  const rows = [0, 1, 1, 0, 0, 1].map((done, i) => ({ env_id: i % 2, reward: 2 ** i, done }));
  expect((await withReturns(rows)).column('episode_return')).toEqual([5, 2, 5, 40, 16, 40]);
});

test('the probabilities of each weighting sum to 1 over the rows', async () => {
  const classes = ['rollout', 'rollout', 'intervention'];
  const rows = STEPS.map((step, i) => ({ ...step, class: classes[i] }));
  const { column } = await withReturns(rows, { weights: ['rw', 'aw', 'aLol', 'sirius'], temperature: 1 });
  expectClose(
    column('weight_rw'),
    [1, Math.E, 1].map((weight) => weight / (2 + Math.E)),
    1e-7,
  );
  expectClose(column('weight_aw'), [1 / 3, 1 / 3, 1 / 3], 1e-15); // a line through two points
  expectClose(column('weight_alol'), [0.125, 0.75, 0.125], 1e-7);
  expectClose(column('weight_sirius'), [0.75, 0.75, 1.5], 1e-7);
});

test('scored completions are weighed against their groups, and an unscored one gets 0', async () => {
  const rows = [1, 0, null, 5, 2].map((reward, i) => ({
    group: i < 3 ? 'a' : 'b',
    reward,
    Weight_ALoL: 'mine',
  }));
  const { table, column } = await withReturns(rows, { weights: ['aLol'] });
  expectClose(column('weight_alol'), [0.25, 0, 0, 0.75, 0], 1e-7);
  expect(Object.keys(table[0])).toEqual(['group', 'reward', 'input_Weight_ALoL', 'weight_alol']);
});

test('cells of text are read as they are meant, and ids stay as they are', async () => {
  const rows = [
    { Episode: '007', Reward: '0,5', Done: 'FALSE', note: '9007199254740993' },
    { Episode: '7', Reward: '1', Done: 'TRUE', note: '1' },
    { Episode: '007', Reward: '2.5e-1', Done: 'True', note: '2' },
  ];
  expect((await withReturns(rows)).table).toMatchObject([
    { Episode: '007', Reward: 0.5, Done: false, note: '9007199254740993', episode_return: 0.75 },
    { Episode: '7', Reward: 1, Done: true, note: '1', episode_return: 1 },
    { Episode: '007', Reward: 0.25, Done: true, note: '2', episode_return: 0.75 },
  ]);
});

test.each<[string, object[], object]>([
  ['has no episode', [{ reward: 1 }], {}],
  ['has no value', [{ reward: 1, done: 1 }], { advantage: 'gae' }],
  ['has no propensities', [{ reward: 1, done: 1, value: 0, logprob: -1 }], { advantage: 'vTrace' }],
  ['`weights: aw` needs a baseline', [{ reward: 1 }], { weights: ['aw'] }],
  [
    'line 2: expected a state of 2 numbers, got 1',
    [[1, 2], [3]].map((obs) => ({ reward: 1, obs })),
    { weights: ['aw'] },
  ],
])('refuses: %s', async (message, rows, options) => {
  await expect(withReturns(rows, options)).rejects.toMatchObject({
    code: 'INVALID_INPUT',
    message: expect.stringContaining(message),
  });
});

test('the command replaces its output whole or not at all, and never its input', async () => {
  const data = scratchFile('log.jsonl', jsonl([{ note: 'a,"b"', reward: 1.5, done: true }]));
  const out = scratchFile('out.csv', 'earlier');
  const noRoom = { wrapper: ['sh', '-c', 'trap "" XFSZ; ulimit -f 0; exec "$@"', 'sh'] };
  const [full, same] = await Promise.all([
    start('returns', { data, out }, noRoom).exit,
    start('returns', { data, out: data }).exit,
  ]);
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining(`cannot write ${out}`) });
  expect(same).toMatchObject({ code: 2, stderr: expect.stringContaining('another file than the input') });
  expect([readdirSync(dirname(out)), readFileSync(out, 'utf8')]).toEqual([['out.csv'], 'earlier']);

  expect((await start('returns', { data, out, weights: 'RW' }).exit).code).toBe(0);
  expect(readFileSync(out, 'utf8').split('\n')).toEqual([
    'note,reward,done,episode_number,step_number,episode_return,return_to_go,weight_rw',
    '"a,""b""",1.5,true,0,0,1.5,1.5,1',
    '',
  ]);
});
