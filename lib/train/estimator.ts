// The estimator of a training job. Its batch is a step's, and its tracker is in the checkpoint.
import { createEstimator, type Estimator, findEntry } from '../advantages/estimator.js';
import type { Tracker } from '../advantages/index.js';
import { checkNeeds, type Scored, toSample } from '../jobs/score/estimator.js';
import type { TrainJob } from './options.js';

/** The episodes that are compared with each other. */
export interface Group {
  /** Names the task from step to step. */
  label: string;
  seed: number;
  samples: Scored[];
}

export interface TrainEstimator extends Omit<Estimator, 'estimate'> {
  estimate(groups: readonly Group[], tracker: Tracker): ReturnType<Estimator['estimate']>;
}

export function trainEstimator(
  job: Pick<TrainJob, 'advantage' | 'advantageOptions' | 'maxTokens' | 'maxEpisodeTokens'>,
  isOnline: boolean,
): TrainEstimator {
  const { advantage, advantageOptions } = job;
  const { maxLength = job.maxEpisodeTokens ?? job.maxTokens } = advantageOptions;
  const defaults = findEntry(advantage)?.lengthDefaults?.(Number(maxLength));
  const estimator = createEstimator(advantage, { ...defaults, ...advantageOptions });
  checkNeeds(advantage, estimator, { cuts: isOnline });
  const prepare = (group: Group) => ({
    ...group,
    samples: group.samples.map((each) => toSample(each, estimator)),
  });
  return { ...estimator, estimate: (groups, tracker) => estimator.estimate(groups.map(prepare), tracker) };
}
