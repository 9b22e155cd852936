// RiskPO: optimises the lower tail of the reward of bundles of prompts.

import { invalid } from '../../core/errors.js';
import { normalize } from '../blocks/normalize.js';
import type { Tracker } from '../blocks/tracker.js';
import { Groups } from '../core/groups.js';
import { deviations, moments, quantile } from '../core/statistics.js';
import { alongside, clamp, finish, only, type Vector } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

/** With `promptStd`, a prompt whose rewards vary no more than this is left unscaled. */
const MIN_PROMPT_STD = 1e-3;
/** Sums that vary by less than this share of their terms differ only by the float32 rounding of those. */
const ROUNDING = 2 ** -22;

/** Bundles are runs of `bundleSize` groups, in the order of their first rows. */
export const riskPo = overRows(
  { ...input.grouped, tracker: input.tracker },
  {
    bundleSize: option.count(5),
    lowLevel: option.positive(0.2),
    highLevel: option.share(0.8),
    tailWeight: option.nonNegative(1.5),
    learningRate: option.nonNegative(0.1),
    promptStd: option.flag(false),
    epsilon: option.epsilon,
  },
  ({ rewards, groups, tracker }, options) => {
    const { bundleSize, lowLevel, highLevel, tailWeight, learningRate, epsilon } = options;
    if (highLevel <= lowLevel) throw invalid('highLevel', `a number above lowLevel (${lowLevel})`, highLevel);
    const { draws, bundles, sums } = drawBundles(rewards, groups, bundleSize);
    const low = trackQuantile(tracker, 'low', sums, lowLevel, learningRate);
    const high = trackQuantile(tracker, 'high', sums, highLevel, learningRate);

    const risks = sums.map((sum) => {
      const middle = (clamp(sum, low, high) - high) / (highLevel - lowLevel);
      const tail = Math.min(sum - low, 0) / lowLevel;
      return (middle + tailWeight * tail) / (1 + tailWeight);
    });
    // A bundle of equal sums would be divided by epsilon alone, so it gets 0.
    const magnitudes = moments(alongside(moments(rewards.map(Math.abs), draws).sum, sums), bundles).max;
    const scale = bundles.spread(
      deviations(moments(sums, bundles)).map((std, bundle) =>
        std > ROUNDING * magnitudes[bundle] ? std : Infinity,
      ),
    );
    const advantages = alongside(
      draws.spread(normalize(risks, { baseline: 'none', scale, epsilon })),
      rewards,
    );
    if (!options.promptStd) return finish(advantages);
    const stds = deviations(moments(rewards, groups)).map((std) => (std > MIN_PROMPT_STD ? std : 1));
    return finish(normalize(advantages, { baseline: 'none', scale: groups.spread(stds), epsilon }));
  },
);

/** Draw j of a bundle takes the j-th scored row of each of its prompts. It has a sum if none is missing. */
function drawBundles(rewards: Vector, groups: Groups, bundleSize: number) {
  const ranks = new Int32Array(rewards.length);
  const promptCounts = new Int32Array(Math.ceil(groups.count / bundleSize));
  const bundleOf = (group: number) => Math.floor(group / bundleSize);
  groups.forEach(rewards, (rows, group) => {
    for (let rank = 0; rank < rows.length; rank++) ranks[rows[rank]] = rank;
    if (rows.length > 0) promptCounts[bundleOf(group)]++;
  });

  const rowBundles = groups.ids.map(bundleOf);
  const draws = new Groups(rowBundles, promptCounts.length).splitBy(ranks);
  const bundles = new Groups(Int32Array.from(draws.gather(rowBundles)), promptCounts.length);
  const { count, sum } = moments(rewards, draws);
  const sums = only(sum, (draw) => count[draw] > 0 && count[draw] === promptCounts[bundles.ids[draw]]);
  return { draws, bundles, sums };
}

/** The quantile to use now: the batch's own the first time, and afterwards one that follows the batches. */
function trackQuantile(tracker: Tracker, key: string, sums: Vector, level: number, rate: number): number {
  const present = sums.filter((sum) => !Number.isNaN(sum));
  if (present.length === 0) return NaN;
  const tracked = tracker.read('riskPo', key, { quantile: NaN }).quantile;
  if (Number.isNaN(tracked)) {
    const first = quantile(present, level);
    tracker.write('riskPo', key, { quantile: first });
    return first;
  }
  const shareBelow = present.filter((sum) => sum < tracked).length / present.length;
  tracker.write('riskPo', key, { quantile: tracked + rate * (level - shareBelow) });
  return tracked;
}
