// Logprobs and entropy of a log, beside transformers: npx jiti bench/score.ts --help
import { mkdtemp, rm } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command } from 'commander';
import * as parse from '../lib/cli/parsers.js';
import type { RunRow } from '../lib/data/run/columns.js';
import { readManifest } from '../lib/data/run/manifest.js';
import { readRun } from '../lib/data/run/parts.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { runJob } from './command.js';
import { describeMachine, formatSummary, formatTable, interleave } from './measure.js';
import { startChild } from './systems/child.js';

const SCRIPT = fileURLToPath(new URL('score_child.py', import.meta.url));
const TOLERANCE = 1e-3;

const { data, model, groups, rounds, threads, batchSizes, python } = new Command('score')
  .requiredOption('--data <file>', 'a log, such as gsm8k-logged.jsonl')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--groups <n>', 'from the top of the log', parse.integer(1), 16)
  .option('--rounds <n>', 'timed runs of each', parse.integer(1), 5)
  .option('--threads <n>', 'for both', parse.integer(1), availableParallelism())
  .option('--batch-sizes <sizes...>', 'to try for transformers', ['1', '2', '4', '8', '16'])
  .option('--python <path>', 'with torch and transformers', process.env.COPPICE_PYTHON ?? 'python3')
  .parse()
  .opts();

const folder = await mkdtemp(join(tmpdir(), 'coppice-bench-'));
const out = join(folder, 'run');
const child = startChild(python, [SCRIPT, (await openCheckpoint(model)).folder, String(threads)]);

/** From reading the log to the last commit, in a new process with an empty cache. Neither side's loading counts. */
async function coppice(): Promise<number> {
  await runJob('score', out, [
    '--data',
    data,
    '--model',
    model,
    '--limit',
    `${groups}`,
    '--threads',
    `${threads}`,
  ]);
  return (await readManifest(out))?.work.seconds ?? NaN;
}

try {
  await coppice();
  const rows: RunRow[] = [];
  for await (const row of readRun(out)) rows.push(row);
  const sequences = rows.map((row) => ({ prompt: row.prompt_ids, completion: row.completion_ids }));
  const ours = rows.flatMap((row) => [row.logprobs, row.entropy]).flat() as number[];

  let worst = 0;
  /** It is handed the ids, and writes nothing. */
  async function transformers(batchSize: number): Promise<number> {
    const { seconds, scores } = await child.ask<{ seconds: number; scores: number[][][] }>({
      sequences,
      batchSize,
    });
    const theirs = scores.flat(2);
    worst = ours.reduce((most, value, i) => Math.max(most, Math.abs(value - theirs[i])), worst);
    if (!(worst <= TOLERANCE) || theirs.length !== ours.length)
      throw new Error(`the results differ by ${worst}`);
    return seconds;
  }

  await child.ask({ sequences: sequences.slice(0, 4), batchSize: 2 });
  const trials: [size: number, seconds: number][] = [];
  for (const size of batchSizes.map(Number)) trials.push([size, await transformers(size)]);
  const [[best]] = trials.toSorted((a, b) => a[1] - b[1]);
  const results = await interleave(
    { 'coppice score': coppice, [`transformers, batches of ${best}`]: () => transformers(best) },
    rounds,
  );

  const promptTokens = rows.reduce((sum, row) => sum + (row.prompt_ids?.length ?? 0), 0);
  console.log(`${describeMachine()}; ${model}`);
  console.log(`${rows.length} rows, ${promptTokens} prompt tokens, ${ours.length / 2} completion tokens`);
  console.log(`Largest difference: ${worst.toExponential(1)}`);
  console.log(
    `Seconds by batch size: ${trials.map(([size, seconds]) => `${size}: ${seconds.toFixed(1)}`).join(', ')}\n`,
  );
  const table = results.map(({ name, seconds, ratio }) => [
    name,
    formatSummary(seconds),
    formatSummary(ratio),
  ]);
  console.log(formatTable(['System', 'Seconds', 'Ratio'], table));
} finally {
  await child.close();
  await rm(folder, { recursive: true, force: true });
}
