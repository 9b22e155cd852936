// A sequence's advantage, shared unequally among its tokens. Rewards are for each sequence.

import { centre, modulate, normalize, zScore } from '../blocks/normalize.js';
import { topShare } from '../blocks/select.js';
import { overRows, overTokens } from '../define.js';
import * as input from '../inputs.js';
import type { Groups } from '../math/groups.js';
import { moments, overall, quantile } from '../math/statistics.js';
import { alongside, only, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon } from '../options.js';

/** On `planning` tokens, more credit for success and less blame for failure. */
export const hicra = overTokens('group', {
  gives: 'tokenAdvantages',
  inputs: { ...input.grouped, planning: input.tokenFlagColumn('planning') },
  options: { alpha: option.nonNegative(0.2) },
  formula({ rewards, groups, planning, sequences }, { alpha }) {
    const advantages = sequences.spread(centre(rewards, groups));
    return modulate(advantages, { gate: (t) => planning[t] > 0, bonus: () => Infinity, limit: alpha });
  },
});

/** Amplifies positive advantages on the tokens of each sequence with the highest attention `scores`. */
export const attentionCredit = overTokens('group', {
  gives: 'tokenAdvantages',
  inputs: { ...input.grouped, scores: input.tokenColumn('attention') },
  options: { share: option.share(0.4), factor: option.nonNegative(1.5), epsilon },
  formula({ rewards, groups, scores, sequences }, { share, factor, epsilon }) {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const chosen = topShare(scores, sequences.rows, share);
    const gate = (t: number) => chosen[t] > 0 && advantages[t] >= 0;
    return modulate(advantages, { gate, multiplier: () => factor });
  },
});

/** Weighs each token by the standard score of its entropy in the batch. This can flip a sign. */
export const aepoAgentic = overTokens('batch', {
  gives: 'tokenAdvantages',
  inputs: { ...input.grouped, entropy: input.entropy },
  options: { alpha: option.nonNegative(0.2), epsilon },
  formula({ rewards, groups, entropy, sequences }, { alpha, epsilon }) {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const surprise = zScore(alongside(entropy, advantages), undefined, 0);
    return modulate(advantages, { multiplier: (t) => 1 + alpha * surprise[t] });
  },
});

/** Of the `external` tokens, which came from a demonstration, stresses those that the policy finds unlikely. */
export const rlPlus = overTokens('group', {
  gives: 'tokenAdvantages',
  inputs: { ...input.grouped, logprobs: input.logprobs, external: input.tokenFlagColumn('external') },
  options: { exponent: option.nonNegative(0.5), epsilon },
  formula({ rewards, groups, logprobs, external, sequences }, { exponent, epsilon }) {
    return modulate(sequences.spread(zScore(rewards, groups, epsilon)), {
      gate: (t) => external[t] > 0,
      multiplier: (t) => Math.max(-Math.expm1(logprobs[t]), 0) ** exponent,
    });
  },
});

const averaging = { maxMagnitude: option.positive(5), epsilon };
type Averaging = Record<keyof typeof averaging, number>;

/** Keeps the logarithm of a certain token's entropy finite. */
const MIN_ENTROPY = 1e-8;

function tokenAveraged(rewards: Vector, groups: Groups, lengths: Vector, options: Averaging): Vector {
  const { maxMagnitude, epsilon } = options;
  const byTokens = normalize(rewards, { groups, weights: lengths, scale: 'population', epsilon });
  const bySequences = zScore(rewards, groups, epsilon);
  const largest = groups.spread(moments(byTokens.map(Math.abs), groups).max);
  return byTokens.map((advantage, row) => (largest[row] < maxMagnitude ? advantage : bySequences[row]));
}

/** For each sequence: standardised over the group's tokens, or GRPO if that gives an extreme value. */
export const hapoToken = overRows('group', {
  inputs: input.groupedWithLengths,
  options: averaging,
  formula: ({ rewards, groups, lengths }, options) => tokenAveraged(rewards, groups, lengths, options),
});

/** Log entropy less its quantile, with each side scaled by its extreme into [-1, 1]. */
function relativeEntropy(entropy: Vector, level: number): Vector {
  const logs = entropy.map((nats) => Math.log(Math.max(nats, MIN_ENTROPY)));
  const pivot = quantile(logs, level);
  const { min, max } = overall(logs);
  return logs.map((log) => (log === pivot ? 0 : (log - pivot) / (log > pivot ? max - pivot : pivot - min)));
}

