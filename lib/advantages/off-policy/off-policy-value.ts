import { isList, MAX_ROWS, MAX_TOKENS } from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { STANDARD_INPUTS } from '../define.js';
import { Groups } from '../math/groups.js';
import { Sequences } from '../math/sequences.js';
import { indices, tabulate, type Vector } from '../math/vector.js';
import * as read from '../readers.js';
import type { EstimatorSpelling, LoggedEpisodes, OffPolicyValue } from './estimators.js';
import { estimateValue, needsModel, parseEstimator, WEIGHTINGS } from './estimators.js';
import { type WeightOptions, weightFields, weightTransform } from './weights.js';

export interface OffPolicyInput extends Partial<read.Packed> {
  /** Of the logged actions under the policy to evaluate: one for each sequence, or with `offsets` each token. */
  logprobs: read.Floats;
  /** The same under the policy that chose them. */
  behaviorLogprobs: read.Floats;
  /** One for each sequence, or with `offsets` for each token. NaN leaves a sequence out. */
  rewards: read.Floats;
  /** A model's expected return under the policy to evaluate, laid out like `rewards`. */
  values?: read.Floats;
  /** The same after the logged action. Default: `values`. */
  actionValues?: read.Floats;
  /** Sequences that are not independent, such as the samples of one prompt. */
  groups?: read.Labels;
}

export interface OffPolicyOptions extends WeightOptions {
  /** Default: 'ips'. */
  estimator?: EstimatorSpelling;
  /** For rewards at each token. Default: 1. */
  gamma?: number;
  /** For rewards at each token. Default: 'per-decision'. */
  weighting?: (typeof WEIGHTINGS)[number];
}

const INPUTS = { ...s.unchecked('behaviorLogprobs', 'values', 'actionValues'), ...STANDARD_INPUTS };
const FIELDS = {
  ...s.unchecked('estimator'),
  gamma: s.nullish(s.fraction, 1),
  weighting: s.nullish(s.oneOf(WEIGHTINGS), 'per-decision'),
  ...weightFields,
};

/** Estimates the mean return of a policy from what another one did. */
export function offPolicyValue(batch: OffPolicyInput, options: OffPolicyOptions = {}): OffPolicyValue {
  s.parse('input', s.options(INPUTS), batch);
  const { estimator: name = 'ips', ...settings } = s.parse('options', s.options(FIELDS), options);
  const [estimator, transform] = [parseEstimator(name, settings.clip), weightTransform(settings)];
  if (batch.behaviorLogprobs == null) {
    const expected = 'the log propensities of the logged actions, without which no estimate is possible';
    throw invalid('behaviorLogprobs', expected, batch.behaviorLogprobs);
  }
  if (needsModel(estimator) && batch.values === undefined)
    throw invalid('values', `a model's expected rewards, for '${estimator}'`, undefined);
  return estimateValue(readEpisodes(batch, options), { ...settings, estimator, transform });
}

function readEpisodes(batch: OffPolicyInput, options: OffPolicyOptions): LoggedEpisodes {
  checkLengths(batch);
  // Without offsets, each entry is a sequence.
  const sequences =
    batch.offsets === undefined && batch.mask === undefined
      ? new Sequences(indices(batch.logprobs.length + 1))
      : read.readPacked(batch as read.Packed).sequences;
  const layout = { rows: sequences.count, sequences };
  const logRatios = readLogRatios(batch, sequences);
  // With empty sequences the two lengths can be equal, and then the options tell what is meant.
  const asksForSteps = (options.gamma ?? 1) !== 1 || options.weighting === 'per-decision';
  const length = batch.rewards?.length;
  const hasSteps = length === logRatios.length && (length !== sequences.count || asksForSteps);
  if (asksForSteps && !hasSteps) {
    const expected = `one for each of the ${logRatios.length} tokens, to discount or weigh by decision`;
    throw invalid('rewards', expected, batch.rewards);
  }
  const rewards = (hasSteps ? read.tokenRewards : read.scores)('rewards', batch.rewards, layout);
  const readModel = read.optional(hasSteps ? read.tokenValues : read.finite);
  const values = readModel('values', batch.values, layout);
  const actionValues = readModel('actionValues', batch.actionValues, layout);
  const groups = read.optional(read.labels)('groups', batch.groups, layout);

  // `picks` are the entries of `rewards` that count. An empty episode is one step of nothing, at -1.
  const [rows, picks, ratios, offsets]: number[][] = [[], [], [], [0]];
  for (let row = 0; row < sequences.count; row++) {
    const tokens = sequences.unmasked(row);
    if (Number.isNaN(rewards[hasSteps ? tokens[0] : row])) continue;
    if (hasSteps && tokens.length > 0) {
      for (const token of tokens) {
        picks.push(token);
        ratios.push(logRatios[token]);
      }
    } else {
      picks.push(hasSteps ? -1 : row);
      ratios.push(tokens.reduce((sum, token) => sum + logRatios[token], 0));
    }
    rows.push(row);
    offsets.push(picks.length);
  }
  if (rows.length === 0) throw invalid('rewards', 'at least one scored sequence', batch.rewards);
  const picked = (from: Vector) => tabulate(picks.length, (step) => from[picks[step]] ?? 0);
  return {
    offsets: new Int32Array(offsets),
    logRatios: new Float64Array(ratios),
    rewards: picked(rewards),
    values: values && picked(values),
    actionValues: actionValues && picked(actionValues),
    groups: groups && Groups.of(tabulate(rows.length, (at) => groups.ids[rows[at]])),
  };
}

/** Before anything is copied. The readers check the rest. */
function checkLengths({ logprobs, behaviorLogprobs, rewards, offsets }: OffPolicyInput): void {
  if (!isList(logprobs) || logprobs.length > (offsets ? MAX_TOKENS : MAX_ROWS))
    throw invalid('logprobs', `floats for at most ${MAX_ROWS} sequences or ${MAX_TOKENS} tokens`, logprobs);
  // Each of these throws.
  if (behaviorLogprobs.length !== logprobs.length)
    read.copyFloats('behaviorLogprobs', behaviorLogprobs, logprobs.length);
  if (!offsets && rewards?.length !== logprobs.length) read.copyFloats('rewards', rewards, logprobs.length);
}

/** The policy to evaluate may rule a logged action out. The one that took it cannot have. */
function readLogRatios(batch: OffPolicyInput, sequences: Sequences): Vector {
  const target = read.copyFloats('logprobs', batch.logprobs, sequences.size);
  const behavior = read.copyFloats('behaviorLogprobs', batch.behaviorLogprobs, sequences.size);
  const { mask } = sequences;
  const isFinite32 = (value: number) => Number.isFinite(Math.fround(value));
  return target.map((logprob, at) => {
    if (!mask[at]) return NaN;
    if (!isFinite32(behavior[at])) {
      const expected = behavior[at] === -Infinity ? 'a logged probability above 0' : 'a finite float32 value';
      throw invalid(`behaviorLogprobs[${at}]`, expected, behavior[at], 'NON_FINITE');
    }
    if (isFinite32(logprob) || logprob === -Infinity) return logprob - behavior[at];
    throw invalid(`logprobs[${at}]`, 'a finite float32 value or -Infinity', logprob, 'NON_FINITE');
  });
}
