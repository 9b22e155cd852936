// A step of TRL's GRPOTrainer, sampled by Coppice and by TRL itself: npx jiti bench/trl.ts --help
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { Command, Option } from 'commander';
import { makeWorkload } from '../lib/bench/workloads/workload.js';
import * as check from '../lib/core/check.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { loadTokenizer } from '../lib/model/tokenizer.js';
import { describeMachine, formatSummary, formatTable, interleave, summarize } from './measure.js';
import { startTrl } from './systems/child.js';

const TOLERANCE = 1e-3;
const SAMPLERS = ['generate', 'static cache', 'continuous batching'];

interface Options {
  model: string;
  prompts: number;
  samplers: string[];
  rounds: number;
  steps: number;
  threads: number;
  shrink: number;
  python: string;
}

/** Times are in seconds. */
interface Reply {
  generation: number;
  lengths: number[];
  step: number;
  sync: number;
  gap: number;
}

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const count = (flag: string) => (text: string) => check.integer(flag, Number(text), 1);
const samplers = (text: string) => text.split(',').map((name) => check.oneOf('--samplers', name, SAMPLERS));

const command = new Command('trl')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--prompts <count>', "of the group workload's four", count('--prompts'), 1)
  .option('--samplers <list>', "TRL's own, of which the fastest is the rival", samplers, SAMPLERS)
  .option('--rounds <count>', 'timed generations of each side', count('--rounds'), 3)
  .option('--steps <count>', 'how many of those are whole steps', count('--steps'), 1)
  .option('--threads <count>', 'for torch and for the server', count('--threads'), availableParallelism())
  .option('--shrink <factor>', 'divide the sizes, for a quick trial', count('--shrink'), 1)
  .addOption(new Option('--python <path>', 'with TRL').env('COPPICE_PYTHON').default('python3'));
const options = command.parse().opts<Options>();
if (options.steps > options.rounds) command.error('--steps cannot exceed --rounds');

const { folder, spec } = await openCheckpoint(options.model);
const tokenizer =
  (await loadTokenizer(folder, spec.vocabSize)) ?? command.error('the model has no tokenizer');
const workload = await makeWorkload('group', tokenizer, options.shrink);
const prompts = workload.prompts.slice(0, options.prompts);

const child = startTrl(options.python, new URL('trl_child.py', import.meta.url));

async function run(sampler: string, wholeStep: boolean): Promise<Reply> {
  const reply = await child.ask<Reply>({ sampler, wholeStep });
  const { lengths } = reply;
  if (lengths.length !== prompts.length * workload.n || lengths.some((n) => n !== workload.newTokens))
    throw new Error(`${sampler} gave samples of ${lengths} tokens`);
  console.error(`${sampler}: ${reply.generation.toFixed(2)} s`);
  return reply;
}

/** Coppice's first run is its warm-up too, as the trials are for TRL. */
async function verify(): Promise<Reply> {
  const reply = await run('coppice', false);
  if (!(reply.gap < TOLERANCE)) throw new Error(`logprobs differ from the trainer's by ${reply.gap}`);
  return reply;
}

try {
  const { promptLengths } = await child.ask<{ promptLengths: number[] }>({
    ...workload,
    prompts,
    model: folder,
    threads: options.threads,
    command: [process.execPath, path('../dist/cli/main.js')],
  });
  const { gap, sync } = await verify();
  const trials: [string, number][] = [];
  for (const sampler of options.samplers) trials.push([sampler, (await run(sampler, false)).generation]);
  const [[rival]] = trials.toSorted((a, b) => a[1] - b[1]);

  const steps: [number[], number[]] = [[], []];
  const contender = (sampler: string, seconds: number[]) => async () => {
    const wholeStep = seconds.length < options.steps;
    const reply = await run(sampler, wholeStep);
    if (wholeStep) seconds.push(reply.step);
    return reply.generation;
  };
  const measurements = await interleave(
    {
      'Coppice, with the sync': contender('coppice', steps[0]),
      [`TRL, ${rival}`]: contender(rival, steps[1]),
    },
    options.rounds,
  );

  const shape = `${prompts.length} x ${workload.n} samples of ${workload.newTokens} tokens`;
  console.log(`${describeMachine()}\n${options.model}: ${shape}, after ${promptLengths} prompt tokens\n`);
  const rows = measurements.map(({ name, seconds, ratio }, i) => {
    const stepRatio = summarize(steps[i].map((step, round) => step / steps[0][round]));
    return [name, ...[seconds, ratio, summarize(steps[i]), stepRatio].map((value) => formatSummary(value))];
  });
  console.log(formatTable(['Sampler', 'Generation, s', 'Ratio', 'Whole step, s', 'Ratio'], rows));
  console.log(`\nTrials: ${trials.map(([name, seconds]) => `${name} ${seconds.toFixed(1)} s`).join(', ')}`);
  console.log(`One sync alone: ${sync.toFixed(2)} s. Logprob gap: ${gap.toExponential(1)}`);
} finally {
  await child.close();
}
