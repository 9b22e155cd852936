// The estimators by name, over logged episodes that have been checked.
import { invalid } from '../../core/errors.js';
import type { Groups } from '../math/groups.js';
import { indices, tabulate, type Vector } from '../math/vector.js';
import { mean, selfNormalized, standardError, type Terms, weighted } from './estimate.js';
import { type Interval, noInterval, valueInterval } from './interval.js';
import { weightStatistics } from './weights.js';

const SPELLINGS = {
  ips: ['is', 'ipw', 'pdis', 'importance-sampling', 'clipped', 'clipped-ips'],
  snips: ['snipw', 'snis', 'wis', 'wpdis', 'self-normalized', 'self-normalised'],
  dr: ['doubly-robust'],
  sndr: ['wdr', 'self-normalized-dr', 'self-normalised-dr'],
  direct: ['dm', 'direct-method'],
} as const;

export type Estimator = keyof typeof SPELLINGS;
export type EstimatorSpelling = Estimator | (typeof SPELLINGS)[Estimator][number];
export const ESTIMATORS = Object.keys(SPELLINGS) as Estimator[];

/** Letter case, spaces, hyphens and underscores do not matter. A refusal lists `others` too. */
export function parseEstimator(name: unknown, clip: number | undefined, ...others: string[]): Estimator {
  const plain = (text: string) => text.toLowerCase().replace(/[\s_-]/g, '');
  const given = typeof name === 'string' ? plain(name) : '';
  const estimator = ESTIMATORS.find((each) => [each, ...SPELLINGS[each]].map(plain).includes(given));
  if (!estimator) throw invalid('estimator', `one of '${[...others, ...ESTIMATORS].join("', '")}'`, name);
  if (given.startsWith('clipped') && clip === undefined) {
    throw invalid('clip', `the largest weight, for the estimator '${name}'`, clip);
  }
  return estimator;
}

export function needsModel(estimator: Estimator): boolean {
  return estimator !== 'ips' && estimator !== 'snips';
}

/** At least one episode, each of at least one step. The vectors have an entry for each step. */
export interface LoggedEpisodes {
  offsets: Int32Array;
  /** Target over behaviour, of that step alone. */
  logRatios: Vector;
  rewards: Vector;
  values?: Vector;
  actionValues?: Vector;
  /** Of the episodes. */
  groups?: Groups;
  /** The policy that acted is known to have ruled some actions out. */
  lacksSupport?: boolean;
}

export const WEIGHTINGS = ['per-decision', 'trajectory'] as const;

export interface Settings {
  estimator: Estimator;
  gamma: number;
  weighting: (typeof WEIGHTINGS)[number];
  transform: (logWeight: number) => number;
}

/** `interval` is for the policy's value, at 95%. Where none would hold it is null, and `noInterval` says why. */
export type OffPolicyValue = Interval & {
  value: number;
  /** Infinity for a single sequence or group. */
  stderr: number;
  /** The effective sample size of the whole sequences' weights, before any clipping. */
  ess: number;
};

export function estimateValue(log: LoggedEpisodes, settings: Settings): OffPolicyValue {
  const { estimator, weighting, transform } = settings;
  const steps = buildTerms(needsModel(estimator) ? log : { ...log, values: undefined }, settings.gamma);
  const whole = asOneStep(steps);
  const raw = weighting === 'trajectory' ? whole : steps;
  const terms = { ...raw, logWeights: raw.logWeights.map(transform) };
  const estimate = estimator === 'snips' || estimator === 'sndr' ? selfNormalized : weighted;
  const { value, influences } = estimator === 'direct' ? mean(terms.baselines) : estimate(terms);
  const stderr = standardError(influences, log.groups);
  const figures = { value, stderr, ess: weightStatistics(whole.logWeights).ess };
  if (estimator === 'direct')
    return { ...figures, ...noInterval("a model's own error does not show in its values") };

  const discounted = buildTerms({ ...log, values: undefined }, settings.gamma).residuals;
  const returns = episodeSums(discounted, log.offsets);
  const bounds = valueInterval(whole, returns, log.groups, log.lacksSupport ?? false);
  // The interval does not rest on the estimate, which clipping or chance may have moved out of it.
  bounds.interval &&= [Math.min(bounds.interval[0], value), Math.max(bounds.interval[1], value)];
  return { ...figures, ...bounds };
}

export function episodeSums(perStep: Vector, offsets: Int32Array): Vector {
  return tabulate(offsets.length - 1, (row) => {
    let sum = 0;
    for (let at = offsets[row]; at < offsets[row + 1]; at++) sum += perStep[at];
    return sum;
  });
}

/** A state's value can stand in for its action's: weights average 1, so any baseline leaves no bias. */
function buildTerms(log: LoggedEpisodes, gamma: number): Terms {
  const { offsets, logRatios, rewards, values, actionValues = values } = log;
  const residuals = rewards.slice();
  const logWeights = logRatios.slice();
  for (let row = 0; row + 1 < offsets.length; row++) {
    const [start, end] = [offsets[row], offsets[row + 1]];
    for (let at = start, discount = 1; at < end; at++, discount *= gamma) {
      if (values && actionValues)
        residuals[at] += (at + 1 < end ? gamma * values[at + 1] : 0) - actionValues[at];
      residuals[at] *= discount;
      if (at > start) logWeights[at] += logWeights[at - 1];
    }
  }
  const baselines = tabulate(offsets.length - 1, (row) => values?.[offsets[row]] ?? 0);
  return { offsets, baselines, residuals, logWeights };
}

function asOneStep({ offsets, baselines, residuals, logWeights }: Terms): Terms {
  return {
    offsets: indices(offsets.length),
    baselines,
    residuals: episodeSums(residuals, offsets),
    logWeights: baselines.map((_, row) => logWeights[offsets[row + 1] - 1]),
  };
}
