// One advantage for each step or segment. `offsets` packs the steps of each episode.

import { invalid } from '../../core/errors.js';
import { modulate } from '../blocks/modulate.js';
import { centre, normalize, zScore } from '../blocks/normalize.js';
import { scan } from '../blocks/scan.js';
import { Groups } from '../core/groups.js';
import { moments } from '../core/statistics.js';
import { alongside, finish } from '../core/vector.js';
import { overRows, overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon } = option;

/** The episode's standing in its group, plus the step's among those of the group that saw the same state. */
export const gigpo = overTokens(
  { rewards: input.tokenRewards, groups: input.groups, states: input.perToken(input.groups) },
  { gamma: option.share(0.95), stepWeight: option.nonNegative(1), divideByStd: option.flag(false), epsilon },
  ({ rewards, groups, states, sequences }, { gamma, stepWeight, divideByStd, epsilon }) => {
    const scale = divideByStd ? 'sample' : 'none';
    const byPrompt = sequences.groupTokens(groups);
    const totals = alongside(sequences.spread(moments(rewards, sequences.rows).sum), rewards);
    const episodes = normalize(totals, { groups: byPrompt, scale, epsilon });
    const steps = normalize(scan(rewards, gamma, sequences), {
      groups: byPrompt.splitBy(states.ids),
      scale,
      epsilon,
    });
    return finish(episodes.map((episode, step) => episode + stepWeight * steps[step]));
  },
);

/** Scales each step's share of GRPO by its confidence, and adds a bonus for a confident next step. */
export const empg = overTokens(
  { ...input.grouped, entropy: input.tokenValues },
  { sharpness: option.nonNegative(1), bonus: option.nonNegative(0.05), epsilon },
  ({ rewards, groups, entropy, sequences }, { sharpness, bonus, epsilon }) => {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const batch = Groups.whole(entropy.length);
    const scored = alongside(entropy, advantages);
    const { min, max } = moments(scored, batch);
    const confidence = scored.map((nats) =>
      Math.exp((sharpness * (min[0] - nats)) / (max[0] - min[0] + 1e-8)),
    );
    const [mean] = moments(confidence, batch).mean;
    const next = sequences.next(confidence);
    const modulated = modulate(advantages, {
      multiplier: (step) => confidence[step] / mean,
      bonus: (step) => bonus * next[step],
    });
    return finish(centre(modulated));
  },
);

/**
 * For anytime reasoning: a sequence has one step for each thinking budget, rewarded for the answer given
 * there. The baseline moves from the group's return to the sequence's own earlier rewards.
 */
export const brpo = overTokens(
  { rewards: input.tokenRewards, groups: input.groups },
  { priors: option.list([0.25, 0.25, 0.25, 0.25], 0), recency: option.positive(2) },
  ({ rewards, groups, sequences }, { priors, recency }) => {
    const budgets = new Int32Array(rewards.length);
    const pastMeans = new Float64Array(rewards.length);
    for (let row = 0; row < sequences.count; row++) {
      const steps = sequences.unmasked(row);
      if (steps.length > 0 && steps.length !== priors.length) {
        throw invalid(
          'offsets',
          `${priors.length} steps in sequence ${row}, one for each of the priors`,
          steps.length,
        );
      }
      let [mean, weight] = [0, 0];
      steps.forEach((step, budget) => {
        budgets[step] = budget;
        pastMeans[step] = mean;
        weight = weight / recency + 1;
        mean += (rewards[step] - mean) / weight;
      });
    }

    const expected = rewards.map((reward, step) => priors[budgets[step]] * reward);
    const returns = scan(expected, 1, sequences);
    const priorsLeft = priors.map((_, budget) => priors.slice(budget).reduce((sum, prior) => sum + prior));
    const againstGroup = centre(returns, sequences.groupTokens(groups).splitBy(budgets));
    const blended = returns.map((toGo, step) => {
      const progress = budgets[step] / priors.length;
      const againstPast = toGo - pastMeans[step] * priorsLeft[budgets[step]];
      return progress * againstPast + (1 - progress) * againstGroup[step];
    });
    return finish(blended);
  },
);

/** Segment PO on a chain. A row is a segment, with Monte Carlo values of the states around it. */
export const segmentPoChain = overRows(
  { rewards: input.scores, startValues: input.scores, endValues: input.scores },
  {},
  ({ rewards, startValues, endValues }) =>
    finish(rewards.map((reward, row) => reward + (endValues[row] - startValues[row]))),
);
