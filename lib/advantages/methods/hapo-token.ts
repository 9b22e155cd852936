// HAPO, heterogeneous adaptive policy optimization: statistics over tokens, and credit by entropy.

import { modulate } from '../blocks/modulate.js';
import { normalize, zScore } from '../blocks/normalize.js';
import { Groups } from '../core/groups.js';
import { moments, quantile } from '../core/statistics.js';
import { alongside, finish, type Vector } from '../core/vector.js';
import { overRows, overTokens } from '../signature/define.js';
import * as input from '../signature/inputs.js';
import * as option from '../signature/options.js';

const averaging = { maxMagnitude: option.positive(5), epsilon: option.epsilon };

/** Keeps the logarithm of a certain token's entropy finite. */
const MIN_ENTROPY = 1e-8;

function tokenAveraged(
  rewards: Vector,
  groups: Groups,
  lengths: Vector,
  { maxMagnitude, epsilon }: { maxMagnitude: number; epsilon: number },
): Vector {
  const byTokens = normalize(rewards, { groups, weights: lengths, scale: 'population', epsilon });
  const bySequences = zScore(rewards, groups, epsilon);
  const largest = groups.spread(moments(byTokens.map(Math.abs), groups).max);
  return byTokens.map((advantage, row) => (largest[row] < maxMagnitude ? advantage : bySequences[row]));
}

/** For each sequence: standardised over the group's tokens, or GRPO if that gives an extreme value. */
export const hapoToken = overRows(
  input.groupedWithLengths,
  averaging,
  ({ rewards, groups, lengths }, options) => finish(tokenAveraged(rewards, groups, lengths, options)),
);

/** Log entropy less its quantile, with each side scaled by its extreme into [-1, 1]. */
function relativeEntropy(entropy: Vector, level: number): Vector {
  const logs = entropy.map((nats) => Math.log(Math.max(nats, MIN_ENTROPY)));
  const pivot = quantile(logs, level);
  const { min, max } = moments(logs, Groups.whole(logs.length));
  return logs.map((log) =>
    log === pivot ? 0 : (log - pivot) / (log > pivot ? max[0] - pivot : pivot - min[0]),
  );
}

/** For each token: `hapoToken`, raised where an uncertain token has moved and lowered where a certain one has not. */
export const hapoTokenRedistributed = overTokens(
  {
    ...input.grouped,
    entropy: input.tokenValues,
    logprobs: input.tokenValues,
    oldLogprobs: input.tokenValues,
  },
  {
    ...averaging,
    level: option.share(0.8),
    clipLow: option.nonNegative(0.2),
    clipHigh: option.nonNegative(0.28),
  },
  ({ rewards, groups, entropy, logprobs, oldLogprobs, sequences }, options) => {
    const advantages = sequences.spread(tokenAveraged(rewards, groups, sequences.lengths(), options));
    const relative = relativeEntropy(alongside(entropy, advantages), options.level);
    const hasMoved = (t: number) => {
      const ratio = Math.exp(logprobs[t] - oldLogprobs[t]);
      return ratio <= 1 - options.clipLow / 2 || ratio >= 1 + options.clipHigh / 2;
    };
    const gate = (t: number) => (relative[t] > 0 ? hasMoved(t) : !hasMoved(t));
    return finish(modulate(advantages, { gate, multiplier: (t) => 1 + relative[t] }));
  },
);
