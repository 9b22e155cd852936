// The objective of a training job, and whether the job can make all that it reads.

import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import { CheckedBatch } from '../kernels/loss/batch.js';
import { compile } from '../kernels/loss/compile.js';
import type { Objective } from '../kernels/loss/objective.js';
import { type Needs, needsOf } from '../learner/packing.js';
import * as presets from '../objectives/index.js';
import { sameName } from '../text/names.js';
import type { TrainJob } from './options.js';

export interface JobObjective extends Needs {
  name: string;
  objective: Objective;
  /** It looks at how good an episode is, in one way or another. */
  ranks: boolean;
}

export function findObjective(job: TrainJob): JobObjective {
  const [name, preset] = Object.entries(presets).find(([known]) => sameName(known, job.objective)) ?? [];
  if (!name || !preset)
    throw invalid('--objective', `one of ${Object.keys(presets).join(', ')}`, job.objective);
  const objective = build(preset, job.objectiveOptions, job.maxEpisodeTokens ?? job.maxTokens);
  const needs = needsOf(objective, {});
  return { name, objective, ...needs, ranks: needs.hasPairs || ['advantages', 'rewards'].some(needs.reads) };
}

/** A preset refuses a `maxLength` that it has no use for, so only one that asks is given it. */
function build(preset: (options: object) => Objective, options: object, maxLength: number): Objective {
  try {
    return preset(options);
  } catch (error) {
    if (!(error instanceof CoppiceError)) throw error;
    if (!('maxLength' in options) && error.message.startsWith('maxLength'))
      return build(preset, { ...options, maxLength }, maxLength);
    throw new CoppiceError(error.code, `--objective-options: ${error.message}`, { cause: error });
  }
}

const TOKEN_INPUTS = ['advantages', 'oldLogprobs', 'refLogprobs', 'oldMeanLogprobs'];
/** What only our own sampler records. */
const SAMPLED_INPUTS = ['samplingLogprobs', 'demonstration'];
const OWN_TEACHERS = ['refLogits', 'oldLogits'];

/** Binds the objective to a batch with every input that the job can make. */
export function checkInputs({ name, objective }: JobObjective, isSampled: boolean): void {
  const refusal = (input: string) => {
    const reason = SAMPLED_INPUTS.includes(input)
      ? 'which only online training and the folder of a rollout have'
      : 'which coppice train cannot make; give it to Learner.step as one of its `inputs`';
    return new CoppiceError('INVALID_ARGUMENT', `--objective: '${name}' needs ${input}, ${reason}`);
  };
  const { teacher } = objective;
  if (teacher && !OWN_TEACHERS.includes(teacher.logits)) throw refusal(teacher.logits);

  const perToken = [...TOKEN_INPUTS, ...(isSampled ? SAMPLED_INPUTS : [])];
  const batch = new CheckedBatch({
    ...Object.fromEntries(perToken.map((input) => [input, new Float32Array(3)])),
    offsets: Int32Array.of(0, 1, 3),
    groups: new Int32Array(2),
    rewards: new Float32Array(2),
    mismatchedScores: new Float32Array(2),
  });
  try {
    compile(objective, batch, 'logits');
  } catch (error) {
    const [, input] = /the objective needs (.+), which is missing/.exec(messageOf(error)) ?? [];
    throw input ? refusal(input) : error;
  }
}
