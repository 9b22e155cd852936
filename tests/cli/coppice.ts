// Runs the built command line as a child process, or a job from its flags in this one.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, CommanderError } from 'commander';
import { expect, onTestFinished } from 'vitest';
import { exitStatus } from '../../lib/cli/exit-status.js';
import { givenOptions, speakOf, withFlagNames, wordEpisodeError } from '../../lib/cli/flags.js';
import { addRolloutCommand } from '../../lib/cli/rollout.js';
import { CoppiceError } from '../../lib/core/errors.js';
import type { RunRow } from '../../lib/data/run/columns.js';
import type { Manifest } from '../../lib/data/run/manifest.js';
import { readRun } from '../../lib/data/run/parts.js';
import type { Observer } from '../../lib/jobs/context.js';
import { runRollout } from '../../lib/jobs/rollout.js';
import type { RunResult } from '../../lib/jobs/run-folder.js';
import { collect, jsonl, scratchFile, scratchFolder } from '../data/scratch.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const model = (name: string) => join(ROOT, 'tests/fixtures/models', name);

/** By name without the dashes. True stands for a flag without a value, and undefined for none. */
export type Flags = Record<string, string | number | true | undefined>;
export type JobFlags = Flags & { out: string; data: string };

export interface Exit {
  code: number | null;
  stdout: string;
  stderr: string;
}

interface Options {
  env?: Record<string, string>;
  /** A command that ends by running its arguments. */
  wrapper?: string[];
}

export function argumentsOf(flags: Flags): string[] {
  return Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : value === true ? [`--${name}`] : [`--${name}`, String(value)],
  );
}

export function start(
  command: string,
  flags: Flags,
  { env, wrapper = [] }: Options = {},
): { child: ChildProcess; exit: Promise<Exit> } {
  const args = argumentsOf(flags);
  const [program, ...rest] = [...wrapper, process.execPath, join(ROOT, 'dist/cli/main.js'), command, ...args];
  const child = spawn(program, rest, { cwd: ROOT, env: { ...process.env, HF_HUB_OFFLINE: '1', ...env } });
  onTestFinished(() => void child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  return { child, exit: once(child, 'close').then(([code]) => ({ code, ...output })) };
}

/** A command that has parsed `flags` and run nothing. */
export function parseFlags(add: (program: Command) => Command, flags: Flags): Command {
  const command = add(new Command().exitOverride().configureOutput({ writeErr() {} })).action(() => {});
  return command.parse(argumentsOf(flags), { from: 'user' });
}

/** Runs a job in this process. Its messages go to `said`, and they and its error name the flags of `command`. */
export async function runAs<Result>(
  command: Command,
  run: (observer: Partial<Observer<unknown>>) => Promise<Result>,
  said: string[],
  signal = new AbortController().signal,
): Promise<Result> {
  const reword = (message: string) => {
    speakOf(command);
    return withFlagNames(message);
  };
  try {
    return await run({
      onWarning: (message) => said.push(`warning: ${reword(message)}`),
      onNotice: (message) => said.push(reword(message)),
      onStart: () => signal,
      reword(error) {
        speakOf(command);
        return wordEpisodeError(error);
      },
    });
  } catch (error) {
    if (error instanceof CoppiceError) error.message = reword(error.message);
    throw error;
  }
}

/** In this process, which saves the start of one, unless `options` ask for another. The summary is JSON. */
export async function tryRollout(flags: Flags, options?: Options): Promise<Exit> {
  if (options) return start('rollout', { ...flags, json: true }, options).exit;
  const said: string[] = [];
  try {
    const command = parseFlags(addRolloutCommand, flags);
    const result = await runAs(command, (observer) => runRollout(givenOptions(command), observer), said);
    return { code: 0, stdout: JSON.stringify(result), stderr: said.join('\n') };
  } catch (error) {
    if (!(error instanceof CoppiceError || error instanceof CommanderError)) throw error;
    return {
      code: exitStatus(error),
      stdout: '',
      stderr: [...said, `${error.message} [${error.code}]`].join('\n'),
    };
  }
}

/** A rollout that must succeed. Gives its summary. */
export async function rollout(flags: Flags, options?: Options): Promise<RunResult & { stderr: string }> {
  const { code, stdout, stderr } = await tryRollout(flags, options);
  expect(code, stderr).toBe(0);
  return { ...JSON.parse(stdout), stderr };
}

export function newFolder(): string {
  return join(scratchFolder(), 'run');
}

export function taskFile(count: number): string {
  const tasks = Array.from({ length: count }, (_, i) => ({ question: `What is ${i} + 1?`, answer: i + 1 }));
  return scratchFile('tasks.jsonl', jsonl(tasks));
}

/** A small job on a tiny model. */
export function job(flags: Flags = {}): JobFlags {
  const defaults = { model: model('llama'), n: 3, 'max-tokens': 8, seed: 0, threads: 1 };
  return { ...defaults, data: taskFile(6), out: newFolder(), ...flags };
}

/** In input order, which a run does not keep. */
export async function rowsOf(folder: string): Promise<RunRow[]> {
  const rows = await collect(readRun(folder));
  return rows.sort(
    (a, b) => a.task_id.localeCompare(b.task_id, 'en', { numeric: true }) || a.sample - b.sample,
  );
}

export function partsOf(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => name.startsWith('part-'))
    .map((name) => join(folder, name));
}

export function manifestOf(folder: string): Manifest {
  return JSON.parse(readFileSync(join(folder, '_manifest.json'), 'utf8'));
}
