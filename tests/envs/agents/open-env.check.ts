// Against the server of the openenv package, with its default capacity of one.
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { openEnv } from '../../../lib/envs/index.js';
import { requirePython } from '../../reference/python.js';
import { begin, call } from './play.js';

async function serve(python: string): Promise<string> {
  const script = fileURLToPath(new URL('open_env_server.py', import.meta.url));
  const child = spawn(python, [script], { stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => void child.kill('SIGKILL'));
  for await (const port of createInterface(child.stdout)) return `http://127.0.0.1:${port}`;
  throw new Error('the OpenEnv server did not start');
}

const guess = (number: unknown) => JSON.stringify({ number });

test('plays, forks and waits on the real server', async (context) => {
  const url = await serve(requirePython(context));
  const env = openEnv({ url, reset: { top: 50 }, capacityWaitMs: 0, tolerateStepErrors: true });
  await env.setUp?.();

  // Python's random.Random(0).randint(1, 50) is 25.
  const episode = await begin(env, {}, 0);
  expect(episode.opening.messages).toEqual([
    { role: 'user', content: expect.stringMatching(/"properties":\{"number".*\n\nfrom 1 to 50$/) },
  ]);
  expect(await episode.say(guess(10))).toMatchObject({ replies: ['higher'], reward: 0, done: false });
  expect((await episode.say(guess('ten'))).replies[0]).toMatch(/^Error: number: .*integer/);
  expect((await episode.say(guess(-1))).replies).toEqual(['Error: no negative numbers']);

  const fork = episode.fork();
  expect((await episode.say(guess(40))).replies).toEqual(['lower']);
  await expect(begin(openEnv({ url, capacityWaitMs: 0 }))).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  expect(await episode.say(guess(25))).toMatchObject({ replies: ['found in 3'], reward: 1, done: true });

  // With no time to wait, the replay finds room only if the release has really freed it.
  await episode.release();
  expect((await fork.say(guess(25))).replies).toEqual(['found in 2']);

  const queued = openEnv({ url, action: 'tool', reset: { top: 50 } });
  await queued.setUp?.();
  const waiting = begin(queued, {}, 0);
  await fork.release();
  expect((await (await waiting).say([call('act', { number: 25 })])).replies).toEqual(['found in 1']);
  await queued.tearDown?.();
});
