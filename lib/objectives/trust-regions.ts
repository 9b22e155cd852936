// Methods that move, soften or drop PPO's clip.
import { invalid } from '../core/errors.js';
import type { Action, Signal, TokenTerm } from '../kernels/loss/objective.js';
import { policyPreset } from './policy-preset.js';
import { requireAtLeast } from './preset.js';
import {
  accuracy,
  type Clip,
  centred,
  clip,
  clipped,
  isCorrect,
  isNegative,
  isPositive,
  likelihood,
  oldProbability,
  ratio,
  trustRegion,
} from './quantities.js';

const preserving = (o: Clip & { nll: number }, holdSlopes: [number, number]): TokenTerm[] => [
  { shape: 'ratio', trust: { ...trustRegion(o, 'gppo'), holdSlopes } },
  ...(o.nll > 0 ? [likelihood(isPositive, o.nll)] : []),
];
const GPPO = { ...clip(0.2, 0.28, 10), nll: 0 };
export const gppo = policyPreset('gppo', GPPO, (o) => preserving(o, [1, 1]));
export const ceGppo = policyPreset('ceGppo', { ...GPPO, slopeLow: 0.5, slopeHigh: 1 }, (o) =>
  preserving(o, [o.slopeLow, o.slopeHigh]),
);

export const aepoAgentic = policyPreset('aepoAgentic', { ...clip(0.2, 0.2, 3), alpha: 0.2 }, (o) => {
  const score: Signal = ['div', centred('entropy'), ['max', ['std', 'entropy'], 1e-8]];
  return {
    shape: 'ratio',
    trust: trustRegion(o, 'aepo'),
    advantage: ['mul', 'advantages', ['add', 1, ['mul', o.alpha, score]]],
  };
});

/** Rare tokens get wider bounds. */
export const dcpo = policyPreset(
  'dcpo',
  { ...clip(0.16, 0.2, 10), maxRatio: 10, aggregate: 'sequence-mean' },
  (o) => {
    const bound = (width: Signal): Signal => {
      const reach: Signal = ['div', ['mul', 4, width], ['max', oldProbability, 1e-300]];
      return ['add', 0.5, ['mul', 0.5, ['sqrt', ['max', ['add', 1, reach], 0]]]];
    };
    const high: Signal = ['min', bound(o.clipHigh), o.maxRatio];
    return { shape: 'ratio', trust: { ...trustRegion(o), low: bound(['sub', 0, o.clipLow]), high } };
  },
);

/** Raises the bounds until positive advantages carry `target` times the weight of negative ones. */
export const bapo = policyPreset(
  'bapo',
  {
    target: 1,
    lowStart: 0.6,
    lowEnd: 0.8,
    highStart: 1.2,
    highEnd: 2,
    stepSize: 0.05,
    dualClip: 3 as number | null,
  },
  (o) => {
    requireAtLeast('lowEnd', o.lowEnd, o.lowStart);
    requireAtLeast('highEnd', o.highEnd, o.highStart);
    const isBalanced = (low: number, high: number): Signal => [
      'ge',
      ['sum', ['mul', 'advantages', ['min', ratio, high]], isPositive],
      ['mul', -o.target, ['sum', ['mul', 'advantages', ['max', ratio, low]], isNegative]],
    ];
    const steps = Math.max(0, Math.ceil((o.highEnd - o.highStart) / o.stepSize - 1e-9));
    let high: Signal = o.highEnd;
    if (steps > 200) throw invalid('(highEnd - highStart) / stepSize', 'at most 200', steps);
    for (let step = steps - 1; step >= 0; step--) {
      const candidate = o.highStart + step * o.stepSize;
      high = ['where', isBalanced(o.lowEnd, candidate), candidate, high];
    }
    // A higher low bound only adds weight to the negative side, so it stays put or goes all the way.
    const atStart = isBalanced(o.lowStart, o.highStart);
    const bounds = {
      low: ['where', atStart, o.lowStart, o.lowEnd],
      high: ['where', atStart, o.highStart, high],
    } as const;
    return {
      terms: [{ shape: 'ratio', trust: { ...trustRegion(clip(0, 0, o.dualClip)), ...bounds } }],
      metrics: { lowBound: bounds.low, highBound: bounds.high },
    };
  },
);

