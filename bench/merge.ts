// What a merged checkpoint keeps of an adapter, in each dtype: npx jiti bench/merge.ts MODEL ADAPTER
import { Engine, type Episode, mergeAdapter, rollout, tasks } from 'coppice';
import { tableMarkdown } from '../lib/text/table.js';
import { parseFlags, temporaryFolder } from './script.js';

const [model, adapter] = parseFlags({}, '<model>', '<adapter>').args;

const base = await Engine.load(model);
await base.loadAdapter('trained', adapter);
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
async function measureGaps(engine: Engine): Promise<string[]> {
  const each = episodes.map(async ({ promptIds, completionIds, logprobs }) => {
    const [score] = await engine.score({ prompt: promptIds ?? [], completions: [completionIds] });
    return Array.from(score.logprobs, (logprob, t) => Math.abs(logprob - (logprobs?.[t] ?? NaN)));
  });
  const gaps = (await Promise.all(each)).flat();
  await engine.close();
  return [gaps.reduce((a, b) => a + b) / gaps.length, Math.max(...gaps)].map((gap) => gap.toPrecision(2));
}

const rows = [['base alone', '100%', ...(await measureGaps(base))]];
for (const dtype of ['f32', 'f16', 'bf16'] as const) {
  const out = temporaryFolder();
  const { roundingError } = await mergeAdapter({ model, adapter, out, dtype });
  rows.push([
    dtype,
    `${(100 * roundingError).toPrecision(2)}%`,
    ...(await measureGaps(await Engine.load(out))),
  ]);
}
console.log(
  tableMarkdown({ header: ['Weights', 'Error of the update', 'Mean logprob gap', 'Largest'], rows }),
);
