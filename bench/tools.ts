// How much of the token rate survives tools that wait: npx jiti bench/tools.ts --help
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { Engine, rollout, strategies, tasks } from 'coppice';
import { column, measurementTable, timed } from '../lib/bench/harness.js';
import * as s from '../lib/core/schema.js';
import { count, measure, model, parseFlags, print, rounds } from './script.js';

const N = 8;

const options = parseFlags({
  model,
  tasks: count(`each with ${N} episodes`, 8),
  turns: count('of an episode', 4),
  tokens: count('of a turn', 16),
  wait: s.option(s.nonNegative, 'the longest wait of a tool', { default: 200, argument: 'ms' }),
  rounds: rounds(5),
});
const policy = await Engine.load(options.model);
const rows = [...tasks.arithmetic({ seed: 0, count: options.tasks })];

async function sampleIds(maxWaitMs: number): Promise<Map<string, string>> {
  const groups = rollout({
    policy,
    tasks: rows.map((row) => ({ ...row, maxWaitMs, turns: options.turns })),
    env: fileURLToPath(new URL('waiting-tool.ts', import.meta.url)),
    strategy: strategies.group({ n: N }),
    sampling: { maxTokens: options.tokens, ignoreEos: true, seed: 0 },
    chat: true,
  });
  const ids = new Map<string, string>();
  for await (const { episodes } of groups) {
    for (const { taskId, sample, completionIds, turns, error } of episodes) {
      assert.deepEqual([error, turns?.length], [null, options.turns]);
      ids.set(`${taskId} ${sample}`, completionIds.join());
    }
  }
  return ids;
}

// From a cold cache, the start of the workers included. Every run must give the same ids.
const expected = await sampleIds(0);
const candidates = [0, options.wait].map((wait) => ({
  name: wait ? `0 to ${wait} ms` : 'instant',
  async run() {
    await policy.clearCache();
    const { seconds, result } = await timed(() => sampleIds(wait));
    assert.deepEqual(result, expected);
    return { seconds };
  },
}));
const measurements = await measure(candidates, options.rounds);
await policy.close();
print(
  measurementTable('Tools', measurements, {
    'Sampled tokens/s': column(({ seconds }) => (rows.length * N * options.turns * options.tokens) / seconds),
    '% of instant': column(({ seconds }, round) => (100 * measurements[0].runs[round].seconds) / seconds),
  }),
);
