import {
  type AdvantageOptions,
  DEFAULT_ADVANTAGE,
  episodeEstimator,
} from '../advantages/episodes/estimators.js';
import { invalid } from '../core/errors.js';
import type { Episode } from './episode.js';

export {
  type AdvantageName,
  type AdvantageOptions,
  DEFAULT_ADVANTAGE,
  ESTIMATOR_NAMES,
} from '../advantages/episodes/estimators.js';

/** Fills in the advantages of one task's episodes. `seed` is the task's. */
export type Estimator = (episodes: readonly Episode[], seed: number) => Episode[];

/** Without rewards, the default estimator does nothing and any other is refused. */
export function estimatorOf(name: string, options: AdvantageOptions, hasRewards: boolean): Estimator {
  const estimate = episodeEstimator(name, options);
  if (hasRewards) return estimate;
  if (name === DEFAULT_ADVANTAGE && Object.keys(options).length === 0) return (episodes) => [...episodes];
  throw invalid('env', `an environment, to give '${name}' its rewards`, undefined);
}
