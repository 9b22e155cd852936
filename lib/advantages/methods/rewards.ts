// Transforms that give rewards, to pass to an estimator. An unscored row stays NaN.

import { invalid } from '../../core/errors.js';
import { combine, klPenalty } from '../blocks/shape.js';
import { Groups } from '../core/groups.js';
import type { Sequences } from '../core/sequences.js';
import { moments } from '../core/statistics.js';
import { alongside, clamp, finishRewards, minus, type Vector } from '../core/vector.js';
import { overRows, overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

/** Worst-case optimization: the lowest score of an ensemble of reward models. */
export const wco = overRows({ parts: input.parts }, {}, ({ parts }) =>
  finishRewards(combine(parts, { reduce: 'min' })),
);

/** Uncertainty-weighted optimization: an ensemble's mean, less a multiple of its variance. */
export const uwo = overRows(
  { parts: input.parts },
  { variancePenalty: option.nonNegative(0.1) },
  ({ parts }, { variancePenalty }) => finishRewards(combine(parts, { reduce: 'mean', variancePenalty })),
);

/** Adaptive exploration reward, for answers that list `candidates`. `ranks` is the first hit, from 1; 0 for none. */
export const aer = overRows(
  { candidates: input.numbers({ min: 1 }), ranks: input.numbers({ min: 0, absent: true }) },
  {},
  ({ candidates, ranks }) => {
    const rewards = ranks.map((rank, row) => {
      const count = candidates[row];
      if (rank > count) throw invalid(`ranks[${row}]`, `at most candidates[${row}] (${count})`, rank);
      return rank === 0 ? -1 / count : 1 / Math.sqrt(count * rank);
    });
    return finishRewards(rewards);
  },
);

const penalised = {
  rewards: input.tokenRewards,
  logprobs: input.tokenValues,
  refLogprobs: input.tokenValues,
};
const coefficient = option.nonNegative(0.001);

function finishTokenRewards(rewards: Vector, { mask }: Sequences): Float32Array {
  return finishRewards(rewards.map((reward, t) => (mask[t] ? reward : 0)));
}

/** For each token: its reward, less a multiple of its log-ratio to the reference policy. */
export const klInReward = overTokens(
  penalised,
  { coefficient },
  ({ rewards, logprobs, refLogprobs, sequences }, { coefficient }) =>
    finishTokenRewards(klPenalty(rewards, logprobs, refLogprobs, coefficient), sequences),
);

/** `klInReward` with a coefficient that starts at the option's and is steered towards a `target` KL. */
export const adaptiveKlInReward = overTokens(
  { ...penalised, tracker: input.tracker },
  { coefficient, target: option.positive(0.1), horizon: option.positive(10_000) },
  ({ rewards, logprobs, refLogprobs, sequences, tracker }, { coefficient: initial, target, horizon }) => {
    const { coefficient } = tracker.read('adaptiveKlInReward', 'batch', { coefficient: initial });
    const logRatios = alongside(minus(logprobs, refLogprobs), rewards);
    const { count, mean } = moments(sequences.means(logRatios), Groups.whole(sequences.count));
    if (count[0] > 0) {
      const change = (clamp(mean[0] / target - 1, -0.2, 0.2) * count[0]) / horizon;
      tracker.write('adaptiveKlInReward', 'batch', { coefficient: coefficient * Math.max(1 + change, 0) });
    }
    return finishTokenRewards(klPenalty(rewards, logprobs, refLogprobs, coefficient), sequences);
  },
);
