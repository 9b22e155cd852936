// What scored samples give an estimator, and whether the data can feed it.

import {
  type AdvantageOptions,
  checkNeeds as checkEach,
  createEstimator,
  type Estimator,
  isDefaultAdvantage,
  type Need,
  refusal,
  type Sample,
} from '../../advantages/estimator.js';
import { CoppiceError } from '../../core/errors.js';
import { cellNamed } from '../../data/columns.js';
import { floatsIn, itemIn } from '../../data/logs/cells.js';
import type { LoggedSample, ScoreColumn } from '../../data/logs/sample.js';
import type { Episode } from '../../rollout/episode.js';
import { answerLabel } from './answer-label.js';

export interface AdvantageFlags {
  advantage: string;
  advantageOptions: AdvantageOptions;
  /** From an environment or from the log. Default true. */
  hasRewards?: boolean;
}

/** A sample on its way to a row. */
export interface Scored extends Episode {
  logged: LoggedSample;
  extra: Record<ScoreColumn, unknown>;
}

export interface ScoreEstimator extends Estimator {
  /** Fills in the advantages, unless they wait for the whole run. `seed` is the task's. */
  ofGroup(samples: readonly Scored[], seed: () => number): readonly Scored[];
}

const REMEDIES: Partial<Record<Need, string>> = {
  rewards: 'give `env`, or a column named reward (`map: reward=COLUMN`)',
  tokens: 'give `model`, or a column named completion_ids',
  logprobs: 'give `model`',
  entropy: 'give `model`',
  ref_logprobs: 'give `refModel`',
  behavior: 'give `behaviorModel`, or a column named logprobs',
  logged_values: 'give a column named values (`map: values=COLUMN`)',
  cuts: 'rows do not record them',
  tracker: 'coppice train applies it',
};

export function checkNeeds(
  name: string,
  { needs }: Pick<Estimator, 'needs'>,
  has: Partial<Record<Need, boolean>>,
): void {
  checkEach({ name, needs }, (need) => (has[need] === false ? REMEDIES[need] : undefined));
}

export function scoreEstimator({
  advantage,
  advantageOptions,
  hasRewards = true,
}: AdvantageFlags): ScoreEstimator {
  const estimator = createEstimator(advantage, advantageOptions);
  checkNeeds(advantage, estimator, { tracker: false, cuts: false });
  if (estimator.scope === 'batch' && estimator.columns.length > 0)
    throw refusal(advantage, 'needs columns of the input over the whole run, which has only the stored rows');
  // A scoring job may go without advantages.
  const isOptional = isDefaultAdvantage(advantage, advantageOptions);
  return {
    ...estimator,
    needs: isOptional ? [] : estimator.needs,
    ofGroup(samples, seed) {
      if (estimator.scope === 'batch' || (isOptional && !hasRewards)) return samples;
      const [results] = estimator.estimate([
        { samples: samples.map((each) => toSample(each, estimator)), seed: seed() },
      ]);
      return samples.map((sample, i) => ({ ...sample, ...results[i] }));
    },
  };
}

type Source = Sample & {
  text: string;
  finishReason: string | null;
  samplingLogprobs: unknown;
  extra: Record<string, unknown>;
  logged?: LoggedSample;
};

/** Only what the estimator needs, since a whole run's samples may be in memory. */
export function toSample(source: Source, { needs, columns: inputColumns }: Estimator): Sample {
  const { taskId, sample, parent, forkAt, lossMask, completionIds, logprobs, entropy, extra, logged } =
    source;
  // Where filters or penalties changed the draw, only the sampler's own are its probabilities.
  const behavior = source.samplingLogprobs ?? extra.behavior_logprobs ?? extra.logged_logprobs;
  const lists = { behavior, ref_logprobs: extra.ref_logprobs, logged_values: extra.logged_values };
  const columns: Sample['columns'] = {};
  for (const need of needs) {
    const list = lists[need as keyof typeof lists] as ArrayLike<number> | null | undefined;
    if (list) columns[need] = Float32Array.from(list);
  }
  if (logged) for (const name of inputColumns) columns[name] = inputOf(logged, name);
  const ownReward = source.finishReason === 'error' ? null : 0;
  return {
    ...{ taskId, sample, parent, forkAt, lossMask, completionIds, logprobs, entropy, columns },
    ...{ turns: source.turns, progress: source.progress, rewardParts: source.rewardParts },
    reward: needs.includes('rewards') ? source.reward : ownReward,
    answer: needs.includes('answers') ? answerLabel(source.text) : undefined,
  };
}

/** Throws INVALID_INPUT naming the field. */
export function inputOf({ task, item }: Pick<LoggedSample, 'task' | 'item'>, name: string): number[] {
  const whole = cellNamed(task, name);
  const cell =
    item !== undefined && Array.isArray(whole?.value) ? itemIn(whole, item, whole.value.length) : whole;
  if (cell) return floatsIn(cell);
  throw new CoppiceError('INVALID_INPUT', `\`advantage\` needs a value in the column '${name}'`);
}
