// A sequence's advantage, shared unequally among its tokens. Rewards are for each sequence.

import { modulate } from '../blocks/modulate.js';
import { centre, zScore } from '../blocks/normalize.js';
import { topShare } from '../blocks/select.js';
import { alongside, finish } from '../core/vector.js';
import { overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const { epsilon } = option;
const tokenFlags = input.perToken(input.flags);

/** On `planning` tokens, more credit for success and less blame for failure. */
export const hicra = overTokens(
  { ...input.grouped, planning: tokenFlags },
  { alpha: option.nonNegative(0.2) },
  ({ rewards, groups, planning, sequences }, { alpha }) => {
    const advantages = sequences.spread(centre(rewards, groups));
    return finish(
      modulate(advantages, { gate: (t) => planning[t] > 0, bonus: () => Infinity, limit: alpha }),
    );
  },
);

/** Amplifies positive advantages on the tokens of each sequence with the highest attention `scores`. */
export const attentionCredit = overTokens(
  { ...input.grouped, scores: input.tokenValues },
  { share: option.share(0.4), factor: option.nonNegative(1.5), epsilon },
  ({ rewards, groups, scores, sequences }, { share, factor, epsilon }) => {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const chosen = topShare(scores, sequences.rows, share);
    const gate = (t: number) => chosen[t] > 0 && advantages[t] >= 0;
    return finish(modulate(advantages, { gate, multiplier: () => factor }));
  },
);

/** Weighs each token by the standard score of its entropy in the batch. This can flip a sign. */
export const aepoAgentic = overTokens(
  { ...input.grouped, entropy: input.tokenValues },
  { alpha: option.nonNegative(0.2), epsilon },
  ({ rewards, groups, entropy, sequences }, { alpha, epsilon }) => {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const surprise = zScore(alongside(entropy, advantages), undefined, 0);
    return finish(modulate(advantages, { multiplier: (t) => 1 + alpha * surprise[t] }));
  },
);

/** Of the `external` tokens, which came from a demonstration, stresses those that the policy finds unlikely. */
export const rlPlus = overTokens(
  { ...input.grouped, logprobs: input.tokenValues, external: tokenFlags },
  { exponent: option.nonNegative(0.5), epsilon },
  ({ rewards, groups, logprobs, external, sequences }, { exponent, epsilon }) => {
    const focused = modulate(sequences.spread(zScore(rewards, groups, epsilon)), {
      gate: (t) => external[t] > 0,
      multiplier: (t) => Math.max(-Math.expm1(logprobs[t]), 0) ** exponent,
    });
    return finish(focused);
  },
);
