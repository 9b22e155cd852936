import { expect, test } from 'vitest';
import type { InteractiveEnvironment } from '../../../lib/envs/define.js';
import { interpreter } from '../../../lib/envs/index.js';
import { checksOf } from '../support.js';
import { needsBubblewrap, rewardOf } from './support.js';

const interpreterChecks = checksOf('interpreter');

async function replies(env: InteractiveEnvironment<unknown>, programs: string[], signal?: AbortSignal) {
  await env.setUp?.();
  const result = await env.step?.({
    ...{ task: {}, answer: 1, state: undefined, turn: 0, text: '', tokens: new Int32Array() },
    finishReason: 'stop',
    toolCalls: programs.map((code, i) => ({ id: `${i}`, name: 'code_interpreter', arguments: { code } })),
    signal: signal ?? new AbortController().signal,
  });
  return (result?.messages as { content: string }[] | undefined)?.map(({ content }) => content);
}

test('shows what Python printed, its last value and its error', async (context) => {
  await needsBubblewrap(context);
  const programs = ['x = 6\nprint(x)\nx * 7', '```python\nobject()\n```', 'print(1)\nx', 'y = 1'];
  expect(await replies(interpreter(), programs)).toEqual([
    '6\n42',
    '<object object at 0x...>',
    `1\nTraceback (most recent call last):\n  File "main.py", line 2, in <module>\n    x\nNameError: name 'x' is not defined`,
    '(no output)',
  ]);
});

test('tells the policy of each limit', async () => {
  const env = interpreter({ language: 'javascript', timeLimitMs: 300, outputBytes: 4, maxCalls: 3 });
  expect(await replies(env, ['6 * 7', 'console.log(1); for (;;);', 'console.log(123456)', '1'])).toEqual([
    '42',
    '1\nError: the program was stopped after 0.3 s',
    '1234\nError: the program was stopped after 4 bytes of output',
    'Error: at most 3 calls in a turn',
  ]);
});

test('an abort is not shown to the policy', async () => {
  const pending = replies(interpreter({ language: 'javascript' }), ['1'], AbortSignal.abort());
  await expect(pending).rejects.toMatchObject({ code: 'ABORTED' });
});

test('does not start without a sandbox', async () => {
  await expect(interpreter({ python: './absent' }).setUp?.()).rejects.toMatchObject({ code: 'UNAVAILABLE' });
});

test('scores the last turn as math does', async () => {
  const env = interpreter({ language: 'javascript' });
  await env.setUp?.();
  const score = (text: string, toolCalls: object[] = []) =>
    rewardOf(env as never, { answer: '42' }, text, { turns: [{ toolCalls }] as never });
  expect(await score('print(42)', [{ name: 'code_interpreter' }])).toBe(0);
  expect([await score('\\boxed{42}'), await score('\\boxed{41}')]).toEqual([1, 0]);
  expect(interpreterChecks.checkAnswer?.(undefined, {})).toBeTypeOf('string');
});
