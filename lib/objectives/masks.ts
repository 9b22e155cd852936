// Methods that pick or weigh tokens.

import { product, type Signal } from '../kernels/loss/objective.js';
import { policyPreset } from './policy-preset.js';
import { requireAtLeast } from './preset.js';
import { centred, clip, clipped, isClipped, oldProbability } from './quantities.js';

const covariance: Signal = ['mul', centred('advantages'), centred('logprobs')];

/** The `fraction` of all tokens, at least one, that score highest among the candidates. Ties are all taken. */
function isAmongTop(score: Signal, fraction: number, isCandidate: Signal = 1): Signal {
  const count: Signal = ['floor', ['mul', fraction, ['sum', ['perToken', 1]]]];
  return product(isCandidate, ['ge', score, ['largest', score, count, isCandidate]]);
}

export const clipCov = policyPreset(
  'clipCov',
  { ...clip(), fraction: 2e-4, covLow: 1, covHigh: 5, seed: 0 },
  (o) => {
    requireAtLeast('covHigh', o.covHigh, o.covLow);
    const term = clipped(o);
    const isCandidate = product(
      ['gt', covariance, o.covLow],
      ['lt', covariance, o.covHigh],
      ['not', isClipped(term.trust)],
    );
    // Drawn from the token's own values, so that the choice is the same in whichever micro-batch it lands.
    const lot: Signal = ['random', covariance, o.seed];
    return { ...term, weight: ['not', isAmongTop(lot, o.fraction, isCandidate)] };
  },
);

export const klCov = policyPreset('klCov', { fraction: 2e-4, coefficient: 0.1 }, (o) => ({
  shape: 'ratio',
  regularizers: [
    {
      estimator: 'abs',
      anchor: 'oldLogprobs',
      coefficient: product(o.coefficient, isAmongTop(covariance, o.fraction)),
    },
  ],
}));

export const icePop = policyPreset(
  'icePop',
  { ...clip(), mismatch: { mode: 'mask', low: 0.5, high: 5 } },
  clipped,
);

export const segmentPo = policyPreset('segmentPo', { ...clip(), threshold: 0.9 }, (o) => ({
  ...clipped(o),
  tokens: ['lt', oldProbability, o.threshold],
}));

/** Takes the `advantages` and `weights` of `advantages.gtpoTrajectory`. */
export const gtpoTrajectory = policyPreset('gtpoTrajectory', { aggregate: 'sequence-mean' }, () => ({
  shape: 'ratio',
  ratio: { denominator: null },
  // The batch's weights apply to every surrogate. Naming them makes it an error to leave them out.
  weight: ['where', 'weights', 1, 1],
}));
