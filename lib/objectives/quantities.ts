// Signals that several presets use.

import { PASSING_REWARD, REWARD_TOLERANCE } from '../core/passing.js';
import type { Signal, TokenTerm, TrustRegion } from '../kernels/loss/objective.js';
import { OFF } from './preset.js';

/** The kernel's own bound on the log of a ratio. */
const MAX_LOG = 20;

export const boundedExp = (exponent: Signal): Signal => ['exp', ['clamp', exponent, -MAX_LOG, MAX_LOG]];

export const probability: Signal = ['exp', 'logprobs'];
export const oldProbability: Signal = ['exp', 'oldLogprobs'];
export const ratio: Signal = boundedExp(['sub', 'logprobs', 'oldLogprobs']);
export const length: Signal = ['sequenceSum', 1];
export const isPositive: Signal = ['gt', 'advantages', 0];
export const isNegative: Signal = ['lt', 'advantages', 0];
/** An answer counts as correct when its reward is at least 1, so that a format bonus does not make it so. */
export const isCorrect: Signal = ['ge', 'rewards', PASSING_REWARD - REWARD_TOLERANCE];
export const accuracy: Signal = ['groupMean', isCorrect];

export const isWithin = (value: Signal, low: Signal, high: Signal): Signal => [
  'mul',
  ['ge', value, low],
  ['le', value, high],
];

/** Where PPO's clip takes the slope away. */
export const isClipped = ({ low, high }: TrustRegion): Signal => [
  'where',
  isPositive,
  ['gt', ratio, high],
  ['mul', isNegative, ['lt', ratio, low]],
];

export const centred = (value: Signal): Signal => ['sub', value, ['mean', value]];

/** The negative log-likelihood of `tokens`. */
export const likelihood = (tokens: Signal, scale: Signal = 1): TokenTerm => ({
  tokens,
  shape: 'log',
  advantage: 1,
  scale,
});

export interface Clip {
  /** The ratio's bounds are 1 - clipLow and 1 + clipHigh. A string names an array in the batch. */
  clipLow: number | string;
  clipHigh: number | string;
  /** A negative advantage loses its slope above this ratio. */
  dualClip: number | null;
}

export const clip = (clipLow = 0.2, clipHigh = clipLow, dualClip = OFF): Clip => ({
  clipLow,
  clipHigh,
  dualClip,
});

export const trustRegion = (options: Clip, rule: TrustRegion['rule'] = 'ppo'): TrustRegion => ({
  rule,
  low: ['sub', 1, options.clipLow],
  high: ['add', 1, options.clipHigh],
  ...(options.dualClip !== null && { dual: options.dualClip }),
});

/** PPO's surrogate. */
export const clipped = (options: Clip): TokenTerm & { trust: TrustRegion } => ({
  shape: 'ratio',
  trust: trustRegion(options),
});
