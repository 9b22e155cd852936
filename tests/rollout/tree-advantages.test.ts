// From rows to trees and back, on examples small enough to work by hand.
import { expect, test } from 'vitest';
import { episodeEstimator } from '../../lib/advantages/episodes.js';
import { advantages, type Episode } from '../../lib/index.js';
import { newEpisode } from '../../lib/rollout/episode.js';
import { expectClose } from '../expect.js';

type Row = [mask: string, reward: number | null, parent?: number, forkAt?: number];

function episodesOf(rows: Row[]): Episode[] {
  return rows.map(([mask, reward, parent = null, forkAt = null], sample) => ({
    ...newEpisode('t', 't', sample),
    ...{
      reward,
      parent,
      forkAt,
      completionIds: new Int32Array(mask.length),
      lossMask: Uint8Array.from(mask, Number),
    },
  }));
}

const estimate = (name: string, episodes: Episode[], options = {}) =>
  episodeEstimator(name, options, true)(episodes, 0);

function expectPerToken(episodes: Episode[], expected: number[][]): void {
  expect(episodes.map(({ tokenAdvantages }) => tokenAdvantages?.length)).toEqual(
    expected.map(({ length }) => length),
  );
  expectClose(
    episodes.flatMap(({ tokenAdvantages }) => [...(tokenAdvantages ?? [])]),
    expected.flat(),
    1e-5,
  );
}

// prompt - A(2) - B(1) - row 0(2)
//        |      |      \ row 2(1)
//        |      \ row 1(1, and a masked one)
//        |      \ row 3(1), forked from row 2 where that was still A
//        \ row 4(2)
const TREE = episodesOf([
  ['11111', 1],
  ['1101', 0, 0, 2],
  ['1111', 0, 0, 3],
  ['111', 1, 2, 2],
  ['11', 0],
]);
const NODES = {
  parents: Int32Array.of(-1, 0, 1, 2, 1, 2, 1, 0),
  rewards: Float32Array.of(NaN, NaN, NaN, 1, 0, 0, 1, 0),
  lengths: Int32Array.of(0, 2, 1, 2, 1, 1, 1, 2),
};

test('segmentPo gives a token its node’s gain, whole or split among the rows', () => {
  const [a, half] = [0.25, 0.5];
  expectPerToken(estimate('segmentPo', TREE), [
    [a, a, 0, half, half],
    [a, a, 0, -half],
    [a, a, 0, -half],
    [a, a, half],
    [-a, -a],
  ]);
  expectPerToken(estimate('segmentPo', TREE, { split: true }).slice(3), [
    [a / 4, a / 4, half],
    [-a, -a],
  ]);
});

test('treeRl, treePo and treeGrpo see the same tree, in whatever order its rows come', () => {
  const [, a, b, r0, r1, r2, r3, r4] = advantages.treeRl(NODES);
  const rows = [
    [a, a, b, r0, r0],
    [a, a, 0, r1],
    [a, a, b, r2],
    [a, a, r3],
    [r4, r4],
  ];
  expectPerToken(estimate('treeRl', TREE.toReversed()).toReversed(), rows);

  const perRow = (name: string) => estimate(name, TREE).map(({ advantage }) => advantage ?? NaN);
  expectClose(perRow('treePo'), advantages.treePo(NODES).slice(3), 1e-6);
  const flat = {
    rewards: NODES.rewards.slice(3),
    groups: new Int32Array(5),
    trees: Int32Array.of(0, 0, 0, 0, 1),
  };
  expectClose(perRow('treeGrpo'), advantages.treeGrpo(flat), 1e-6);
});

test('segmentPoChain credits a segment with the change in the value of its continuations', () => {
  const chain = episodesOf([
    ['11111', 1],
    ['11', 0],
    ['11', 0, 0, 1],
    ['11', 0.5, 0, 1],
    ['1111', 1, 0, 3],
    ['1111', null, 0, 3],
  ]);
  expectPerToken(estimate('segmentPoChain', chain).slice(0, 3), [
    [-0.25, 0.75, 0.75, 0, 0],
    [-0.5, -0.5],
    [0, 0],
  ]);
});

test('brpo credits thinking by budget, and a summary against its siblings', () => {
  const trace = (first: number, [a, b, c, d]: number[]): Row[] => [
    ['101', a],
    ['101', b, first, 1],
    ['1101', c, first, 1],
    ['1101', d, first + 2, 2],
  ];
  const rows = episodesOf([...trace(0, [1, 0, 1, 1]), ...trace(4, [0, 0, 0, 0])]);
  const cutOf = (row: number) => ({ budget: (row >> 1) % 2, budgets: 2, at: 1 + ((row >> 1) % 2) });
  const episodes = estimate(
    'brpo',
    rows.map((episode, row) => ({ ...episode, progress: { cut: cutOf(row) } })),
  );
  const z = Math.SQRT1_2;
  // Returns 0.75 and 0.5 against the group's 0.375 and 0.25; the second half against its own past, 0.25.
  expectPerToken(episodes.slice(0, 4), [
    [0.375, 0, z],
    [0.375, 0, -z],
    [0.375, 0.25, 0, 0],
    [0.375, 0.25, 0, 0],
  ]);
  expect(() => estimate('brpo', rows)).toThrow(/strategy: expected 'brpo'/);
});

test('gigpo compares the steps that follow the same reply', () => {
  const turn = (start: number, content: string) => ({
    start,
    messages: [{ role: 'user', content }],
    reward: null,
  });
  const episodes = episodesOf([
    ['101', 1],
    ['101', 0],
    ['101', 0.5],
  ]).map((episode, i) => ({ ...episode, turns: [turn(0, 'aab'[i]), turn(2, 'end')] }) as Episode);
  expectPerToken(estimate('gigpo', episodes, { gamma: 0.5 }), [
    [0.75, 0, 1],
    [-0.75, 0, -1],
    [0, 0, 0],
  ]);
});

test.each(['treeGrpo', 'treePo', 'treeRl', 'segmentPo', 'segmentPoChain', 'gigpo'])(
  '%s gives a failed group zeros',
  (name) => {
    for (const { advantage, tokenAdvantages } of estimate(
      name,
      episodesOf([
        ['', null],
        ['11', null],
        ['11', null, 1, 1],
      ]),
    )) {
      expect([...(tokenAdvantages ?? [advantage])].every((value) => value === 0)).toBe(true);
    }
  },
);
