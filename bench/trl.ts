// A step of TRL's GRPOTrainer, sampled by Coppice and by TRL itself: npx jiti bench/trl.ts --help
import assert from 'node:assert/strict';
import { type Candidate, column, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import { openModel } from './model.js';
import { keepFastest } from './results.js';
import {
  choices,
  count,
  MAIN,
  measure,
  model,
  parseFlags,
  print,
  python,
  refuse,
  rounds,
  shrink,
  threads,
} from './script.js';
import { startPython } from './systems/child.js';

const TOLERANCE = 1e-3;
const SAMPLERS = ['generate', 'static cache', 'continuous batching'];

const options = parseFlags({
  ...{ model, rounds: rounds(3), threads, shrink, python },
  prompts: count("of the group workload's four", 1),
  samplers: choices("TRL's own, of which the fastest is compared", SAMPLERS, SAMPLERS),
  steps: count('how many of the rounds are whole steps', 1),
});
if (options.steps > options.rounds) refuse('--steps cannot exceed --rounds');
const { folder, workload: createWorkload } = await openModel(options.model);
const workload = await createWorkload('group', options.shrink);
const prompts = workload.prompts.slice(0, options.prompts);
const child = startPython(options.python, 'trl_child.py');
const setup = {
  ...workload,
  prompts,
  model: folder,
  threads: options.threads,
  command: [process.execPath, MAIN],
};
const { promptLengths } = await child.ask<{ promptLengths: number[] }>(setup);

/** Times are in seconds. */
type Reply = { generation: number; step: number; sync: number; gap: number; lengths: number[] };

/** The first `wholeSteps` of its runs go on to the update. */
function sampledBy(sampler: string, wholeSteps = 0): Candidate<Reply & { seconds: number }> {
  let runs = 0;
  return {
    ...(sampler === 'coppice' ? { name: 'Coppice, with the sync' } : { name: 'TRL,', settings: sampler }),
    async run() {
      const reply = await child.ask<Reply>({ sampler, wholeStep: runs++ < wholeSteps });
      assert.deepEqual(
        reply.lengths,
        Array(prompts.length * workload.n).fill(workload.newTokens),
        `${sampler} gave other lengths`,
      );
      return { ...reply, seconds: reply.generation };
    },
  };
}

// Coppice's first run is its warm-up too, as the trial is for TRL.
const { gap, sync } = await sampledBy('coppice').run();
assert(gap < TOLERANCE, `logprobs differ from the trainer's by ${gap}`);
const trial = await measure(
  options.samplers.map((sampler) => sampledBy(sampler)),
  1,
);
const peers = keepFastest(
  options.samplers.map((sampler) => sampledBy(sampler, options.steps)),
  trial,
);
const measurements = await measure([sampledBy('coppice', options.steps), ...peers], options.rounds);
await child.close();

const steps = measurements.map((each) => ({ ...each, runs: each.runs.slice(0, options.steps) }));
print(
  `${options.model}: ${prompts.length} x ${workload.n} samples of ${workload.newTokens} tokens, after ${promptLengths} prompt tokens`,
  measurementTable('Generation', measurements, {
    Seconds: column((run) => run.seconds),
    Ratio: ratioColumn(measurements[0]),
  }),
  measurementTable('Whole step', steps, {
    Seconds: column((run) => run.step),
    Ratio: ratioColumn(steps[0], (run) => run.step),
  }),
  `One sync alone: ${sync.toFixed(2)} s. Logprob gap: ${gap.toExponential(1)}`,
);
