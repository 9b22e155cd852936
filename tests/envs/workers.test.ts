// How reward workers are ended and replaced.

import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { findEnvironments } from '../../lib/envs/runtime/find.js';
import { openEnvironments } from '../../lib/envs/runtime/open.js';
import type { RewardOptions } from '../../lib/envs/runtime/runner.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';
import { openScorer } from './support.js';

const input = (text: string) => ({
  task: {},
  answer: 0,
  text,
  tokens: Int32Array.of(1),
  finishReason: 'stop' as const,
});
const until = (condition: () => boolean) => vi.waitUntil(condition, { timeout: 10_000, interval: 5 });

const open = (env: string, options?: RewardOptions) => openScorer(env, { workers: 1, ...options });

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

const SPAWNING = `
  import { execFile } from 'node:child_process';
  import { writeFileSync } from 'node:fs';
  let calls = 0;
  export default {
    reward: ({ text, signal }) => ++calls && text === '' ? calls : new Promise((resolve) => {
      writeFileSync(text, String(execFile('sleep', ['30'], { signal }, () => resolve(1)).pid));
    }),
  };`;

test.each(['deadline', 'abort', 'close'])("a child with the call's signal dies at the %s", async (cause) => {
  const scorer = await open(scratchFile('env.mjs', SPAWNING), cause === 'deadline' ? { timeoutMs: 300 } : {});
  const pidFile = join(scratchFolder(), 'pid');
  const controller = new AbortController();
  const verdict = scorer.score(input(pidFile), controller.signal);
  await until(() => existsSync(pidFile) && readFileSync(pidFile).length > 0);
  if (cause === 'abort') controller.abort();
  if (cause === 'close') await scorer.close();
  expect(await verdict).toMatchObject({ reward: null });
  await until(() => !isAlive(Number(readFileSync(pidFile, 'utf8'))));
  if (cause !== 'close') expect(await scorer.score(input(''))).toMatchObject({ reward: 1 }); // a new worker
});

test('the signal of a loop on the main thread aborts too', async () => {
  let seen: AbortSignal | undefined;
  const scorer = await openScorer({
    timeoutMs: 100,
    reward({ signal }) {
      for (;;) seen = signal;
    },
  });
  await scorer.score(input(''));
  expect(seen?.aborted).toBe(true);
});

test('on the main thread, what a call returns once it is aborted is no reward', async () => {
  const reward = ({ signal }: { signal: AbortSignal }) =>
    new Promise<number>((resolve) => signal.addEventListener('abort', () => resolve(0)));
  expect(await (await openScorer({ timeoutMs: 20, reward })).score(input(''))).toMatchObject({
    reward: null,
  });
});

const EXITING = `export default { reward: ({ text }) => text === 'exit' ? process.exit() : 1 };`;

test.each<[string, (path: string) => void]>([
  ['edited', (path) => writeFileSync(path, 'export default { reward: () => 7 };')],
  ['removed', (path) => rmSync(path)],
])('no worker replaces one whose module was %s', async (_, change) => {
  const path = scratchFile('env.mjs', EXITING);
  const scorer = await open(path, { retries: 1 });
  change(path);
  expect(await scorer.score(input(''))).toMatchObject({ reward: 1 });
  await expect(scorer.score(input('exit'))).rejects.toMatchObject({ code: 'RUN_MISMATCH' });
});

test('a module that changed before it was first loaded is refused', async () => {
  const path = scratchFile('env.mjs', EXITING);
  const found = await findEnvironments(path);
  writeFileSync(path, 'throw new Error("it ran")');
  await expect(openEnvironments(found)).rejects.toMatchObject({ code: 'RUN_MISMATCH' });
});
