// Whole rollouts, beside llama.cpp and transformers: npx jiti bench/workloads.ts --help
import { availableParallelism } from 'node:os';
import { Command, Option } from 'commander';
import * as check from '../lib/check.js';
import {
  makeWorkload,
  SHAPES,
  type Workload,
  type WorkloadName,
} from '../lib/jobs/bench/workloads/workload.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { loadTokenizer } from '../lib/model/tokenizer.js';
import { describeMachine, formatSummary, formatTable, interleave } from './measure.js';
import { Coppice } from './systems/coppice.js';
import { llama } from './systems/llama.js';
import type { System } from './systems/system.js';
import { transformers } from './systems/transformers.js';

const MEMORY_ALLOWANCE_BYTES = 400e6;
const WARM_UP_SHRINK = 8;

interface Options {
  model: string;
  workloads: WorkloadName[];
  peers: ('llama' | 'transformers')[];
  rounds: number;
  threads: number;
  shrink: number;
  llamaBin?: string;
  gguf?: string;
  llamaFlash: string[];
  llamaArgs: string;
  python: string;
  json?: boolean;
}

const count = (flag: string) => (text: string) => check.integer(flag, Number(text), 1);
const listOf = (flag: string, choices: string[]) => (text: string) =>
  text === 'none' ? [] : text.split(',').map((name) => check.oneOf(flag, name, choices));

const WORKLOADS = Object.keys(SHAPES);
const command = new Command('workloads')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--workloads <list>', 'separated by commas', listOf('--workloads', WORKLOADS), WORKLOADS)
  .option('--peers <list>', 'llama,transformers or none', listOf('--peers', ['llama', 'transformers']), [])
  .option('--rounds <count>', 'timed runs of each system', count('--rounds'), 3)
  .option('--threads <count>', 'for every system', count('--threads'), availableParallelism())
  .option('--shrink <factor>', 'divide the sizes, for a quick trial', count('--shrink'), 1)
  .addOption(
    new Option('--llama-bin <folder>', 'programs of a native llama.cpp build').env('COPPICE_LLAMA_BIN'),
  )
  .addOption(new Option('--gguf <file>', 'the same model in F16').env('COPPICE_GGUF'))
  .option('--llama-flash <list>', 'flash attention', listOf('--llama-flash', ['on', 'off']), ['on', 'off'])
  .option('--llama-args <text>', 'further flags for llama.cpp', '')
  .addOption(
    new Option('--python <path>', 'with torch and transformers').env('COPPICE_PYTHON').default('python3'),
  )
  .option('--json', 'print JSON instead of tables');
const options = command.parse().opts<Options>();
if (options.peers.includes('llama') && !(options.llamaBin && options.gguf)) {
  command.error('--peers llama needs --llama-bin and --gguf');
}

const { folder, revision, spec } = await openCheckpoint(options.model);
const tokenizer =
  (await loadTokenizer(folder, spec.vocabSize)) ?? command.error('the model has no tokenizer');

function startPeers(name: WorkloadName): System[] {
  const { threads, python, llamaBin: bin = '', gguf = '' } = options;
  const extraArgs = options.llamaArgs.split(' ').filter(Boolean);
  return options.peers.flatMap((peer) =>
    peer === 'llama'
      ? llama(name, { bin, gguf, threads, flash: options.llamaFlash, extraArgs })
      : transformers(name, python, folder, threads),
  );
}

/** The seconds of one run, provided that it did all the work and that Coppice agrees with its last sample. */
async function runVerified(system: System, workload: Workload, judge: Coppice): Promise<number> {
  const { prompts, n, newTokens } = workload;
  const { seconds, samples } = await system.run(workload);
  let verdict = 'no output to compare';
  if (samples) {
    const whole = samples.filter(
      (each) => each.tokens.length === newTokens && each.logprobs.length === newTokens,
    );
    if (whole.length !== prompts.length * n) {
      throw new Error(
        `${system.name}: ${whole.length} of ${prompts.length * n} samples have ${newTokens} tokens`,
      );
    }
    const { tokens, logprobs } = whole[whole.length - 1];
    const expected = await judge.score(prompts[prompts.length - 1], tokens);
    const gaps = logprobs.flatMap((logprob, i) =>
      logprob === null ? [] : [Math.abs(logprob - expected[i])],
    );
    const gap = gaps.length > 0 ? Math.max(...gaps) : Number.NaN;
    if (!(gap <= system.tolerance))
      throw new Error(`${system.name}: logprobs differ from Coppice's by ${gap}`);
    verdict = `logprobs within ${gap.toExponential(1)}`;
  }
  console.error(`  ${system.name}: ${seconds.toFixed(2)} s, ${verdict}`);
  return seconds;
}

async function benchmark(name: WorkloadName) {
  const workload = await makeWorkload(name, tokenizer, options.shrink);
  const warmUp = await makeWorkload(name, tokenizer, WARM_UP_SHRINK);
  const coppice = new Coppice(folder, options.threads);
  const systems: System[] = [coppice, ...startPeers(name)];
  try {
    console.error(`${name}: verifying and warming up`);
    for (const system of systems) await runVerified(system, warmUp, coppice);
    console.error(`${name}: timing`);
    const contenders = systems.map((system) => [system.name, () => runVerified(system, workload, coppice)]);
    const measurements = await interleave(Object.fromEntries(contenders), options.rounds);
    const generatedTokens = workload.prompts.length * workload.n * workload.newTokens;
    return { name, generatedTokens, measurements, memory: coppice.memory };
  } finally {
    await Promise.all(systems.map((system) => system.close?.()));
  }
}

function format({
  name,
  generatedTokens,
  measurements,
  memory,
}: Awaited<ReturnType<typeof benchmark>>): string {
  const rows = measurements.map(({ name, seconds, ratio }) => [
    name,
    formatSummary(seconds),
    (generatedTokens / seconds.median).toFixed(0),
    formatSummary(ratio),
  ]);
  const mb = (bytes: number) => `${Math.round(bytes / 1e6)} MB`;
  const overhead = memory.peakBytes - memory.weightBytes - memory.cacheBytesUsed;
  return (
    `${formatTable([name, 'seconds', 'tokens/s', 'time / Coppice'], rows)}\n\n` +
    `Coppice's peak memory: ${mb(memory.peakBytes)} = weights ${mb(memory.weightBytes)} + KV in use ` +
    `${mb(memory.cacheBytesUsed)} + ${mb(overhead)} (target: at most ${mb(MEMORY_ALLOWANCE_BYTES)})`
  );
}

const results = [];
for (const name of options.workloads) results.push(await benchmark(name));

const { model, threads, rounds, shrink } = options;
const machine = describeMachine();
if (options.json) {
  console.log(JSON.stringify({ machine, model, revision, threads, rounds, shrink, results }, null, 2));
} else {
  const sizes = shrink > 1 ? `, sizes divided by ${shrink}` : '';
  const heading = `${model} on ${machine}\n${threads} threads${sizes}; median (range) of ${rounds} interleaved rounds`;
  console.log([heading, ...results.map(format)].join('\n\n'));
}
