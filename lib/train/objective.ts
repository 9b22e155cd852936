// The objective of a training job, and whether the job can make all that it reads.

import { badOptions, CoppiceError, invalid } from '../core/errors.js';
import { describeObjective } from '../kernels/loss/batch.js';
import type { Objective } from '../kernels/loss/objective.js';
import { type Needs, needsOf } from '../learner/packing.js';
import * as presets from '../objectives/index.js';
import { sameName } from '../text/names.js';
import type { TrainOptions } from './options.js';

export interface JobObjective extends Needs {
  name: string;
  objective: Objective;
  /** It looks at how good an episode is, in one way or another. */
  ranks: boolean;
}

export function findObjective(options: TrainOptions): JobObjective {
  const [name, preset] = Object.entries(presets).find(([known]) => sameName(known, options.objective)) ?? [];
  if (!name || !preset)
    throw invalid('`objective`', `one of ${Object.keys(presets).join(', ')}`, options.objective);
  const objective = build(preset, options.objectiveOptions, options.maxEpisodeTokens ?? options.maxTokens);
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
    throw new CoppiceError(error.code, `\`objectiveOptions\`: ${error.message}`, { cause: error });
  }
}

const MADE_INPUTS = [
  ...['logprobs', 'entropy', 'divergence', 'meanLogprobs'],
  ...['advantages', 'oldLogprobs', 'refLogprobs', 'oldMeanLogprobs'],
  ...['rewards', 'mismatchedScores', 'groups', 'pairs', 'chosen'],
];
/** What only our own sampler records. */
const SAMPLED_INPUTS = ['samplingLogprobs', 'demonstration'];
const OWN_TEACHERS = ['refLogits', 'oldLogits'];

/** Refuses an objective that reads an input that the job cannot make. */
export function checkInputs({ name, objective }: JobObjective, isSampled: boolean): void {
  const refusal = (input: string) => {
    const reason = SAMPLED_INPUTS.includes(input)
      ? 'which only online training and the folder of a rollout have'
      : 'which coppice train cannot make; give it to Learner.step as one of its `inputs`';
    return badOptions(`\`objective\`: '${name}' needs ${input}, ${reason}`);
  };
  const { teacher } = objective;
  if (teacher && !OWN_TEACHERS.includes(teacher.logits)) throw refusal(teacher.logits);

  const made = [...MADE_INPUTS, ...(isSampled ? SAMPLED_INPUTS : [])];
  const { reads, pairLists } = describeObjective(objective, made);
  const missing = [...reads, ...pairLists].find((input) => !made.includes(input));
  if (missing) throw refusal(missing);
}
