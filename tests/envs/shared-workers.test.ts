// Steps share a worker. What one of them does must cost the others as little as can be.
import { expect, test } from 'vitest';
import type { EnvironmentRunner, RewardOptions } from '../../lib/envs/runtime/runner.js';
import { scratchFile } from '../data/scratch.js';
import { openScorer } from './support.js';

/** 'wait' ends only when a later call says 'go', on the same thread. */
const SOURCE = `
  import { threadId } from 'node:worker_threads';
  const waiting = [];
  export default { async step({ text }) {
    if (text === 'wait') await new Promise((resolve) => waiting.push(resolve));
    if (text === 'go') for (const resolve of waiting.splice(0)) resolve();
    if (text === 'nap') await new Promise((resolve) => setTimeout(resolve, 100));
    if (text === 'hang') await new Promise(() => {});
    if (text === 'loop') for (;;);
    if (text === 'late loop') await new Promise(() => setTimeout(() => { for (;;); }));
    if (text === 'exit') process.exit(3);
    return { state: text === 'function' ? () => {} : threadId };
  } };`;

async function open(options?: RewardOptions) {
  const { interactive } = await openScorer(scratchFile('env.mjs', SOURCE), { workers: 1, ...options });
  const input = {
    task: {},
    answer: 0,
    state: 0,
    turn: 0,
    tokens: Int32Array.of(),
    finishReason: 'stop' as const,
    toolCalls: [],
  };
  /** For each call, its thread or its error. */
  return (...texts: string[]) =>
    Promise.all(
      texts.map(async (text) => {
        const outcome = await (interactive as EnvironmentRunner).call('step', { ...input, text });
        return 'error' in outcome ? outcome.error : outcome.value.state;
      }),
    );
}

const thread = expect.any(Number);
const timedOut = expect.stringMatching(/step timed out/);

test('hundreds wait on one thread at once', async () => {
  const step = await open();
  const threads = await step(...Array(300).fill('wait'), 'go');
  expect([...new Set(threads)]).toEqual([thread]);
});

test('a loop is interrupted, and a step that waited beside it is given its time back', async () => {
  const step = await open({ toolTimeoutMs: 500 });
  const [napped, looped, next] = await step('nap', 'loop', 'next');
  expect([napped, looped, next]).toEqual([thread, timedOut, thread]);
  expect(next).not.toBe(napped);
});

test('after a hang or a loop that cannot be interrupted, steps that had not started run elsewhere', async () => {
  const step = await open({ toolTimeoutMs: 400 });
  expect(await step('hang', 'late loop', 'a', 'b')).toEqual([timedOut, timedOut, expect.anything(), thread]);
});

test('a dead worker costs the steps that had started on it, and no others', async () => {
  const step = await open();
  const died = expect.stringMatching(/step worker failed.*code: 3/);
  expect(await step('function', 'wait', 'exit', 'a')).toEqual([
    expect.stringMatching(/could not be cloned/),
    died,
    died,
    thread,
  ]);
});