/** For each token: `hapoToken`, raised where an uncertain token has moved and lowered where a certain one has not. */
export const hapoTokenRedistributed = overTokens('batch', {
  gives: 'tokenAdvantages',
  inputs: {
    ...input.grouped,
    entropy: input.entropy,
    logprobs: input.logprobs,
    oldLogprobs: input.behaviorLogprobs,
  },
  options: {
    ...averaging,
    level: option.share(0.8),
    clipLow: option.nonNegative(0.2),
    clipHigh: option.nonNegative(0.28),
  },
  formula({ rewards, groups, entropy, logprobs, oldLogprobs, sequences }, options) {
    const advantages = sequences.spread(tokenAveraged(rewards, groups, sequences.lengths(), options));
    const relative = relativeEntropy(alongside(entropy, advantages), options.level);
    const hasMoved = (t: number) => {
      const ratio = Math.exp(logprobs[t] - oldLogprobs[t]);
      return ratio <= 1 - options.clipLow / 2 || ratio >= 1 + options.clipHigh / 2;
    };
    const gate = (t: number) => (relative[t] > 0 ? hasMoved(t) : !hasMoved(t));
    return modulate(advantages, { gate, multiplier: (t) => 1 + relative[t] });
  },
});

/** For each token, `advantages` and the loss's `weights`: its conflict weight over its row's conflict count. */
export const gtpoTrajectory = overTokens('group', {
  inputs: { ...input.grouped, tokens: input.tokenIds, entropy: input.entropy },
  options: {
    conflictWeight: option.nonNegative(2),
    entropyPenalty: option.nonNegative(0.1),
    maxEntropy: option.nonNegative(0.7),
  },
  formula({ rewards, groups, tokens, entropy, sequences }, { conflictWeight, entropyPenalty, maxEntropy }) {
    const centred = centre(rewards, groups);
    const weights = sequences.spread(new Float64Array(sequences.count).fill(1));
    const decided = only(centred, (row) => centred[row] !== 0);
    groups.forEach(decided, (rows) => {
      const paths = Array.from(rows, (row) => sequences.unmasked(row));
      const wins = Array.from(rows, (row) => centred[row] > 0);
      const heads = conflictRuns(paths, wins, tokens);
      const reversed = paths.map((path) => path.toReversed());
      const tails = conflictRuns(reversed, wins, tokens);
      paths.forEach((path, i) => {
        const conflicts = Math.min(heads[i] + tails[i], path.length);
        path.forEach((token, position) => {
          const runs = Number(position < heads[i]) + Number(position >= path.length - tails[i]);
          weights[token] = (wins[i] ? conflictWeight : 0) ** runs / Math.max(1, conflicts);
        });
      });
    });

    const meanEntropy = sequences.means(entropy);
    const confident = only(centred, (row) => meanEntropy[row] <= maxEntropy);
    const advantages = modulate(confident, { bonus: (row) => -entropyPenalty * meanEntropy[row] });
    return { advantages: sequences.spread(advantages), weights };
  },
  adapter: {
    // Its loss is linear in both, so a row needs only their product.
    run(batch, call) {
      const { advantages, weights } = call();
      return batch.split(advantages.map((advantage, t) => advantage * weights[t] + 0));
    },
  },
});

/** For each path of token indices, how many of its first tokens stand at the same position in a winner and a loser. */
function conflictRuns(paths: number[][], wins: boolean[], tokens: Int32Array): number[] {
  const runs = paths.map(() => 0);
  // Only the paths that reach a position are visited there, or many short ones would cost as much as the longest.
  let reaching = paths.map((_, i) => i);
  for (let position = 0; reaching.some((i) => runs[i] === position); position++) {
    reaching = reaching.filter((i) => position < paths[i].length);
    const [won, lost] = [new Set<number>(), new Set<number>()];
    for (const i of reaching) (wins[i] ? won : lost).add(tokens[paths[i][position]]);
    for (const i of reaching) {
      const id = tokens[paths[i][position]];
      if (runs[i] === position && won.has(id) && lost.has(id)) runs[i]++;
    }
  }
  return runs;
}
