import type { Compiled } from './compile.js';
import { hasKl, hasRatio } from './terms.js';

/** Means over the tokens or pairs of this call. One that does not apply to the objective is absent. */
export interface LossMetrics {
  /** The share of tokens on which the trust region acted, and that share below and above it. */
  clipFraction?: number;
  clipLowFraction?: number;
  clipHighFraction?: number;
  ratio?: number;
  /** r - 1 - ln r: an estimate of the KL from the old policy. */
  approxKl?: number;
  /** (sum w)^2 / sum w^2 with w = ratio * |weight|, in tokens. */
  effectiveSampleSize?: number;
  /** To the reference or the teacher, by the objective's estimator. */
  kl?: number;
  entropy?: number;
  /** Of pairs: the implicit rewards, and how often the chosen one is higher. */
  chosenReward?: number;
  rejectedReward?: number;
  accuracy?: number;
  [name: string]: number | undefined;
}

export interface Loss {
  loss: number;
  /** Of the loss, for each token. 0 where masked. */
  gradLogprobs: Float32Array;
  gradEntropy: Float32Array;
  metrics: LossMetrics;
}

export interface NativeLoss extends Omit<Loss, 'metrics'> {
  tokenTerms: Record<
    | 'tokens'
    | 'clippedLow'
    | 'clippedHigh'
    | 'ratio'
    | 'approximateKl'
    | 'importance'
    | 'importanceSquared'
    | 'firstRegularizer',
    number
  >[];
  sequenceTerms: Record<'pairs' | 'chosenReward' | 'rejectedReward' | 'rankedRight', number>[];
  metrics: Float64Array;
  statistics: Float64Array[];
}

const share = (part: number, whole: number): number => (whole > 0 ? part / whole : 0);

/** The built-in metrics describe the first term of each kind. */
export function lossOf(result: NativeLoss, { tokenTerms, sequenceTerms, metricNames }: Compiled): Loss {
  const metrics: LossMetrics = {};
  const [term] = tokenTerms;
  const [sums] = result.tokenTerms;
  if (term && hasRatio(term)) {
    metrics.clipFraction = share(sums.clippedLow + sums.clippedHigh, sums.tokens);
    metrics.clipLowFraction = share(sums.clippedLow, sums.tokens);
    metrics.clipHighFraction = share(sums.clippedHigh, sums.tokens);
    metrics.ratio = share(sums.ratio, sums.tokens);
    metrics.approxKl = share(sums.approximateKl, sums.tokens);
    metrics.effectiveSampleSize = share(sums.importance ** 2, sums.importanceSquared);
  }
  if (term && hasKl(term)) metrics.kl = share(sums.firstRegularizer, sums.tokens);
  if (sequenceTerms[0]?.over === 'pairs') {
    const { pairs, chosenReward, rejectedReward, rankedRight } = result.sequenceTerms[0];
    metrics.chosenReward = share(chosenReward, pairs);
    metrics.rejectedReward = share(rejectedReward, pairs);
    metrics.accuracy = share(rankedRight, pairs);
  }
  for (const [index, name] of metricNames.entries()) metrics[name] = result.metrics[index];
  return { loss: result.loss, gradLogprobs: result.gradLogprobs, gradEntropy: result.gradEntropy, metrics };
}
