// `coppice rollout` at two sizes, with one size of cache: npx jiti bench/rollout-scale.ts --help
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { column, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import { checkpointShape } from '../lib/bench/shapes.js';
import * as s from '../lib/core/schema.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { createRecorder, RESULT_FIELDS } from './results.js';
import { parseFlags, refuse, runRollout, temporaryFolder } from './script.js';

const [N, MAX_TOKENS] = [4, 12];
/** Both jobs are many times this, so that neither spends much of its time on a batch that is filling or draining. */
const CONCURRENCY = 32;

const options = parseFlags({
  ...RESULT_FIELDS,
  prompts: s.option(s.integer(1, 900), 'of the smaller job; the larger has ten times as many', {
    default: 64,
  }),
  cacheSize: s.option(s.size, 'which the smaller job must fill', { default: 64 * 2 ** 20, shown: '64M' }),
});
const { model, threads, prompts, cacheSize } = options;
const { layers, kvHeads, headDim } = checkpointShape(model, await openCheckpoint(model));
const cacheTokens = Math.floor(cacheSize / (8 * layers * kvHeads * headDim));
const [data, out] = ['tasks.jsonl', 'run'].map((name) => join(temporaryFolder(), name));

/** All of one length. They part within the shop's number, whose digits are reversed so that any two part as early. */
function line(index: number): string {
  const shop = [...String(index).padStart(4, '0')].reverse().join('');
  const [boxes, each] = [10 + ((index * 37) % 89), 2 + (index % 7)];
  const question = `${shop} is a shop with ${boxes} boxes of ${each} apples. How many apples does it have?\nAnswer: It has`;
  return `${JSON.stringify({ question, answer: String(boxes * each) })}\n`;
}

async function rollout(count: number) {
  await writeFile(data, Array.from({ length: count }, (_, i) => line(i)).join(''));
  const engine = { model, threads, 'cache-size': cacheSize, concurrency: CONCURRENCY };
  const run = await runRollout(
    out,
    { ...engine, data, 'no-chat': true, n: N, 'max-tokens': MAX_TOKENS, seed: 0 },
    count * N,
  );
  const tokens = run.prefilledTokens + run.generatedTokens;
  if (count >= prompts && tokens < cacheTokens)
    refuse(`${count} prompts do not fill the cache: lower --cache-size`);
  return { ...run, tokens };
}

await rollout(1); // warms the page cache
const jobs = [prompts, 10 * prompts].map((count) => ({
  name: `${count} prompts`,
  run: () => rollout(count),
}));
await createRecorder(options, { prompts, cacheSize })({ name: 'rollout-scale' }, jobs, (all) =>
  [
    { title: 'Seconds, the whole process', key: 'seconds' as const },
    { title: 'Seconds, without start-up and load', key: 'busySeconds' as const },
    { title: `Tokens computed, in a cache of ${cacheTokens}`, key: 'tokens' as const },
    { title: 'Peak MiB', key: 'peakMiB' as const },
  ].map(({ title, key }) =>
    measurementTable(title, all, {
      value: column((run) => run[key]),
      ratio: ratioColumn(all[0], (run) => run[key]),
    }),
  ),
);
