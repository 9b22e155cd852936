// Advantages for each token, from rewards for each token. Masked tokens are stepped over, and get 0.

import { whiten } from '../blocks/normalize.js';
import { scan } from '../blocks/scan.js';
import type { Sequences } from '../core/sequences.js';
import { finish, minus, type Vector } from '../core/vector.js';
import { overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const gamma = option.share(1);
const lambda = option.share(1);

/** `bootstrap` is the value of the state after each sequence: 0, the default, for one that has ended. */
const critic = {
  rewards: input.tokenRewards,
  values: input.tokenValues,
  bootstrap: input.optional(input.finite),
};

function temporalDifferences(
  batch: { rewards: Vector; values: Vector; bootstrap: Vector | undefined; sequences: Sequences },
  gamma: number,
): Vector {
  const { rewards, values, bootstrap, sequences } = batch;
  const next = sequences.next(values, bootstrap);
  return rewards.map((reward, t) => reward + gamma * next[t] - values[t]);
}

/** An unscored sequence keeps its values as targets, which gives the critic nothing to learn from it. */
function valueTargets(values: Vector, corrections: Vector): Float32Array {
  return finish(values.map((value, t) => value + (corrections[t] || 0)));
}

/** Generalized advantage estimation. `returns`, the critic's targets, are never whitened. */
export const gae = overTokens(critic, { gamma, lambda, whiten: option.flag(true) }, (batch, options) => {
  const deltas = temporalDifferences(batch, options.gamma);
  const advantages = scan(deltas, options.gamma * options.lambda, batch.sequences);
  return {
    advantages: finish(options.whiten ? whiten(advantages) : advantages),
    returns: valueTargets(batch.values, advantages),
  };
});

/** Advantages and targets for actions that another policy took, by truncated importance weights. */
export const vTrace = overTokens(
  { ...critic, logprobs: input.tokenValues, behaviorLogprobs: input.tokenValues },
  { gamma, lambda, clipValue: option.positive(1), clipPolicy: option.positive(1) },
  (batch, { gamma, lambda, clipValue, clipPolicy }) => {
    const { sequences, logprobs, behaviorLogprobs } = batch;
    const ratios = minus(logprobs, behaviorLogprobs).map(Math.exp);
    const deltas = temporalDifferences(batch, gamma);
    const corrections = scan(
      deltas.map((delta, t) => Math.min(clipValue, ratios[t]) * delta),
      ratios.map((ratio) => gamma * lambda * Math.min(1, ratio)),
      sequences,
    );
    const next = sequences.next(corrections);
    const advantages = deltas.map(
      (delta, t) => Math.min(clipPolicy, ratios[t]) * (delta + gamma * lambda * next[t]),
    );
    return { advantages: finish(advantages), returns: valueTargets(batch.values, corrections) };
  },
);

/** The discounted return-to-go, whitened over the batch. */
export const reinforcePlusPlus = overTokens(
  { rewards: input.tokenRewards },
  { gamma },
  ({ rewards, sequences }, { gamma }) => finish(whiten(scan(rewards, gamma, sequences))),
);

/** The return-to-go, less the reward of a greedy rollout of the same prompt. */
export const remax = overTokens(
  { rewards: input.tokenRewards, greedyRewards: input.scores },
  {},
  ({ rewards, greedyRewards, sequences }) =>
    finish(minus(scan(rewards, 1, sequences), sequences.spread(greedyRewards))),
);
