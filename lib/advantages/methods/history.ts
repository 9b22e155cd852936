// Methods that remember each prompt in a tracker. The labels in `groups` must be the same in every step.

import { invalid } from '../../core/errors.js';
import { reaches } from '../../core/passing.js';
import { normalize, zScore } from '../blocks/normalize.js';
import { byLength } from '../blocks/shape.js';
import type { Tracker } from '../blocks/tracker.js';
import { moments, variances } from '../core/statistics.js';
import { clamp, finish, finishRewards, only, tabulate } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const remembered = { groups: input.labelled, tracker: input.tracker };

const beliefOf = (tracker: Tracker, key: number | string) =>
  tracker.read('singleStream', key, { successes: 0.5, failures: 0.5 });

function successRate(tracker: Tracker, key: number | string): number {
  const { successes, failures } = beliefOf(tracker, key);
  return successes / (successes + failures);
}

/**
 * Single-stream PO: the baseline is a Beta belief about the prompt's success rate, so one sample is enough.
 * The belief fades faster with `drift`, the mean |change in logprob| of the prompt's previous response.
 */
export const singleStream = overRows(
  { rewards: input.unitScores, ...remembered, drift: input.optional(input.numbers({ min: 0 })) },
  {
    halfLife: option.positive(0.06),
    minDecay: option.share(0.875),
    maxDecay: option.share(0.96),
    epsilon: option.nonNegative(1e-8),
  },
  ({ rewards, groups: { groups, keys }, tracker, drift }, { halfLife, minDecay, maxDecay, epsilon }) => {
    if (minDecay > maxDecay) throw invalid('minDecay', `at most maxDecay (${maxDecay})`, minDecay);
    const baseline = groups.spread(keys.map((key) => successRate(tracker, key)));
    groups.forEach(rewards, (rows, group) => {
      if (rows.length === 0) return;
      let { successes, failures } = beliefOf(tracker, keys[group]);
      for (const row of rows) {
        const decay = clamp(2 ** (-(drift?.[row] ?? 0) / halfLife), minDecay, maxDecay);
        successes = decay * successes + rewards[row];
        failures = decay * failures + 1 - rewards[row];
      }
      tracker.write('singleStream', keys[group], { successes, failures });
    });
    return finish(zScore(normalize(rewards, { baseline }), undefined, epsilon));
  },
);

/** Sets the beliefs of `singleStream` from offline rewards. Gives each row its prompt's success rate. */
export const singleStreamWarmUp = overRows(
  { rewards: input.unitScores, ...remembered },
  { strength: option.positive(8) },
  ({ rewards, groups: { groups, keys }, tracker }, { strength }) => {
    const { count, sum } = moments(rewards, groups);
    keys.forEach((key, group) => {
      const successes = (strength * (sum[group] + 0.5)) / (count[group] + 1);
      if (count[group] > 0) tracker.write('singleStream', key, { successes, failures: strength - successes });
    });
    return finish(groups.spread(keys.map((key) => successRate(tracker, key))));
  },
);

/** Weights for drawing the next prompts: highest where `singleStream` is least sure of the outcome. */
export const singleStreamPriority = overRows(
  remembered,
  { floor: option.nonNegative(0.05) },
  ({ groups: { groups, keys }, tracker }, { floor }) => {
    const rates = keys.map((key) => successRate(tracker, key));
    return finish(groups.spread(rates.map((rate) => Math.sqrt(rate * (1 - rate)) + floor)));
  },
);

/** Standardises by this visit and by all visits of the prompt, and takes the milder of two blends. */
export const dcpo = overRows(
  { rewards: input.scores, ...remembered },
  {},
  ({ rewards, groups: { groups, keys }, tracker }) => {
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
    const milder = tabulate(rewards.length, (row) => {
      const { visits } = histories[groups.ids[row]];
      const mostlyRecent = (overall[row] + (visits - 1) * recent[row]) / visits;
      const mostlyOverall = (recent[row] + (visits - 1) * overall[row]) / visits;
      return Math.abs(mostlyRecent) < Math.abs(mostlyOverall) ? mostlyRecent : mostlyOverall;
    });
    return finish(milder);
  },
);

/** Gives rewards: adds a bonus for being shorter than the prompt's shortest correct row of earlier steps. */
export const hapoHistory = overRows(
  { rewards: input.scores, lengths: input.lengths, ...remembered },
  { weight: option.nonNegative(1), correctFloor: option.number(-0.7), passingReward: option.passingReward },
  ({ rewards, lengths, groups: { groups, keys }, tracker }, { weight, correctFloor, passingReward }) => {
    const records = keys.map((key) => tracker.read('hapoHistory', key, { shortest: Infinity }).shortest);
    const correctLengths = only(lengths, (row) => reaches(rewards[row], passingReward));
    moments(correctLengths, groups).min.forEach((shortest, group) => {
      if (shortest < records[group]) tracker.write('hapoHistory', keys[group], { shortest });
    });
    const shaped = byLength(rewards, lengths, (reward, length, row) => {
      const record = records[groups.ids[row]];
      if (record === Infinity) return reward;
      const bonus = Math.cos((Math.PI / 2) * Math.min(length / Math.max(record, 1), 2));
      return (
        reward +
        weight * (reaches(reward, passingReward) ? Math.max(bonus, correctFloor) : Math.min(bonus, 0))
      );
    });
    return finishRewards(shaped);
  },
);
