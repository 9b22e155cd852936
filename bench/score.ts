// Logprobs and entropy of a log, beside transformers: npx jiti bench/score.ts --help
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { type RunRow, readRun } from 'coppice';
import { column, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import * as s from '../lib/core/schema.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { keepFastest } from './results.js';
import {
  count,
  measure,
  model,
  parseFlags,
  path,
  print,
  python,
  rounds,
  runJob,
  temporaryFolder,
  threads,
} from './script.js';
import { startPython } from './systems/child.js';

const TOLERANCE = 1e-3;

const options = parseFlags({
  ...{ model, rounds: rounds(5), threads, python },
  data: path('a log, such as gsm8k-logged.jsonl'),
  groups: count('from the top of the log', 16),
  batchSizes: s.option(s.list(s.count), 'to try for transformers', {
    default: [1, 2, 4, 8, 16],
    argument: 'sizes...',
  }),
});
const out = join(temporaryFolder(), 'run');
const flags = { data: options.data, model: options.model, limit: options.groups, threads: options.threads };

/** From reading the log to the last commit, in a new process with an empty cache. Neither side's loading counts. */
const coppice = {
  name: 'coppice score',
  run: async () => ({ seconds: (await runJob('score', out, flags)).busySeconds }),
};
await coppice.run();
const rows: RunRow[] = [];
for await (const row of readRun(out)) rows.push(row);
const sequences = rows.map((row) => ({ prompt: row.prompt_ids, completion: row.completion_ids }));
const ours = rows.flatMap((row) => [row.logprobs, row.entropy]).flat() as number[];

// transformers is handed the ids, and writes nothing.
const child = startPython(options.python, 'score_child.py', [
  (await openCheckpoint(options.model)).folder,
  options.threads,
]);
await child.ask({ sequences: sequences.slice(0, 4), batchSize: 2 });
let worst = 0;
const peers = options.batchSizes.map((batchSize) => ({
  name: 'transformers',
  settings: `in batches of ${batchSize}`,
  async run() {
    const { seconds, scores } = await child.ask<{ seconds: number; scores: number[][][] }>({
      sequences,
      batchSize,
    });
    const theirs = scores.flat(2);
    worst = ours.reduce((most, value, i) => Math.max(most, Math.abs(value - theirs[i])), worst);
    assert(worst <= TOLERANCE && theirs.length === ours.length, `the results differ by ${worst}`);
    return { seconds };
  },
}));

const measurements = await measure([coppice, ...keepFastest(peers, await measure(peers, 1))], options.rounds);
await child.close();
const promptTokens = rows.reduce((sum, row) => sum + (row.prompt_ids?.length ?? 0), 0);
print(
  `${options.model}: ${rows.length} rows, ${promptTokens} prompt tokens, ${ours.length / 2} completion tokens`,
  measurementTable('System', measurements, {
    Seconds: column((run) => run.seconds),
    Ratio: ratioColumn(measurements[0]),
  }),
  `Largest difference: ${worst.toExponential(1)}`,
);
