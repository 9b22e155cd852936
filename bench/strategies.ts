// What a leaf costs under each tree strategy, beside flat sampling: npx jiti bench/strategies.ts --help
// It counts tokens and not seconds, so the figures are the same in every run.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Engine, environments, type RolloutOptions, rollout, strategies, tasks } from 'coppice';
import * as s from '../lib/core/schema.js';
import { tableMarkdown } from '../lib/text/table.js';
import { count, model, parseFlags, path } from './script.js';

const options = parseFlags({
  data: path('maths questions as JSON Lines, such as GSM8K'),
  model,
  tasks: count('for each strategy', 4),
  maxTokens: count('of an answer', 224),
  only: s.option(s.string, 'the strategies to run beside the flat one', { default: '', argument: 'regex' }),
});

type Setting = Omit<RolloutOptions<object>, 'policy' | 'strategy'>;
type Strategies = Record<string, RolloutOptions<object>['strategy']>;

const policy = await Engine.load(options.model);

async function countTokens(setting: Setting, strategy: Strategies[string]) {
  await policy.clearCache();
  const before = policy.stats();
  let [leaves, leafTokens, promptTokens] = [0, 0, 0];
  for await (const { episodes } of rollout({ policy, strategy, chat: true, ...setting })) {
    for (const { error, completionIds } of episodes) {
      assert.equal(error, null);
      leaves++;
      leafTokens += completionIds.length;
    }
    promptTokens += episodes[0].promptIds?.length ?? 0;
  }
  const { prefilledTokens, generatedTokens } = policy.stats();
  const computed = prefilledTokens + generatedTokens - before.prefilledTokens - before.generatedTokens;
  const unshared = (promptTokens + leafTokens) / leaves;
  return { leaves, length: leafTokens / leaves, perLeaf: computed / leaves, unshared };
}

/** The first strategy is the flat one. */
async function compare(title: string, setting: Setting, all: Strategies): Promise<void> {
  const rows: string[][] = [];
  let flat: number | undefined;
  for (const [name, strategy] of Object.entries(all)) {
    if (flat !== undefined && !name.match(options.only)) continue;
    const { leaves, length, perLeaf, unshared } = await countTokens(setting, strategy);
    flat ??= perLeaf;
    const saved = (baseline: number) => `${Math.round(100 * (1 - perLeaf / baseline)) + 0}%`;
    const sizes = [`${leaves / options.tasks}`, length.toFixed(0), perLeaf.toFixed(0)];
    rows.push([name, ...sizes, saved(flat), saved(unshared)]);
  }
  const columns = ['Leaves', 'Leaf length', 'Computed a leaf', 'Saved on flat', 'Saved on the same leaves'];
  console.log(`${tableMarkdown({ header: [title, ...columns], rows })}\n`);
}

const questions = readFileSync(options.data, 'utf8').split('\n', options.tasks);
const treePo = (segmentTokens: number) => ({
  [`treePo, segments of ${segmentTokens}`]: strategies.treePo({ segmentTokens }),
});
await compare(
  'One turn',
  {
    tasks: questions.map((line) => JSON.parse(line)),
    env: 'math',
    sampling: { maxTokens: options.maxTokens, seed: 0 },
  },
  {
    group: strategies.group({ n: 16 }),
    ...treePo(16),
    ...treePo(32),
    ...treePo(64),
    treeRl: strategies.treeRl({ chains: 3 }),
    'treeRl by entropy': strategies.treeRl({ chains: 3, by: 'entropy' }),
    segmentPo: strategies.segmentPo({ widths: [2, 3, 3] }),
    segmentPoChain: strategies.segmentPoChain({ n: 1, every: 20, continuations: 3 }),
    brpo: strategies.brpo({ n: 2, summaries: 2, summaryTokens: 16 }),
    mcts: strategies.mcts({ iterations: 3, children: 3, depth: 6 }),
  },
);
await compare(
  'Four turns',
  {
    tasks: [...tasks.gridWorld({ seed: 0, count: options.tasks })],
    env: environments.gridWorld(),
    maxTurns: 4,
    sampling: { maxTokens: 16, seed: 0 },
  },
  {
    group: strategies.group({ n: 8 }),
    arpo: strategies.arpo({ n: 8 }),
    aepo: strategies.aepo({ n: 8 }),
    treeGrpo: strategies.treeGrpo(),
  },
);
await policy.close();
