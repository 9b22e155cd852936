// Advantages for each token, from rewards for each token. Masked tokens are stepped over, and get 0.

import { scan, whiten } from '../blocks/normalize.js';
import { batchIf, overTokens } from '../define.js';
import * as input from '../inputs.js';
import type { Sequences } from '../math/sequences.js';
import { minus, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import * as read from '../readers.js';
import { klInReward } from './rewards.js';

const gamma = option.share(1);
const lambda = option.share(1);

/** From samples, the option `klCoefficient` takes the log-ratio to the reference policy off every token. */
const penalisedRewards = input.supplied(
  read.tokenRewards,
  ({ klCoefficient }) =>
    klCoefficient ? ['rewards', 'tokens', 'logprobs', 'ref_logprobs'] : ['rewards', 'tokens'],
  (batch, { klCoefficient }) => {
    const rewards = batch.finalRewards();
    if (!klCoefficient) return rewards;
    const [logprobs, refLogprobs] = [batch.reported('logprobs'), batch.perToken('ref_logprobs')];
    const packed = { offsets: batch.offsets, mask: batch.mask(), rewards, logprobs, refLogprobs };
    return klInReward(packed, { coefficient: Number(klCoefficient) });
  },
  { options: { klCoefficient: option.nonNegative(0) } },
);

/** `bootstrap` is the value of the state after each sequence: 0, the default, for one that has ended. */
const critic = { rewards: penalisedRewards, values: input.values, bootstrap: read.optional(read.finite) };

type Critic = { rewards: Vector; values: Vector; bootstrap: Vector | undefined; sequences: Sequences };

/**
 * Turns `rewards` into advantages and `values` into the critic's targets, in one pass: new arrays would cost more
 * than the arithmetic. An unscored sequence keeps its values, which gives the critic nothing to learn from it.
 */
function estimateInPlace({ rewards, values, bootstrap, sequences }: Critic, gamma: number, lambda: number) {
  const { offsets, count } = sequences;
  for (let row = 0; row < count; row++) {
    let next = bootstrap ? bootstrap[row] : 0;
    let sum = 0;
    for (let t = offsets[row + 1] - 1, start = offsets[row]; t >= start; t--) {
      const value = values[t];
      const delta = rewards[t] + gamma * next - value;
      if (Number.isNaN(delta)) continue;
      sum = delta + gamma * lambda * sum;
      next = value;
      rewards[t] = sum;
      values[t] = value + sum;
    }
  }
}

/** Generalized advantage estimation. `returns`, the critic's targets, are never whitened. */
export const gae = overTokens(batchIf('whiten'), {
  gives: 'tokenAdvantages',
  inputs: critic,
  options: { gamma, lambda, whiten: option.flag(true) },
  formula(batch, options) {
    estimateInPlace(batch, options.gamma, options.lambda);
    const { rewards: advantages, values: returns } = batch;
    return { advantages: options.whiten ? whiten(advantages) : advantages, returns };
  },
});

/** Advantages and targets for actions that another policy took, by truncated importance weights. */
export const vTrace = overTokens('group', {
  gives: 'tokenAdvantages',
  inputs: { ...critic, logprobs: input.logprobs, behaviorLogprobs: input.behaviorLogprobs },
  options: { gamma, lambda, clipValue: option.positive(1), clipPolicy: option.positive(1) },
  formula(batch, { gamma, lambda, clipValue, clipPolicy }) {
    const { rewards, values, bootstrap, sequences, logprobs, behaviorLogprobs } = batch;
    const ratios = minus(logprobs, behaviorLogprobs).map(Math.exp);
    const nextValues = sequences.next(values, bootstrap);
    const deltas = rewards.map((reward, t) => reward + gamma * nextValues[t] - values[t]);
    const corrections = scan(
      deltas.map((delta, t) => Math.min(clipValue, ratios[t]) * delta),
      ratios.map((ratio) => gamma * lambda * Math.min(1, ratio)),
      sequences,
    );
    const next = sequences.next(corrections);
    const advantages = deltas.map(
      (delta, t) => Math.min(clipPolicy, ratios[t]) * (delta + gamma * lambda * next[t]),
    );
    const returns = values.map((value, t) => value + (corrections[t] || 0));
    return { advantages, returns };
  },
});

/** The discounted return-to-go, whitened over the batch. */
export const reinforcePlusPlus = overTokens('batch', {
  gives: 'tokenAdvantages',
  inputs: { rewards: penalisedRewards },
  options: { gamma },
  formula: ({ rewards, sequences }, { gamma }) => whiten(scan(rewards, gamma, sequences)),
});

/** The return-to-go, less the reward of a greedy rollout of the same prompt. */
export const remax = overTokens('group', {
  gives: 'tokenAdvantages',
  inputs: { rewards: penalisedRewards, greedyRewards: input.column('greedy_reward', read.scores) },
  formula: ({ rewards, greedyRewards, sequences }) =>
    minus(scan(rewards, 1, sequences), sequences.spread(greedyRewards)),
});
