import { Command } from 'commander';
import { expect } from 'vitest';
import { addScoreCommand } from '../../lib/cli/score.js';
import type { RunResult } from '../../lib/jobs/run-folder.js';
import { runScore } from '../../lib/jobs/score/score.js';
import { type Flags, newFolder, rowsOf, runAs, start } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';

export type Job = Partial<Parameters<typeof runScore>[0]>;

export const logOf = (rows: readonly unknown[]) => scratchFile('log.jsonl', jsonl(rows));

const COMMAND = addScoreCommand(new Command());

/** In this process, which saves the start of one. `data` is rows or a path. */
export async function score(data: string | readonly unknown[], job: Job = {}, signal?: AbortSignal) {
  const said: string[] = [];
  const options = {
    data: typeof data === 'string' ? data : logOf(data),
    out: newFolder(),
    rewardWorkers: 1,
    ...job,
  };
  const result = await runAs(COMMAND, (observer) => runScore(options, observer), said, signal);
  const warnings = said.map((message) => message.replace('warning: ', ''));
  return { ...result, warnings, rows: await rowsOf(options.out) };
}

export function expectRefusal(job: Promise<unknown>, code: string, text: string): Promise<void> {
  return expect(job.then(() => 'success')).rejects.toMatchObject({
    code,
    message: expect.stringContaining(text),
  });
}

/** The built command, which must succeed. */
export async function scoreCommand(flags: Flags): Promise<RunResult> {
  const { code, stdout, stderr } = await start('score', { ...flags, json: true }).exit;
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Groups of three, one source after another. Sample s of task t is correct when s < t % 4. */
export function arithmeticLog(tasks: number) {
  return [0, 1, 2].flatMap((sample) =>
    Array.from({ length: tasks }, (_, id) => ({
      id,
      question: `What is ${id} + 1?`,
      answer: id + 1,
      completion: `${'So '.repeat(sample)}it is ${sample < id % 4 ? id + 1 : -1 - sample}`,
      source: `model-${sample}`,
    })),
  );
}

export const user = (content: string) => ({ role: 'user', content });
export const assistant = (content: string) => ({ role: 'assistant', content });

export const TOOLS = [{ type: 'function', function: { name: 'add', parameters: { type: 'object' } } }];
export const CONVERSATION = [
  { role: 'system', content: 'Be brief.' },
  user('What is 1 + 2?'),
  {
    ...assistant('<think>hm</think>Adding.'),
    tool_calls: [{ id: 'c1', type: 'function', function: { name: 'add', arguments: { a: 1, b: 2 } } }],
  },
  { role: 'tool', content: '3' },
  assistant('It is 3 🌳'),
  user('Sure?'),
  assistant('Yes, 3'),
];
