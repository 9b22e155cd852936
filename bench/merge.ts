// What a merged checkpoint keeps of an adapter, in each dtype: npx jiti bench/merge.ts MODEL ADAPTER
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { Engine, type Episode, mergeAdapter, rollout, tasks } from '../lib/index.js';
import { formatTable } from './measure.js';

const [model, adapter] = new Command('merge').argument('<model>').argument('<adapter>').parse().args;

const base = await Engine.load(model);
await base.loadAdapter('trained', adapter);
// Loads the template engine once: jiti hands a half-loaded module to imports that overlap.
await base.tokenizer.chat([{ role: 'user', content: '' }]);
const episodes: Episode[] = [];
for await (const group of rollout({
  policy: base.withAdapter('trained'),
  tasks: tasks.arithmetic({ count: 32, difficulty: 0, seed: 1 }),
  chat: true,
  sampling: { maxTokens: 12, seed: 0 },
})) {
  episodes.push(...group.episodes);
}

/** The mean and the largest difference from the logprobs of the unmerged adapter. Closes the engine. */
async function gapsOf(engine: Engine): Promise<string[]> {
  const each = episodes.map(async ({ promptIds, completionIds, logprobs }) => {
    const [score] = await engine.score({ prompt: promptIds ?? [], completions: [completionIds] });
    return Array.from(score.logprobs, (logprob, t) => Math.abs(logprob - (logprobs?.[t] ?? NaN)));
  });
  const gaps = (await Promise.all(each)).flat();
  await engine.close();
  return [gaps.reduce((a, b) => a + b) / gaps.length, Math.max(...gaps)].map((gap) => gap.toPrecision(2));
}

const rows = [['base alone', '100%', ...(await gapsOf(base))]];
for (const dtype of ['f32', 'f16', 'bf16'] as const) {
  const out = await mkdtemp(join(tmpdir(), 'coppice-bench-'));
  try {
    const { roundingError } = await mergeAdapter({ model, adapter, out, dtype });
    rows.push([dtype, `${(100 * roundingError).toPrecision(2)}%`, ...(await gapsOf(await Engine.load(out)))]);
  } finally {
    await rm(out, { recursive: true });
  }
}
console.log(formatTable(['Weights', 'Error of the update', 'Mean logprob gap', 'Largest'], rows));
