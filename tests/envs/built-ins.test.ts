import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { judge } from '../../lib/envs/index.js';
import { takeFingerprint } from '../../lib/envs/runtime/load.js';
import { scratchFile } from '../data/scratch.js';

test.each([
  ['math', { preload: true }],
  ['code', { python: '/opt/python3' }],
  ['interpreter', { python: '/opt/python3' }],
  ['judge', { timeoutMs: 7 }],
])('a resume of %s may change %j', async (name, options) => {
  expect(await takeFingerprint({ name, options })).toBe(await takeFingerprint({ name, options: {} }));
});

test('what needs no waiting gives no promise, from the first call of a fresh process', () => {
  const source = `import { environments as e } from ${JSON.stringify(new URL('../../dist/index.js', import.meta.url))};
    const task = { choices: ['4', '5'], numbers: [1, 3], target: 4, grid: ['AG'] };
    const reward = (env, text, answer) => env.reward({ task, text, answer, turns: [] });
    console.log(JSON.stringify([
      ...[e.math(), e.exactMatch(), e.tokenF1(), e.format({ pattern: '4' })].map((env) => reward(env, '4', '4')),
      ...[e.calculator(), e.interpreter()].map((env) => reward(env, '4', '4')),
      reward(e.search({ corpus: 'unread.txt' }), '<answer>4</answer>', '4'),
      reward(e.multipleChoice(), 'A', 'A'),
      reward(e.countdown(), '1 + 3'),
      e.gridWorld().step({ task, state: e.gridWorld().reset({ task }).state, turn: 0, text: 'right' }).reward,
    ]));`;
  const printed = execFileSync(process.execPath, [scratchFile('first.mjs', source)], { encoding: 'utf8' });
  expect(JSON.parse(printed)).toEqual(new Array(10).fill(1));
});

test('a judge with a policy can be set up and torn down like any other', () => {
  const environment = judge({ policy: { generate() {} } as never });
  expect([environment.setUp, environment.tearDown]).toEqual([expect.any(Function), expect.any(Function)]);
});
