import { expect, test } from 'vitest';
import { takeFingerprint } from '../../lib/envs/runtime/load.js';
import { exactMatch } from '../../lib/rollout/environments.js';
import { scratchFile } from '../data/scratch.js';
import { rewardOf } from './rewards/support.js';
import { openScorer } from './support.js';

test.each([
  ['math', { preload: true }],
  ['code', { python: '/opt/python3' }],
  ['interpreter', { python: '/opt/python3' }],
  ['judge', { timeoutMs: 7 }],
])('a resume of %s may change %j', async (name, options) => {
  expect(await takeFingerprint({ name, options })).toBe(await takeFingerprint({ name, options: {} }));
});

test('a built-in is loaded at its first use, and from then on a quick reward gives no promise', async () => {
  const [first, second] = [exactMatch(), exactMatch()];
  expect(await rewardOf(first, 'a', 'a')).toBe(1);
  expect(rewardOf(second, 'a', 'a')).toBe(1);
});

test("a module's built-ins are loaded before its first call", async () => {
  const source = `import { environments } from 'coppice';
    const format = environments.format({ pattern: 'a' });
    export default { reward: (input) => format.reward(input) === 1 };`;
  const scorer = await openScorer(scratchFile('env.mjs', source));
  expect(await scorer.score({ text: 'a' } as never)).toMatchObject({ reward: 1 });
});