export const hapoToken = policyPreset('hapoToken', { ...clip(0.2, 0.28, 10), quantile: 0.8 }, (o) => {
  const logEntropy: Signal = ['log', ['max', 'entropy', 1e-8]];
  const gap: Signal = ['sub', logEntropy, ['quantile', logEntropy, o.quantile]];
  const isHigh: Signal = ['gt', gap, 0];
  const extreme: Signal = ['where', isHigh, ['quantile', gap, 1], ['abs', ['quantile', gap, 0]]];
  const h: Signal = ['div', gap, ['max', extreme, 1e-12]]; // in [-1, 1]
  const clipLow: Signal = ['mul', o.clipLow, ['sub', 1, ['min', h, 0]]];
  const clipHigh: Signal = ['mul', o.clipHigh, ['add', 1, ['max', h, 0]]];
  const isNeutral: Signal = [
    'mul',
    ['gt', ratio, ['sub', 1, ['div', clipLow, 2]]],
    ['lt', ratio, ['add', 1, ['div', clipHigh, 2]]],
  ];
  return {
    shape: 'ratio',
    trust: { ...trustRegion(o), low: ['sub', 1, clipLow], high: ['add', 1, clipHigh] },
    weight: ['where', ['where', isHigh, ['not', isNeutral], isNeutral], ['add', 1, h], 1],
  };
});

export const ngrpo = policyPreset('ngrpo', clip(0.16, 0.24), clipped);
export const litePpo = policyPreset('litePpo', clip(), clipped);

export const topr = policyPreset('topr', { level: 'sequence-sum' }, () => ({
  shape: 'weighted-log',
  trust: { rule: 'topr', low: 1, high: 1 },
}));

export const aLol = policyPreset(
  'aLol',
  { ...clip(0.9), level: 'sequence-sum', aggregate: 'sequence-sum' },
  (o) => ({
    shape: 'weighted-log',
    ratio: { denominator: 'refLogprobs' },
    trust: trustRegion(o, 'truncate'),
    weight: isPositive,
  }),
);

export const cpgd = policyPreset(
  'cpgd',
  { ...clip(), coefficient: 0.01, maxSlope: 2, aggregate: 'group-mean' },
  (o) => ({
    shape: 'log-ratio',
    trust: trustRegion(o),
    regularizers: [
      { estimator: 'ufkl', anchor: 'oldLogprobs', coefficient: o.coefficient, maxSlope: o.maxSlope },
    ],
  }),
);

/** REINFORCE under a mask where PPO would clip, with or without the importance weight. */
const masked = (
  o: Clip & { importance: boolean },
  outer: Action,
): TokenTerm & Required<Pick<TokenTerm, 'trust'>> => ({
  shape: o.importance ? 'weighted-log' : 'log',
  trust: trustRegion(o, [outer, 'mask', 'mask', outer]),
});
const REC = { ...clip(), importance: false };
export const recOneSide = policyPreset('recOneSide', REC, (o) => masked(o, 'pass'));
export const recTwoSide = policyPreset('recTwoSide', REC, (o) => masked(o, 'mask'));
export const recRing = policyPreset('recRing', { ...REC, ringLow: 0.4, ringHigh: 3 }, (o) => {
  const { shape, trust } = masked(o, 'mask');
  const low: Signal = ['where', ['mul', isPositive, ['le', ratio, o.ringLow]], 0, trust.low];
  const high: Signal = [
    'where',
    ['mul', isNegative, ['ge', ratio, o.ringHigh]],
    Number.MAX_VALUE,
    trust.high,
  ];
  return { shape, trust: { ...trust, low, high } };
});

export const opmd = policyPreset('opmd', { coefficient: 0.1 }, (o) => ({
  shape: 'log',
  regularizers: [{ estimator: 'k2', anchor: 'oldLogprobs', coefficient: 2 * o.coefficient }],
}));

export const asymRe = policyPreset('asymRe', { coefficient: 0.1 }, (o) => ({
  shape: 'log',
  regularizers: [{ estimator: 'fkl', anchor: 0, coefficient: o.coefficient }],
}));

export const redWeight = policyPreset('redWeight', { tau: 1 }, (o) => ({
  shape: 'log',
  weight: ['exp', ['min', ['div', 'advantages', o.tau], 20]],
}));

/** Its rescaling is in `advantages.gpg`. */
export const gpg = policyPreset('gpg', {}, () => ({ shape: 'log' }));

export const nft = policyPreset(
  'nft',
  { floor: 1, grpoWeight: false, scale: 1e-3, aggregate: 'sum' },
  (o) => {
    const rate: Signal = ['clamp', accuracy, 0.02, 0.98];
    const difficulty: Signal = ['sub', 1, rate];
    return {
      shape: { positive: 'log-ratio', negative: ['nft', rate, o.floor] },
      ratio: { clamp: [-Number.MAX_VALUE, 10] },
      advantage: ['where', isCorrect, 1, -1],
      weight: o.grpoWeight ? ['sqrt', ['div', difficulty, rate]] : difficulty,
      scale: o.scale,
    };
  },
);

/** `logprobs` and `oldLogprobs` are single-sample ELBO terms. */
export const bgpo = policyPreset('bgpo', {}, () => ({
  shape: { positive: ['log-ratio', 1], negative: 'ratio' },
}));
