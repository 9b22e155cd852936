import { expect } from 'vitest';
import type { Result } from '../../lib/jobs/rollout.js';
import { runScoreJob, type ScoreJob } from '../../lib/jobs/score/score.js';
import { type Flags, newFolder, rowsOf, start } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';

export type Job = Partial<ScoreJob>;

export const logOf = (rows: readonly unknown[]) => scratchFile('log.jsonl', jsonl(rows));

const DEFAULTS = {
  ...{ map: {}, keep: 'all', shard: { index: 0, count: 1 }, skipBadRows: false, maxRowSize: 2 ** 26 },
  ...{ chat: true, eos: true, endpoint: [], reward: [], rewardOptions: {}, rewardWorkers: 1 },
  ...{ advantage: 'grpo', advantageOptions: {}, format: 'parquet', retryErrors: false, commitInterval: 30 },
  ...{ concurrency: 256, maxFailures: 100 },
} satisfies Job;

/** In this process, which saves the start of one. `data` is rows or a path. */
export async function score(
  data: string | readonly unknown[],
  job: Job = {},
  signal = new AbortController().signal,
) {
  const warnings: string[] = [];
  const flags = {
    ...DEFAULTS,
    data: typeof data === 'string' ? data : logOf(data),
    out: newFolder(),
    ...job,
  };
  const result = await runScoreJob(flags, {
    onWarning: (message) => warnings.push(message),
    onDownload() {},
    onStart: () => signal,
    onEnd() {},
  });
  return { ...result, warnings, rows: await rowsOf(flags.out) };
}

export function expectRefusal(job: Promise<unknown>, code: string, text: string): Promise<void> {
  return expect(job.then(() => 'success')).rejects.toMatchObject({
    code,
    message: expect.stringContaining(text),
  });
}

/** The built command, which must succeed. */
export async function scoreCommand(flags: Flags): Promise<Result> {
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
