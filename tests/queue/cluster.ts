// Workers as real processes, around a real Redis. A job is one too where its process is the point.
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { expect, onTestFinished, type TestContext, vi } from 'vitest';
import { givenOptions } from '../../lib/cli/flags.js';
import { addRolloutCommand } from '../../lib/cli/rollout.js';
import { runRollout } from '../../lib/jobs/rollout.js';
import {
  type Flags,
  type JobFlags,
  job,
  newFolder,
  parseFlags,
  rollout,
  rowsOf,
  runAs,
  start,
  taskFile,
} from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { freePort, startRedisServer } from './redis-server.js';

export const until = (condition: () => unknown) => vi.waitUntil(condition, { timeout: 40_000, interval: 10 });

const waitForText = (read: () => string) => (text: string | RegExp) =>
  vi.waitFor(() => expect(read()).toMatch(text), { timeout: 40_000, interval: 10 });

export type Process = ReturnType<typeof start> & { says(text: string | RegExp): Promise<unknown> };

/** Skips the test where there is no redis-server, except in CI. */
export async function cluster({ skip }: TestContext, settings: (port: number) => string[] = () => []) {
  const [port, folder] = [await freePort(), scratchFolder()];
  const launchServer = () => startRedisServer(port, folder, settings(port));
  let server = await launchServer().catch((error) => {
    if (error.code !== 'ENOENT' || process.env.CI) throw error;
    return skip('redis-server is not installed');
  });
  onTestFinished(() => void server.kill('SIGKILL'));
  const url = `redis://127.0.0.1:${port}`;

  const variables = { XDG_CONFIG_HOME: folder, COPPICE_QUEUE: '', COPPICE_QUEUE_KEY: '' };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);

  /** A rollout in this process, which saves the start of one. */
  function submit(flags: Flags) {
    const [said, ending]: [string[], AbortController] = [[], new AbortController()];
    const command = parseFlags(addRolloutCommand, { queue: url, ...flags });
    const result = runAs(
      command,
      (observer) => runRollout(givenOptions(command), observer),
      said,
      ending.signal,
    );
    const ended = result.catch(() => {});
    const interrupt = async () => {
      ending.abort();
      await ended;
    };
    onTestFinished(interrupt);
    return { result, interrupt, says: waitForText(() => said.join('\n')) };
  }

  function launch(command: string, flags: Flags, env?: Record<string, string>): Process {
    const started = start(command, { queue: url, json: true, ...flags }, { env });
    let stderr = '';
    started.child.stderr?.on('data', (text) => {
      stderr += text;
    });
    return { ...started, says: waitForText(() => stderr) };
  }

  return {
    port,
    url,
    submit,
    launch,
    worker: (flags: Flags = {}, env?: Record<string, string>) => launch('worker', flags, env),
    async ask<T>(question: (redis: Redis) => Promise<T>): Promise<T> {
      const redis = new Redis(url);
      return question(redis).finally(() => redis.disconnect());
    },
    async killRedis() {
      server.kill('SIGKILL');
      await once(server, 'close');
    },
    async startRedis() {
      server = await launchServer();
    },
  };
}

export async function summaryOf({ exit }: Process) {
  const { code, stdout, stderr } = await exit;
  expect(code, stderr).toBe(0);
  return { ...JSON.parse(stdout), stderr };
}

export function stop(worker: Process) {
  worker.child.kill('SIGTERM');
  return summaryOf(worker);
}

/** The rows of an unbroken run in one process. */
export async function localRows(flags: JobFlags) {
  const out = newFolder();
  await rollout({ ...flags, out, 'worker-timeout': undefined });
  return rowsOf(out);
}

/**
 * In a process with HOLD_FROM, the reward logs each task from that one on, and waits until it is released.
 * With DIE_AT, that task kills the process.
 */
const REWARD = `
  import { appendFileSync, existsSync } from 'node:fs';
  import { setTimeout } from 'node:timers/promises';
  export default {
    mainThread: true,
    async reward({ answer, tokens }) {
      const { HOLD_FROM, HOLD_LOG, DIE_AT } = process.env;
      if (answer - 1 == DIE_AT) process.kill(process.pid, 'SIGKILL');
      if (answer - 1 >= HOLD_FROM) {
        appendFileSync(HOLD_LOG, answer - 1 + '\\n');
        while (!existsSync(HOLD_LOG + '.released')) await setTimeout(10);
      }
      return tokens[0] / 7;
    },
  };`;

/** A job whose workers can be held at a known task. */
export function holdableJob(tasks: number, from: number, flags: Flags = {}) {
  const folder = scratchFolder();
  const [env, log] = [join(folder, 'reward.mjs'), join(folder, 'held')];
  writeFileSync(env, REWARD);
  const heldTasks = () => new Set(existsSync(log) ? readFileSync(log, 'utf8').match(/\d+/g) : []).size;
  return {
    flags: job({ data: taskFile(tasks), env, concurrency: 6, ...flags }),
    holding: { HOLD_FROM: String(from), HOLD_LOG: log },
    /** With three samples a task and six in flight, a worker has no room after two tasks. */
    held: (count = 2) => until(() => heldTasks() >= count),
    release: () => writeFileSync(`${log}.released`, ''),
  };
}
