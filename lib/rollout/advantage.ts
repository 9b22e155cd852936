export {
  type EpisodeEstimator as Estimator,
  episodeEstimator as estimatorOf,
} from '../advantages/episodes.js';
export { type AdvantageName, type AdvantageOptions, DEFAULT_ADVANTAGE } from '../advantages/estimator.js';
