// How much of the token rate survives tools that wait: npx jiti bench/tools.ts --help
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { Command } from 'commander';
import { Engine, rollout, strategies, tasks } from 'coppice';
import { describeMachine, formatSummary, formatTable, interleave, summarize, timed } from './measure.js';

const options = new Command()
  .option('--model <id>', 'a hub id or a folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--tasks <n>', 'each with 8 episodes', Number, 8)
  .option('--turns <n>', 'of an episode', Number, 4)
  .option('--tokens <n>', 'of a turn', Number, 16)
  .option('--wait <ms>', 'the longest wait of a tool', Number, 200)
  .option('--rounds <n>', 'of the comparison', Number, 5)
  .parse()
  .opts<{ model: string; tasks: number; turns: number; tokens: number; wait: number; rounds: number }>();

const policy = await Engine.load(options.model);
const rows = [...tasks.arithmetic({ seed: 0, count: options.tasks })];
const sampledTokens = rows.length * 8 * options.turns * options.tokens;
let expected: Map<string, string> | undefined;

/** From a cold cache, the start of the workers included. Every run must give the ids of the first. */
async function run(maxWaitMs: number): Promise<number> {
  await policy.clearCache();
  const { seconds, result } = await timed(async () => {
    const ids = new Map<string, string>();
    const groups = rollout({
      policy,
      tasks: rows.map((row) => ({ ...row, maxWaitMs, turns: options.turns })),
      env: fileURLToPath(new URL('waiting-tool.ts', import.meta.url)),
      strategy: strategies.group({ n: 8 }),
      sampling: { maxTokens: options.tokens, ignoreEos: true, seed: 0 },
      chat: true,
    });
    for await (const { episodes } of groups) {
      for (const { taskId, sample, completionIds, turns, error } of episodes) {
        assert.deepEqual([error, turns?.length], [null, options.turns]);
        ids.set(`${taskId} ${sample}`, completionIds.join());
      }
    }
    return ids;
  });
  expected ??= result;
  assert.deepEqual(result, expected);
  return seconds;
}

await run(0);
const [instant, waiting] = await interleave(
  { instant: () => run(0), [`0 to ${options.wait} ms`]: () => run(options.wait) },
  options.rounds,
);
await policy.close();

const table = [instant, waiting].map(({ name, rounds }) => [
  name,
  formatSummary(summarize(rounds.map((seconds) => sampledTokens / seconds)), 1, 0),
  formatSummary(summarize(rounds.map((seconds, round) => instant.rounds[round] / seconds)), 100, 0),
]);
console.log(`${describeMachine()}\n\n${formatTable(['Tools', 'Sampled tokens/s', '% of instant'], table)}`);
