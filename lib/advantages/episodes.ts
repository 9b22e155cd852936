// Estimators as a rollout or a learner applies them. Each sees one task's episodes and nothing else, so a row never
// depends on which tasks ran beside it, or on where a run was resumed.
import { isDeepStrictEqual } from 'node:util';
import { invalid } from '../core/errors.js';
import type { Sample } from './batch.js';
import { type Advantages, checkNeeds, createEstimator, isDefaultAdvantage, refusal } from './estimator.js';
import type { AdvantageOptions, Need } from './inputs.js';

/** What estimators read of an episode, and what they fill. */
export interface Rated extends Sample, Advantages {
  estimate?: Estimate;
}

type Rating = Pick<Rated, 'reward' | 'rewardParts' | 'advantage' | 'tokenAdvantages'>;

/** How an advantage was made, with copies of what went in and came out, so that a later change shows. */
export interface Estimate extends Rating {
  name: string;
  options: AdvantageOptions;
  seed: number;
  /** How many rewards were compared. */
  size: number;
}

/** Fills in the advantages of one task's episodes. `seed` is the task's. */
export type EpisodeEstimator = <E extends Rated>(episodes: readonly E[], seed: number) => E[];

const NOT_IN_EPISODES: Need[] = [
  'tracker',
  'answers',
  'columns',
  'logged_values',
  'ref_logprobs',
  'behavior',
];

/** Without rewards, the default estimator does nothing and any other is refused. */
export function episodeEstimator(
  name: string,
  options: AdvantageOptions,
  hasRewards = true,
): EpisodeEstimator {
  const estimator = createEstimator(name, options);
  const instead = `Call advantages.${name} on the finished rows`;
  const remedy = `episodes do not hold that. ${instead}`;
  checkNeeds(estimator, (need) => (NOT_IN_EPISODES.includes(need) ? remedy : undefined));
  if (estimator.scope === 'batch') {
    const unless = estimator.batchOption ? `, unless ${estimator.batchOption} is false` : '';
    const reason = 'takes statistics over the whole batch, so a row would depend on the tasks run beside it';
    throw refusal(name, `${reason}${unless}. ${instead}, or give the run to coppice score`);
  }
  if (!hasRewards) {
    if (isDefaultAdvantage(name, options)) return (episodes) => [...episodes];
    throw invalid('env', `an environment, to give '${name}' its rewards`, undefined);
  }
  return (episodes, seed) => {
    const [results] = estimator.estimate([{ samples: episodes, seed }]);
    const size = episodes.filter(({ reward }) => reward !== null).length;
    return episodes.map((episode, i) => {
      const rated = { ...episode, ...results[i] };
      return { ...rated, estimate: recordEstimate(rated, { name, options, seed, size }) };
    });
  };
}

export function recordEstimate(
  { reward, rewardParts, advantage, tokenAdvantages }: Rating,
  { name, options, seed, size }: Omit<Estimate, keyof Rating>,
): Estimate {
  const [parts, perToken] = [rewardParts && { ...rewardParts }, tokenAdvantages?.slice() ?? null];
  return { name, options, seed, size, reward, advantage, rewardParts: parts, tokenAdvantages: perToken };
}

/** Whether a reward of the group has changed since its advantages were made, and none of those has. */
export function isStale(group: readonly Rated[]): boolean {
  const hasChanged = (field: keyof Rating) =>
    group.some((episode) => episode.estimate && !isDeepStrictEqual(episode[field], episode.estimate[field]));
  const hasNewReward = hasChanged('reward') || hasChanged('rewardParts');
  return hasNewReward && !hasChanged('advantage') && !hasChanged('tokenAdvantages');
}
