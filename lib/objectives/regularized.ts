// Methods whose point is a penalty.

import { type Estimator, product, type Signal } from '../kernels/loss/objective.js';
import { policyPreset } from './policy-preset.js';
import { requireAtLeast } from './preset.js';
import {
  accuracy,
  clip,
  clipped,
  isClipped,
  isCorrect,
  isNegative,
  isPositive,
  isWithin,
  length,
  ratio,
  trustRegion,
} from './quantities.js';

type Divergence = Extract<Estimator, 'fkl' | 'rkl' | 'ufkl' | 'urkl'>;

const RPG = { ...clip(0.2, 0.28, 3), estimator: 'urkl' as Divergence, coefficient: 1e-4 };

export const rpg = policyPreset('rpg', RPG, (o) => ({
  ...clipped(o),
  regularizers: [
    {
      estimator: o.estimator,
      anchor: 'oldLogprobs',
      coefficient: o.coefficient,
      ...(o.estimator !== 'fkl' && { maxValue: 10 }),
    },
  ],
}));

export const rpgReinforce = policyPreset('rpgReinforce', { ...RPG, ppoStyle: false }, (o) => {
  const trust = trustRegion(o);
  const bounded: Signal = ['clamp', ratio, trust.low, trust.high];
  const slopes: Record<Divergence, Signal> = {
    fkl: -1,
    ufkl: ['sub', bounded, 1],
    rkl: ['mul', bounded, ['add', ['log', bounded], 1]],
    urkl: ['mul', bounded, ['log', bounded]],
  };
  const penalty = product(o.coefficient, slopes[o.estimator]);
  const isPastDual = o.dualClip === null ? 0 : product(isNegative, ['gt', ratio, o.dualClip]);
  return {
    shape: 'log',
    advantage: ['sub', ['mul', 'advantages', o.ppoStyle ? ratio : bounded], penalty],
    weight: o.ppoStyle ? ['not', ['max', isClipped(trust), isPastDual]] : 1,
  };
});

/** The caller lowers `stepSize` from 1 towards 0 over training. `exact` needs `oldLogits`. */
export const mdpo = policyPreset('mdpo', { stepSize: 1, exact: false }, (o) => {
  const coefficient = 1 / o.stepSize;
  if (o.exact)
    return { terms: [{ shape: 'ratio', divergence: coefficient }], teacher: { logits: 'oldLogits' } };
  return { shape: 'ratio', regularizers: [{ estimator: 'urkl', anchor: 'oldLogprobs', coefficient }] };
});

export const apoAsymmetric = policyPreset(
  'apoAsymmetric',
  { ...clip(), lengthBase: 1.00001, kl: { coefficient: 0.001 }, aggregate: 'sequence-mean' },
  (o) => {
    const isMixed = product(['gt', accuracy, 0], ['lt', accuracy, 1]);
    const correctLength: Signal = ['div', ['groupSum', product(isCorrect, length)], ['groupSum', isCorrect]];
    const excess: Signal = ['max', ['sub', length, correctLength], 0];
    return {
      ...clipped(o),
      klScale: ['where', product(isPositive, isMixed), ['sub', 1, ['exp', ['mul', -Math.E, accuracy]]], 1],
      weight: [
        'where',
        product(isMixed, ['not', isCorrect]),
        ['sub', 2, ['pow', 1 / o.lengthBase, excess]],
        1,
      ],
    };
  },
);

export const papo = policyPreset(
  'papo',
  { ...clip(), perception: 0.01, doubleEntropy: 0, aggregate: 'sequence-mean' },
  (o) => ({
    ...clipped(o),
    regularizers: [
      { estimator: 'k3', anchor: 'maskedImageLogprobs', coefficient: -o.perception },
      { estimator: 'fkl', anchor: ['sub', 0, 'maskedImageLogprobs'], coefficient: o.doubleEntropy },
    ],
  }),
);

/** The penalty is a step function of the entropy: it moves the loss, and not the gradient. */
export const epo = policyPreset(
  'epo',
  { ...clip(), entropyCoefficient: 0.001, kappa: 1, penalty: 0.1, bandLow: 0.8, bandHigh: 1.2 },
  (o) => {
    requireAtLeast('bandHigh', o.bandHigh, o.bandLow);
    const band = [o.bandLow, o.bandHigh].map((edge) => product(edge, 'historicalEntropy'));
    const isOutside: Signal = ['not', isWithin('entropy', band[0], band[1])];
    return { ...clipped(o), offset: product(o.entropyCoefficient * o.kappa * o.penalty, isOutside) };
  },
);

export const targetedEntropy = policyPreset(
  'targetedEntropy',
  { ...clip(), coefficient: 0.001, target: 0.55 },
  (o) => {
    // |mean H - target| is the mean of sign * (H - target).
    const mean: Signal = ['mean', 'entropy'];
    const sign: Signal = ['sub', ['gt', mean, o.target], ['lt', mean, o.target]];
    return [clipped(o), { entropy: -1, offset: -o.target, scale: product(o.coefficient, sign) }];
  },
);

/** `exploratory` marks the rollouts that were sampled at the adjusted temperature. */
export const aepoArbitrary = policyPreset('aepoArbitrary', { ...clip(), alpha: 1 }, (o) => [
  { ...clipped(o), tokens: ['not', 'exploratory'] },
  { shape: 'log', tokens: 'exploratory', scale: o.alpha },
]);
