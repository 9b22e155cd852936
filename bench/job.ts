// `coppice rollout` on four-shot GSM8K, beside the same requests on llama-server: npx jiti bench/job.ts --help
// Both are timed from the start of their process, and again without start-up and model load. Only Coppice tokenizes,
// computes rewards and writes Parquet.
import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type RunRow, readRun } from 'coppice';
import { column, type Measurement, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import { commaList } from '../lib/bench/options.js';
import * as s from '../lib/core/schema.js';
import { choosePeers, createRecorder, PEER_FIELDS, RESULT_FIELDS } from './results.js';
import { choices, count, parseFlags, path, refuse, runRollout, temporaryFolder } from './script.js';
import { Judge, type Sample, VARIANTS } from './systems/coppice.js';
import { LLAMA_FIELDS, llamaServers } from './systems/llama.js';

const [SHOTS, N, TEMPERATURE, TOP_P] = [4, 8, 1, 0.95];

const options = parseFlags({
  ...RESULT_FIELDS,
  data: path('gsm8k-test.jsonl: the first rows are the tasks, and the last the examples'),
  tasks: count(`each with ${N} samples`, 12),
  maxTokens: count('for samples that do not stop before', 256),
  also: choices('more of Coppice', ['int8'], []),
  ...PEER_FIELDS,
  ...LLAMA_FIELDS,
  llamaSlots: s.option(
    commaList(s.integer(N, 256), Number),
    'samples at a time; with fewer, more prompts find the examples cached',
    {
      default: [8, 16, 32, 64],
    },
  ),
});
const { model, threads, data, tasks, maxTokens } = options;
const servers = llamaServers(options);
const lines = (await readFile(data, 'utf8')).trim().split('\n');
if (lines.length < tasks + SHOTS) refuse(`--data needs ${tasks + SHOTS} rows`);
const [out, examples] = ['run', 'examples.jsonl'].map((name) => join(temporaryFolder(), name));
await writeFile(examples, lines.slice(-SHOTS).join('\n'));

async function rollout(precision: 'exact' | 'int8', n: number, limit: number, seed: number) {
  const input = { model, threads, precision, data, limit: tasks, 'few-shot': examples };
  const sampling = { n, 'max-tokens': limit, temperature: TEMPERATURE, 'top-p': TOP_P, seed };
  const run = await runRollout(out, { ...input, ...sampling }, tasks * n);
  const rows: RunRow[] = [];
  for await (const row of readRun(out)) rows.push(row);
  return { run, rows: rows.sort((a, b) => Number(a.task_id) - Number(b.task_id) || a.sample - b.sample) };
}

const prompts = (await rollout('exact', 1, 1, 0)).rows.map((row) => row.prompt_ids ?? []);
const requests = {
  prompts,
  n: N,
  newTokens: maxTokens,
  temperature: TEMPERATURE,
  topP: TOP_P,
  ignoreEos: false,
};
const judge = new Judge({ model, threads });

type Run = Awaited<ReturnType<typeof verify>>;

async function verify(seconds: number, busySeconds: number, samples: Sample[], tolerance: number) {
  const lengths = samples.map(({ tokens }) => tokens.length).filter((size) => size > 0 && size <= maxTokens);
  assert(lengths.length === tasks * N, `${lengths.length} of ${tasks * N} samples came back`);
  await judge.verify(prompts[tasks - 1], samples.slice(-2), tolerance);
  return { seconds, busySeconds, generatedTokens: lengths.reduce((sum, size) => sum + size) };
}

const ours = (['exact', ...options.also] as const).map((precision) => {
  let seed = 0;
  return {
    name: VARIANTS[precision].name,
    async run() {
      const { run, rows } = await rollout(precision, N, maxTokens, seed++);
      const samples = rows.map((row) => ({ tokens: row.completion_ids, logprobs: row.logprobs ?? [] }));
      return verify(run.seconds, run.busySeconds, samples, VARIANTS[precision].tolerance);
    },
  };
});
const peers = servers.flatMap(({ name, settings, tolerance, serve }) =>
  options.llamaSlots.map((slots) => ({
    name,
    settings: `${settings} -np ${slots}`,
    warmUp: () => serve({ ...requests, prompts: [prompts[0].slice(0, 8)], newTokens: 1 }, N),
    async run() {
      const { seconds, startUpSeconds, samples } = await serve(requests, slots);
      return verify(startUpSeconds + seconds, seconds, samples, tolerance);
    },
  })),
);

function table(title: string, measurements: Measurement<Run>[], time: (run: Run) => number): string {
  const ratios = measurements
    .filter(({ settings }) => !settings)
    .flatMap((baseline) => [
      [`time / ${baseline.name}`, ratioColumn(baseline, time)],
      [`a token / ${baseline.name}`, ratioColumn(baseline, (run) => time(run) / run.generatedTokens)],
    ]);
  return measurementTable<Run>(title, measurements, {
    seconds: column(time),
    tokens: column((run: Run) => run.generatedTokens),
    'tokens/s': column((run: Run) => run.generatedTokens / time(run)),
    ...Object.fromEntries(ratios),
  });
}

await createRecorder(options, { tasks, maxTokens })(
  { name: 'job' },
  [...ours, ...choosePeers(peers, 'job', options)],
  (all) => [
    `${tasks} tasks × ${N} samples of up to ${maxTokens} tokens`,
    table('The whole process', all, (run) => run.seconds),
    table('Without start-up and load', all, (run) => run.busySeconds),
  ],
);
await judge.close();
