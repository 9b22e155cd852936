// Methods that keep state in a tracker. Those that remember prompts know them by their labels in `groups`.

import { invalid } from '../../core/errors.js';
import { reaches } from '../../core/passing.js';
import { normalize, zScore } from '../blocks/normalize.js';
import { byLength } from '../blocks/shape.js';
import type { Tracker } from '../blocks/tracker.js';
import { notAnEstimator, overRows } from '../define.js';
import * as input from '../inputs.js';
import { Groups } from '../math/groups.js';
import { deviations, moments, quantile, variances } from '../math/statistics.js';
import { alongside, clamp, only, tabulate, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon, passingReward } from '../options.js';
import * as read from '../readers.js';

const OF_PROMPTS = notAnEstimator('rates prompts and gives no advantages');

const remembered = { groups: input.labelledGroups, tracker: input.tracker };

const readBelief = (tracker: Tracker, key: number | string) =>
  tracker.read('singleStream', key, { successes: 0.5, failures: 0.5 });

function successRate(tracker: Tracker, key: number | string): number {
  const { successes, failures } = readBelief(tracker, key);
  return successes / (successes + failures);
}

/**
 * Single-stream PO: the baseline is a Beta belief about the prompt's success rate, so one sample is enough.
 * The belief fades faster with `drift`, the mean |change in logprob| of the prompt's previous response.
 */
export const singleStream = overRows('batch', {
  inputs: { rewards: input.unitRewards, ...remembered, drift: read.optional(read.counts) },
  options: {
    halfLife: option.positive(0.06),
    minDecay: option.share(0.875),
    maxDecay: option.share(0.96),
    epsilon: option.nonNegative(1e-8),
  },
  formula({ rewards, groups: { groups, keys }, tracker, drift }, { halfLife, minDecay, maxDecay, epsilon }) {
    if (minDecay > maxDecay) throw invalid('minDecay', `at most maxDecay (${maxDecay})`, minDecay);
    const baseline = groups.spread(keys.map((key) => successRate(tracker, key)));
    groups.forEach(rewards, (rows, group) => {
      if (rows.length === 0) return;
      let { successes, failures } = readBelief(tracker, keys[group]);
      for (const row of rows) {
        const decay = clamp(2 ** (-(drift?.[row] ?? 0) / halfLife), minDecay, maxDecay);
        successes = decay * successes + rewards[row];
        failures = decay * failures + 1 - rewards[row];
      }
      tracker.write('singleStream', keys[group], { successes, failures });
    });
    return zScore(normalize(rewards, { baseline }), undefined, epsilon);
  },
});

/** Sets the beliefs of `singleStream` from offline rewards. Gives each row its prompt's success rate. */
export const singleStreamWarmUp = overRows(OF_PROMPTS, {
  inputs: { rewards: input.unitRewards, ...remembered },
  options: { strength: option.positive(8) },
  formula({ rewards, groups: { groups, keys }, tracker }, { strength }) {
    const { count, sum } = moments(rewards, groups);
    keys.forEach((key, group) => {
      const successes = (strength * (sum[group] + 0.5)) / (count[group] + 1);
      if (count[group] > 0) tracker.write('singleStream', key, { successes, failures: strength - successes });
    });
    return groups.spread(keys.map((key) => successRate(tracker, key)));
  },
});

/** Weights for drawing the next prompts: highest where `singleStream` is least sure of the outcome. */
export const singleStreamPriority = overRows(OF_PROMPTS, {
  inputs: remembered,
  options: { floor: option.nonNegative(0.05) },
  formula({ groups: { groups, keys }, tracker }, { floor }) {
    const rates = keys.map((key) => successRate(tracker, key));
    return groups.spread(rates.map((rate) => Math.sqrt(rate * (1 - rate)) + floor));
  },
});

