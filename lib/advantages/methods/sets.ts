// Advantages for objectives over sets of samples, such as the best of k.

import { consensus } from '../blocks/consensus.js';
import { centre, normalize } from '../blocks/normalize.js';
import { Groups } from '../core/groups.js';
import { moments } from '../core/statistics.js';
import { alongside, finish, outcomes, presence } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon, passingReward } = option;
const leadOnly = (margin: number) => Math.max(margin, 0);

/** The best row of a group gets its margin over the second best, and the others 0. */
export const poppy = overRows(input.grouped, {}, ({ rewards, groups }) =>
  finish(normalize(rewards, { groups, baseline: 'runner-up' }).map(leadOnly)),
);

/** `poppy`, over the group's standard deviation. */
export const passAtKBest = overRows(input.grouped, { epsilon }, ({ rewards, groups }, { epsilon }) =>
  finish(normalize(rewards, { groups, baseline: 'runner-up', scale: 'sample', epsilon }).map(leadOnly)),
);

/** C(wrong, draws) / C(size, draws). */
function chanceAllWrong(size: number, wrong: number, draws: number): number {
  let chance = 1;
  for (let i = 0; i < draws && chance > 0; i++) chance *= (wrong - i) / (size - i);
  return chance;
}

/** The standardised pass@k of all k-subsets of a group, averaged over the subsets that hold the row. */
export const passAtK = overRows(
  input.grouped,
  { k: option.count(2), epsilon, passingReward },
  ({ rewards, groups }, { k, epsilon, passingReward }) => {
    const correct = outcomes(rewards, passingReward);
    const advantages = new Float64Array(rewards.length);
    groups.forEach(correct, (rows) => {
      const size = rows.length;
      const wrong = rows.reduce((sum, row) => sum + 1 - correct[row], 0);
      if (wrong < k || wrong === size) return; // every subset passes, or none
      const fails = chanceAllWrong(size, wrong, k);
      const failsGivenWrong = chanceAllWrong(size - 1, wrong - 1, k - 1);
      const scale = Math.sqrt(fails * (1 - fails)) + epsilon;
      for (const row of rows) advantages[row] = (correct[row] ? fails : fails - failsGivenWrong) / scale;
    });
    return finish(advantages);
  },
);

/**
 * Polychromic PPO. A set scores its mean reward times the diversity of its `answers`, and its rows get that
 * less the mean score of the group's sets. A rollout that is in several sets has a row in each.
 */
export const polychromic = overRows(
  { ...input.grouped, sets: input.groups, answers: input.answers },
  { diversity: option.choice(['distinct', 'beyond-first'], 'distinct') },
  ({ rewards, groups, sets: labels, answers }, { diversity }) => {
    const sets = groups.splitBy(labels.ids);
    const { count, mean } = moments(rewards, sets);
    const { shares } = consensus(answers, sets, presence(rewards));
    // Over a set, the mean of 1 / share is the number of distinct answers.
    const rarities = alongside(shares, rewards).map((share) => 1 / share);
    const distinct = moments(rarities, sets).mean.map(Math.round);
    const first = diversity === 'distinct' ? 0 : 1;
    const scores = mean.map(
      (reward, set) => reward * (distinct[set] > 1 ? (distinct[set] - first) / (count[set] - first) : 0),
    );
    const centred = centre(scores, Groups.of(sets.gather(groups.ids)));
    return finish(alongside(sets.spread(centred), rewards));
  },
);
