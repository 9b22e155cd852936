// A whole GRPO step with LoRA, by Learner and by TRL's GRPOTrainer. Linux only: npx jiti bench/train.ts --help
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Command, Option } from 'commander';
import { makeWorkload } from '../lib/bench/workloads/workload.js';
import * as check from '../lib/core/check.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { loadTokenizer } from '../lib/model/tokenizer.js';
import { describeMachine, formatSummary, formatTable, interleave, summarize } from './measure.js';
import { type Child, startTrl, startTypeScript } from './systems/child.js';
import type { Ready, Setup, Step } from './train-child.js';

const TOLERANCE = 1e-3;
const LORA = { rank: 16, alpha: 32, learningRate: 1e-4 };

interface Options {
  model: string;
  microBatch: number;
  sampler: string;
  rounds: number;
  threads: number;
  shrink: number;
  python: string;
}

const count = (flag: string) => (text: string) => check.integer(flag, Number(text), 1);
const command = new Command('train')
  .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  .option('--micro-batch <count>', "samples in each of TRL's backward passes", count('--micro-batch'), 4)
  .addOption(
    new Option('--sampler <name>', "TRL's").choices(['static cache', 'generate']).default('static cache'),
  )
  .option('--rounds <count>', 'timed steps of each side', count('--rounds'), 3)
  .option('--threads <count>', 'for each side', count('--threads'), availableParallelism())
  .option('--shrink <factor>', 'divide the sizes, for a quick trial', count('--shrink'), 1)
  .addOption(new Option('--python <path>', 'with TRL and PEFT').env('COPPICE_PYTHON').default('python3'));
const options = command.parse().opts<Options>();

const { folder, spec } = await openCheckpoint(options.model);
const tokenizer =
  (await loadTokenizer(folder, spec.vocabSize)) ?? command.error('the model has no tokenizer');
const workload = await makeWorkload('group', tokenizer, options.shrink);
const { prompts, n, newTokens } = workload;
if (n < 2) command.error('--shrink leaves groups of one');
if ((prompts.length * n) % options.microBatch !== 0)
  command.error(`--micro-batch must divide ${prompts.length * n}`);

/** Both start from one adapter, and must agree on what it does. */
async function start(coppice: Child, trl: Child, setup: Setup) {
  const { samples, parameters } = await coppice.ask<Ready>(setup);
  const { microBatch, sampler } = options;
  const theirs = await trl.ask<{ gaps: number[]; baseGap: number; parameters: number }>({
    ...setup,
    microBatch,
    sampler,
    samples,
  });
  const gap = Math.max(...theirs.gaps);
  if (theirs.parameters !== parameters)
    throw new Error(`TRL trains ${theirs.parameters} parameters, and Coppice ${parameters}`);
  if (theirs.gaps.length !== prompts.length || !(gap < TOLERANCE))
    throw new Error(`logprobs differ by ${gap}`);
  if (!(theirs.baseGap > TOLERANCE)) throw new Error('the adapter changes too little to be verified');
  return { gap, baseGap: theirs.baseGap, parameters };
}

function verify(name: string, step: Step): void {
  const expect = (holds: boolean, problem: string) => {
    if (!holds) throw new Error(`${name}: ${problem}`);
  };
  const asked = prompts.flatMap((prompt) => Array<string>(n).fill(String(prompt)));
  expect(
    isDeepStrictEqual(step.prompts.map(String).sort(), asked.sort()),
    "the prompts' ids are not the workload's",
  );
  const lengths = step.completions.map(({ length }) => length);
  expect(
    isDeepStrictEqual(
      lengths,
      asked.map(() => newTokens),
    ),
    `samples of ${lengths} tokens`,
  );
  expect(step.advantages.filter(Boolean).length === asked.length, 'an episode has no advantage');
  expect(step.hasMoved, 'the adapter is as it was');
  if (step.backwardTokens === undefined) return;
  const inputs = step.prompts.map((prompt, i) => [...prompt, ...step.completions[i].slice(0, -1)]);
  const distinct = new Set(inputs.flatMap((ids) => ids.map((_, at) => String(ids.slice(0, at + 1))))).size;
  expect(step.backwardTokens >= distinct, `${step.backwardTokens} of ${distinct} tokens went backward`);
}

/** The peak is that of the step alone, with all that the process held as it began. */
async function measure(name: string, child: Child): Promise<Step & { peakMiB: number }> {
  await writeFile(`/proc/${child.pid}/clear_refs`, '5');
  const step = await child.ask<Step>({});
  const peakMiB =
    Number(/VmHWM:\s*(\d+) kB/.exec(await readFile(`/proc/${child.pid}/status`, 'utf8'))?.[1]) / 1024;
  verify(name, step);
  console.error(`${name}: ${step.seconds.toFixed(2)} s, ${peakMiB.toFixed(0)} MiB`);
  return { ...step, peakMiB };
}

const adapter = await mkdtemp(join(tmpdir(), 'coppice-bench-'));
const coppice = startTypeScript(new URL('train-child.ts', import.meta.url));
const trl = startTrl(options.python, new URL('train_child.py', import.meta.url));
try {
  const setup = { ...workload, ...LORA, model: folder, threads: options.threads, adapter };
  const { gap, baseGap, parameters } = await start(coppice, trl, setup);
  const sides = [
    { name: 'Coppice', child: coppice },
    { name: `TRL, ${options.sampler}, micro-batch ${options.microBatch}`, child: trl },
  ].map((side) => ({ ...side, steps: [] as Awaited<ReturnType<typeof measure>>[] }));
  const contenders = sides.map(({ name, child, steps }) => [
    name,
    async () => {
      const step = await measure(name, child);
      steps.push(step);
      return step.seconds;
    },
  ]);
  const measurements = await interleave(Object.fromEntries(contenders), options.rounds);

  const peaks = sides.map(({ steps }) => Math.max(...steps.map(({ peakMiB }) => peakMiB)));
  const rows = measurements.map(({ name, seconds, ratio }, i) => {
    const sampling = sides[i].steps.map((step) => step.samplingSeconds);
    const update = sides[i].steps.map((step) => step.seconds - step.samplingSeconds);
    const times = [summarize(sampling), summarize(update), seconds, ratio].map((each) => formatSummary(each));
    return [name, ...times, peaks[i].toFixed(0), (peaks[i] / peaks[0]).toFixed(2)];
  });
  const shape = `${prompts.length} x ${n} samples of ${newTokens} tokens, after ${prompts[0].length} prompt tokens`;
  console.log(`${describeMachine()}, ${options.threads} threads\n${options.model}: ${shape}`);
  console.log(`LoRA of rank ${LORA.rank} on all linear layers: ${parameters} parameters\n`);
  console.log(
    formatTable(
      ['Trainer', 'Sampling, s', 'Update, s', 'Whole step, s', 'Ratio', 'Peak RSS, MiB', 'Ratio'],
      rows,
    ),
  );
  console.log(`\nLogprob gap: ${gap.toExponential(1)}; without the adapter, ${baseGap.toExponential(1)}`);
} finally {
  await Promise.all([coppice.close(), trl.close()]);
  await rm(adapter, { recursive: true });
}
