import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import type { TestContext } from 'vitest';
import type { Environment, RewardInput } from '../../../lib/envs/define.js';
import { sandboxes } from '../../../lib/envs/sandbox/open.js';

export const MIB = 2 ** 20;
export const DIST = new URL('../../../dist/', import.meta.url).href;

/** The interpreter behind `python3`, which may be a slow shim. */
export const findPython = () =>
  execFileSync('python3', ['-c', 'import sys; print(sys.executable, end="")']).toString();

let trial: Promise<unknown> | undefined;

/** Skips a test where there is no Python sandbox, except in CI. */
export async function needsBubblewrap({ skip }: TestContext): Promise<void> {
  trial ??= sandboxes({})('python');
  await trial.catch((error) => {
    if (process.env.CI) throw error;
    skip(error.message);
  });
}

export async function rewardOf(
  environment: Pick<Environment<unknown>, 'reward'>,
  task: object,
  text: string,
  more: Partial<RewardInput> & { signal?: AbortSignal } = {},
) {
  const { prompt, answer } = task as RewardInput;
  const input = { task, prompt, answer, text, tokens: Int32Array.of(5, 6), finishReason: 'stop' as const };
  return environment.reward({ ...input, signal: new AbortController().signal, ...more });
}

export const fenced = (code: string, tag = 'python') => `Here it is:\n\n\`\`\`${tag}\n${code}\n\`\`\`\n`;

/** A `sleep` that can be told from any other, and that ends by itself if a test fails. Linux only. */
export function sleeper() {
  const seconds = `90.${randomInt(1e9)}`;
  const commandOf = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8');
    } catch {
      return '';
    }
  };
  return {
    start: (more = '') => `import subprocess; subprocess.Popen(["sleep", "${seconds}"]${more})`,
    isAlive: () => readdirSync('/proc').some((pid) => commandOf(pid) === `sleep\0${seconds}\0`),
  };
}

export const PATIENTLY = { timeout: 20_000, interval: 20 };
