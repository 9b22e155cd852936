import { expect, test } from 'vitest';
import { type GridWorldOptions, gridWorld } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { checksOf } from '../support.js';
import { begin } from './play.js';

const gridWorldChecks = checksOf('gridWorld');

const grid = ['A#G', '...'];

async function walk(moves: string[], options?: GridWorldOptions) {
  const episode = await begin(gridWorld(options), { grid });
  const results = [];
  for (const move of moves) results.push(await episode.say(move));
  return results;
}

test('pays for progress, takes it back for a retreat, and charges for a wasted turn', async () => {
  const results = await walk([
    'right',
    'up',
    'hello',
    'Not left, so DOWN.',
    'up',
    'down',
    'right',
    'right',
    'up',
  ]);
  expect(results.map(({ reward }) => reward)).toEqual([
    -0.1, -0.1, -0.1, 0.25, -0.25, 0.25, 0.25, 0.25, 0.25,
  ]);
  expect(results.findIndex(({ done }) => done)).toBe(8);
  expect(results[0].replies).toEqual(['You cannot move right.\n\nA # G\n. . .']);
  expect(results[3].replies).toEqual(['You moved down.\n\n. # G\nA . .']);
});

test("rewards: 'goal' pays only on arrival", async () => {
  const results = await walk(['left', 'down', 'right', 'right', 'up'], { rewards: 'goal', penalty: 0 });
  expect(results.map(({ reward }) => reward)).toEqual([0, 0, 0, 0, 1]);
});

test('the last spare turn cuts the episode short, unless it arrives', async () => {
  const cut = async (...moves: string[]) =>
    (await walk(moves, { spareTurns: 1 })).findIndex((r) => r.truncated);
  expect(await cut('up', 'up', 'up', 'up', 'up')).toBe(4);
  expect(await cut('up', 'down', 'right', 'right', 'up')).toBe(-1);
});

test('a row without a prompt gets the rules and the map', async () => {
  const opening = async (prompt?: string) => (await begin(gridWorld(), { grid, prompt })).opening.messages;
  expect(await opening()).toEqual([{ role: 'user', content: expect.stringContaining('A # G\n. . .') }]);
  expect(await opening('Go')).toEqual([{ role: 'user', content: 'Go' }]);
});

test.each([
  [undefined, 'a list of lines'],
  [['A.', 'G'], 'equal length'],
  [['AxG'], 'made of'],
  [[], "one 'A'"],
  [['AGG'], "one 'G'"],
  [['A#G'], 'a way'],
])('refuses the grid %j', (grid, reason) => {
  expect(gridWorldChecks.checkRow?.({ grid }, {})).toContain(reason);
});

test('checks its options', () => {
  expectError(() => gridWorld({ rewards: 'dense' as never }), "rewards: expected one of 'progress'");
  expectError(() => gridWorld({ penalty: -1 }), 'penalty');
  expectError(() => gridWorld({ spareTurns: 0.5 }), 'spareTurns');
});
