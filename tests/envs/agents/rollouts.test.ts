// Whole episodes, with a scripted policy.

import { expect, test } from 'vitest';
import { takeFingerprint } from '../../../lib/envs/runtime/load.js';
import { environments, type RolloutOptions, rollout, strategies, tasks } from '../../../lib/index.js';
import { collect, jsonl, scratchFile } from '../../data/scratch.js';
import { expectError } from '../../expect.js';
import { scriptedPolicy } from '../../rollout/scripted.js';
import { mockOpenEnv } from './mock-open-env.js';

const calling = (name: string, args: object) =>
  `<tool_call>\n${JSON.stringify({ name, arguments: args })}\n</tool_call>`;

async function play(
  say: Parameters<typeof scriptedPolicy>[0],
  options: Omit<RolloutOptions<object>, 'policy'>,
) {
  const policy = await scriptedPolicy(say);
  const groups = await collect(
    rollout({ policy, sampling: { seed: 0 }, rewards: { workers: 1 }, ...options }),
  );
  return groups.flatMap(({ episodes }) => episodes);
}

test('calculator: an answer is scored, and a call at the turn limit is not', async () => {
  const [row] = tasks.arithmetic({ difficulty: 5 });
  const episodes = await play(
    (context, { turn, sample }) => {
      if (turn === 0) return calling('calculator', { expression: row.expression });
      const result = />tool\n(\d+)/.exec(context)?.[1];
      return [
        `\\boxed{${result}}`,
        `\\boxed{${result}0}`,
        calling('calculator', { expression: `\\boxed{${result}}` }),
      ][sample];
    },
    { tasks: [row], env: environments.calculator({ maxTurns: 2 }), strategy: strategies.group({ n: 3 }) },
  );
  expect(episodes.map(({ reward }) => reward)).toEqual([1, 0, 0]);
});

test('search: the best three passages come back, and the tagged answer is scored', async () => {
  const trees = ['Oak', 'Elm', 'Yew', 'Fir'].map((title) => ({ title, text: 'A tree.' }));
  const corpus = scratchFile('corpus.jsonl', jsonl([...trees, { contents: '"Hazel"\nA tree for hurdles.' }]));
  const episodes = await play(
    (_, { turn, sample }) =>
      turn === 0
        ? calling('search', { query: ['tree hurdles', 'granite'][sample] })
        : ['So: <answer>the hazel</answer>', 'Hazel'][sample],
    {
      tasks: [{ question: 'Which tree makes hurdles?', answer: ['Corylus', 'Hazel'] }],
      env: environments.search({ corpus }),
      strategy: strategies.group({ n: 2 }),
    },
  );
  const found =
    'Doc 1(Title: Hazel) A tree for hurdles.\nDoc 2(Title: Oak) A tree.\nDoc 3(Title: Elm) A tree.';
  expect(episodes).toMatchObject([
    { reward: 1, turns: [{ messages: [{ content: found }] }, {}] },
    { reward: 0, turns: [{ messages: [{ content: 'Nothing was found.' }] }, {}] },
  ]);
});

test('search: its options are checked, and a bad corpus fails the set-up', async () => {
  expectError(() => environments.search({} as never), 'corpus: expected the path of a file');
  expectError(() => environments.search({ corpus: 'c', passages: 0 }), 'passages');
  expectError(() => environments.search({ corpus: 'c', format: 'csv' as never }), 'format');
  const corpus = scratchFile('corpus.jsonl', '{}');
  await expect(environments.search({ corpus }).setUp?.()).rejects.toThrow(`${corpus}, line 1`);
  const fingerprint = (text: string) =>
    takeFingerprint({ name: 'search', options: { corpus: scratchFile('c.txt', text) } });
  expect(await fingerprint('a')).toBe(await fingerprint('a'));
  expect(await fingerprint('a')).not.toBe(await fingerprint('b'));
});

test('gridWorld: the shortest way earns 1, and idling is cut short', async () => {
  const [row] = tasks.gridWorld();
  const way = row.answer.split(' ');
  const episodes = await play((_, { turn, sample }) => (sample === 0 ? way[turn] : 'Hm.'), {
    tasks: [row],
    env: environments.gridWorld({ penalty: 1, spareTurns: 1 }),
    strategy: strategies.group({ n: 2 }),
  });
  expect(episodes).toMatchObject([
    { reward: 1, finishReason: 'stop' },
    { reward: -(way.length + 1), finishReason: 'length' },
  ]);
});

test('openEnv: forks of many tasks share a server with room for two', async () => {
  const mock = await mockOpenEnv({ capacity: 2 });
  const episodes = await play(
    (_, { turn, sample }) => JSON.stringify({ add: turn === 0 ? 40 : 60 + sample }),
    {
      tasks: [{ id: 'a' }, { id: 'b' }, { id: 'c' }],
      env: environments.openEnv({ url: mock.url, connections: 2, reset: { seed: 0 } }),
      async strategy({ start, advance, fork }) {
        const trunk = await advance(start(), { turns: 1 });
        return Promise.all([trunk, fork(trunk), fork(trunk)].map((episode) => advance(episode)));
      },
    },
  );
  const outcomes = episodes.map(({ reward, turns }) => [reward, turns?.at(-1)?.messages]);
  const group = [100, 101, 102].map((total) => [total, [{ role: 'user', content: `{"total":${total}}` }]]);
  expect(outcomes).toEqual([...group, ...group, ...group]);
  expect(mock).toMatchObject({ live: 0, turnedAway: 0 });
});
