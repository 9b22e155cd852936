// Turns, trees and several rewards, from the command line to the run folder.
import { appendFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Parts } from '../../lib/data/run/parts.js';
import {
  job,
  manifestOf,
  newFolder,
  partsOf,
  rollout,
  rowsOf,
  taskFile,
  tryRollout,
} from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';

const parity = () => scratchFile('parity.mjs', 'export default { reward: ({ tokens }) => tokens[0] % 2 };');

test('a tree of multi-turn episodes is stored with its turns, weighted rewards and advantages', async () => {
  const env = scratchFile(
    'count.mjs',
    `export default {
      reset: ({ task }) => ({ state: task.from, messages: 'Go.' }),
      step: ({ state, tokens }) => ({ state: state + 1, messages: [{ role: 'tool', content: String(state) }], reward: tokens[0] }),
    };`,
  );
  const flags = job({
    ...{ env, data: scratchFile('tasks.jsonl', jsonl([{ from: 7 }])), 'max-turns': 3, n: 6 },
    ...{ reward: 'format=0.5', 'reward-options': '{"format": {"pattern": "^"}}' },
    ...{ strategy: 'ARPO', 'strategy-options': '{"probability": 1}', advantage: 'segmentPo' },
    'adaptive-temperature': '{"pivot": 1, "min": 0.1, "max": 2}',
  });
  expect(await rollout(flags)).toMatchObject({
    samples: 6,
    errors: 0,
    truncated: 6,
    stderr: expect.not.stringMatching(/warning/),
  });

  const rows = await rowsOf(flags.out);
  expect(rows.map(({ parent }) => parent)).toEqual([null, null, null, 0, 1, 2]);
  for (const { turns, fork_at, parent, reward, reward_parts, token_advantages, ...row } of rows) {
    const steps = turns as { start: number; reward: number }[];
    expect(steps).toMatchObject(
      ['7', '8', '9'].map((content) => ({
        messages: [{ content }],
        tool_calls: [],
        duration_ms: expect.any(Number),
      })),
    );
    const count = steps.reduce((sum, { start }) => sum + row.completion_ids[start], 0);
    expect([reward, reward_parts, fork_at]).toEqual([
      count + 0.5,
      { count, format: 1 },
      parent === null ? null : steps[1].start,
    ]);
    expect(token_advantages?.map((value) => Number(value !== 0))).toEqual(row.loss_mask);
    expect(row.sampling_logprobs).not.toEqual(row.logprobs);
  }

  const changed = {
    strategy: 'aepo',
    'strategy-options': undefined,
    reward: 'format=1',
    'max-turns': 2,
    'adaptive-temperature': undefined,
  };
  const { code, stderr } = await tryRollout({ ...flags, ...changed });
  expect(code).toBe(2);
  for (const flag of ['--strategy)', '--strategy-options', '--env', '--max-turns', '--adaptive-temperature'])
    expect(stderr).toContain(flag);
});

test('tasks that dynamic sampling drops count as done', async () => {
  const flags = job({ env: parity(), strategy: 'dapo', n: 2, data: taskFile(12) });
  const { droppedTasks, ...first } = await rollout({ ...flags, limit: 8 });
  expect(droppedTasks).toBeGreaterThan(0);
  expect(first).toMatchObject({
    status: 'finished',
    tasks: 8,
    samples: 2 * (8 - droppedTasks),
    tasksWithSignal: 8 - droppedTasks,
  });
  appendFileSync(join(flags.out, '_dropped-00000.txt'), '\n"1'); // as a crash in mid-line leaves it
  expect(await rollout(flags)).toMatchObject({ storedTasks: 8, tasks: 12 });
  expect(await rollout(flags)).toMatchObject({ status: 'already-finished', tasks: 12 });
});

test('a batch that is partly stored resumes to the same rows', async () => {
  const flags = job({ env: parity(), strategy: 'xrpo', n: 6, 'strategy-options': '{"batchSize": 4}' });
  await rollout(flags);
  const expected = await rowsOf(flags.out);

  // The first task alone is stored, with the samples that its whole batch gave it.
  const out = newFolder();
  await rollout({ ...flags, out, format: 'jsonl' });
  for (const part of partsOf(out)) rmSync(part);
  await new Parts(out, manifestOf(out)).write(
    0,
    0,
    expected.filter(({ task_id }) => task_id === '0'),
  );
  expect(await rollout({ ...flags, out, format: 'jsonl' })).toMatchObject({ storedTasks: 1, samples: 36 });
  expect(await rowsOf(out)).toEqual(expected);
});

test('examples/strategy.ts', async () => {
  const flags = job({ env: 'math', strategy: 'examples/strategy.ts', n: undefined, limit: 1 });
  await rollout(flags);
  const rows = await rowsOf(flags.out);
  const leastSure = rows
    .slice(0, 4)
    .map(({ sample, entropy }) => [sample, entropy?.indexOf(Math.max(...entropy))]);
  expect(rows.slice(4).map(({ parent, fork_at }) => [parent, fork_at])).toEqual(leastSure);
});

test.each([
  [{ strategy: 'tree' }, /--strategy: expected one of .*treePo/],
  [{ strategy: 'drPo' }, /line 1: no demonstration/],
  [{ strategy: 'mcts' }, /mcts takes no --n/],
  [{ strategy: 'tree-po', 'strategy-options': '{"depth": 1}' }, /unknown option 'depth'/],
  [{ env: 'math', 'reward-options': '{"format": {}}' }, /under the name of a --reward/],
] as const)('%j is refused', async (flags, message) => {
  expect(await tryRollout(job(flags))).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
});