/** Standardises by this visit and by all visits of the prompt, and takes the milder of two blends. */
export const dcpo = overRows('batch', {
  inputs: { rewards: input.rewards, ...remembered },
  formula({ rewards, groups: { groups, keys }, tracker }) {
    const now = moments(rewards, groups);
    const variance = variances(now);
    const histories = keys.map((key, group) => {
      const past = tracker.read('dcpo', key, { visits: 0, mean: 0, variance: 0 });
      if (now.count[group] === 0) return past;
      const visits = past.visits + 1;
      const gap = now.mean[group] - past.mean;
      const pooled = past.visits * (past.variance + gap ** 2 / visits) + variance[group];
      const history = { visits, mean: past.mean + gap / visits, variance: pooled / visits };
      tracker.write('dcpo', key, history);
      return history;
    });

    const recent = zScore(rewards, groups, 0);
    const overall = normalize(rewards, {
      baseline: groups.spread(histories.map(({ mean }) => mean)),
      scale: groups.spread(histories.map(({ variance }) => Math.sqrt(variance))),
    });
    return tabulate(rewards.length, (row) => {
      const { visits } = histories[groups.ids[row]];
      const mostlyRecent = (overall[row] + (visits - 1) * recent[row]) / visits;
      const mostlyOverall = (recent[row] + (visits - 1) * overall[row]) / visits;
      return Math.abs(mostlyRecent) < Math.abs(mostlyOverall) ? mostlyRecent : mostlyOverall;
    });
  },
});

/** Adds a bonus for being shorter than the prompt's shortest correct row of earlier steps. */
export const hapoHistory = overRows('batch', {
  gives: 'rewards',
  inputs: { rewards: input.rewards, lengths: input.lengths, ...remembered },
  options: { weight: option.nonNegative(1), correctFloor: option.number(-0.7), passingReward },
  formula({ rewards, lengths, groups: { groups, keys }, tracker }, { weight, correctFloor, passingReward }) {
    const records = keys.map((key) => tracker.read('hapoHistory', key, { shortest: Infinity }).shortest);
    const correctLengths = only(lengths, (row) => reaches(rewards[row], passingReward));
    moments(correctLengths, groups).min.forEach((shortest, group) => {
      if (shortest < records[group]) tracker.write('hapoHistory', keys[group], { shortest });
    });
    return byLength(rewards, lengths, (reward, length, row) => {
      const record = records[groups.ids[row]];
      if (record === Infinity) return reward;
      const bonus = Math.cos((Math.PI / 2) * Math.min(length / Math.max(record, 1), 2));
      const bounded = reaches(reward, passingReward) ? Math.max(bonus, correctFloor) : Math.min(bonus, 0);
      return reward + weight * bounded;
    });
  },
});

/** With `promptStd`, a prompt whose rewards vary no more than this is left unscaled. */
const MIN_PROMPT_STD = 1e-3;
/** Sums that vary by less than this share of their terms differ only by the float32 rounding of those. */
const ROUNDING = 2 ** -22;

/** Bundles are runs of `bundleSize` groups, in the order of their first rows. */
export const riskPo = overRows('batch', {
  inputs: { ...input.grouped, tracker: input.tracker },
  options: {
    bundleSize: option.count(5),
    lowLevel: option.positive(0.2),
    highLevel: option.share(0.8),
    tailWeight: option.nonNegative(1.5),
    learningRate: option.nonNegative(0.1),
    promptStd: option.flag(false),
    epsilon,
  },
  formula({ rewards, groups, tracker }, options) {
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
    const scales = deviations(moments(sums, bundles)).map((std, bundle) =>
      std > ROUNDING * magnitudes[bundle] ? std : Infinity,
    );
    const ofDraws = normalize(risks, { baseline: 'none', scale: bundles.spread(scales), epsilon });
    const advantages = alongside(draws.spread(ofDraws), rewards);
    if (!options.promptStd) return advantages;
    const stds = deviations(moments(rewards, groups)).map((std) => (std > MIN_PROMPT_STD ? std : 1));
    return normalize(advantages, { baseline: 'none', scale: groups.spread(stds), epsilon });
  },
});

/** Draw j of a bundle takes the j-th scored row of each of its prompts. It has a sum if none is missing. */
function drawBundles(rewards: Vector, groups: Groups, bundleSize: number) {
  const ranks = new Int32Array(rewards.length);
  const promptCounts = new Int32Array(Math.ceil(groups.count / bundleSize));
  const toBundle = (group: number) => Math.floor(group / bundleSize);
  groups.forEach(rewards, (rows, group) => {
    for (let rank = 0; rank < rows.length; rank++) ranks[rows[rank]] = rank;
    if (rows.length > 0) promptCounts[toBundle(group)]++;
  });

  const rowBundles = groups.ids.map(toBundle);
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
