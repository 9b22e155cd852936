// A whole GRPO step with LoRA, beside TRL's GRPOTrainer or another build. Linux only: npx jiti bench/train.ts --help
import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { type Candidate, column, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import * as s from '../lib/core/schema.js';
import { openModel } from './model.js';
import {
  count,
  measure,
  model,
  parseFlags,
  print,
  python,
  refuse,
  rounds,
  shrink,
  temporaryFolder,
  threads,
} from './script.js';
import { type Child, startPython, startTypeScript } from './systems/child.js';
import { against, THIS_CHECKOUT } from './systems/coppice.js';
import type { Ready, Step } from './systems/learner-child.js';

const TOLERANCE = 1e-3;
const LORA = { rank: 16, alpha: 32, learningRate: 1e-4 };

const options = parseFlags({
  ...{ model, rounds: rounds(3), threads, shrink, python, against },
  peers: s.option(s.oneOf(['trl', 'none']), 'to run beside Coppice', { default: 'trl' }),
  microBatch: count("samples in each of TRL's backward passes", 4),
  sampler: s.option(s.oneOf(['static cache', 'generate']), "TRL's", { default: 'static cache' }),
});
const { microBatch, sampler } = options;
const hasTrl = options.peers === 'trl';
const { folder, workload } = await openModel(options.model);
const setup = {
  ...(await workload('group', options.shrink)),
  ...LORA,
  model: folder,
  threads: options.threads,
  adapter: temporaryFolder(),
};
const { prompts, n, newTokens } = setup;
if (n < 2) refuse('--shrink leaves groups of one');
if (hasTrl && (prompts.length * n) % microBatch !== 0)
  refuse(`--micro-batch must divide ${prompts.length * n}`);

function verify(step: Step): void {
  const asked = prompts.flatMap((prompt) => Array<string>(n).fill(String(prompt)));
  assert.deepEqual(step.prompts.map(String).sort(), asked.sort(), "the prompts' ids are not the workload's");
  assert.equal(
    step.completions.filter(({ length }) => length === newTokens).length,
    asked.length,
    'short samples',
  );
  assert.equal(step.advantages.filter(Boolean).length, asked.length, 'an episode has no advantage');
  assert(step.hasMoved, 'the adapter is as it was');
  if (step.backwardTokens === undefined) return;
  const inputs = step.prompts.map((prompt, i) => [...prompt, ...step.completions[i].slice(0, -1)]);
  const distinct = new Set(inputs.flatMap((ids) => ids.map((_, at) => String(ids.slice(0, at + 1))))).size;
  assert(step.backwardTokens >= distinct, `${step.backwardTokens} of ${distinct} tokens went backward`);
}

type Run = Step & { peakMiB: number };
const trainers: (Candidate<Run> & { child: Child })[] = [];

/** The peak is that of the step alone, with all that the process held as it began. */
function addTrainer<Reply>(name: string, child: Child, firstRequest: object): Promise<Reply> {
  const run = async () => {
    await writeFile(`/proc/${child.pid}/clear_refs`, '5');
    const step = await child.ask<Step>(setup);
    const status = await readFile(`/proc/${child.pid}/status`, 'utf8');
    verify(step);
    return { ...step, peakMiB: Number(/VmHWM:\s*(\d+) kB/.exec(status)?.[1]) / 1024 };
  };
  trainers.push({ name, child, run });
  return child.ask({ ...setup, ...firstRequest });
}

const { samples, parameters } = await addTrainer<Ready>(
  'Coppice',
  startTypeScript('learner-child.ts', [THIS_CHECKOUT]),
  {},
);
const notes = [
  `${options.model}: ${prompts.length} x ${n} samples of ${newTokens} tokens, after ${prompts[0].length} prompt tokens`,
];
notes.push(`LoRA of rank ${LORA.rank} on all linear layers: ${parameters} parameters`);
if (options.against)
  await addTrainer(options.against, startTypeScript('learner-child.ts', [options.against]), {
    adapter: temporaryFolder(),
  });
if (hasTrl) {
  // TRL starts from Coppice's adapter, and must agree on what it does.
  const [name, child] = [
    `TRL, ${sampler}, micro-batch ${microBatch}`,
    startPython(options.python, 'train_child.py'),
  ];
  const trl = await addTrainer<{ gaps: number[]; baseGap: number; parameters: number }>(name, child, {
    microBatch,
    sampler,
    samples,
  });
  const gap = Math.max(...trl.gaps);
  assert.equal(trl.parameters, parameters, 'TRL trains other parameters');
  assert(trl.gaps.length === prompts.length && gap < TOLERANCE, `logprobs differ by ${gap}`);
  assert(trl.baseGap > TOLERANCE, 'the adapter changes too little to be verified');
  notes.push(`Logprob gap: ${gap.toExponential(1)}; without the adapter, ${trl.baseGap.toExponential(1)}`);
}

const measurements = await measure(trainers, options.rounds);
await Promise.all(trainers.map(({ child }) => child.close()));
const table = measurementTable('Trainer', measurements, {
  'Sampling, s': column((run) => run.samplingSeconds),
  'Update, s': column((run) => run.seconds - run.samplingSeconds),
  'Whole step, s': column((run) => run.seconds),
  'Time / Coppice': ratioColumn(measurements[0]),
  'Peak RSS, MiB': column((run) => run.peakMiB),
  'Peak / Coppice': ratioColumn(measurements[0], (run) => run.peakMiB),
});
print(notes.join('\n'), table);

if (options.against) {
  // A step's logprobs depend on all the updates before it.
  const [ours, theirs] = measurements.map(({ runs }) =>
    runs.map(({ completions, advantages, exact }) => ({ completions, advantages, ...exact })),
  );
  for (const [round, step] of ours.entries()) {
    for (const key of Object.keys(step) as (keyof typeof step)[])
      assert(
        isDeepStrictEqual(step[key], theirs[round][key]),
        `the builds differ in ${key} at step ${round + 1}`,
      );
  }
  console.log('\nBoth builds gave the same samples, logprobs, advantages, losses and gradient norms.');
}
