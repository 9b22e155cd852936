// Objectives on whole sequences: pairs, groups, and single labelled ones.
import { product, type SequenceTerm, type Signal } from '../kernels/loss/objective.js';
import { OFF, preset, REQUIRED } from './preset.js';
import { isCorrect, length, likelihood } from './quantities.js';

/** By default DPO's: -ln sigmoid(beta * (S1 - S2)), against the reference. */
const pairs = (beta: number, changes: Partial<SequenceTerm> = {}): SequenceTerm => ({
  over: 'pairs',
  link: 'logistic',
  anchor: 'refLogprobs',
  slope: beta,
  ...changes,
});
const FLIPPED = { chosen: -1, rejected: 1 };
const BETA = { beta: 0.1 };

export const dpo = preset('dpo', { ...BETA, labelSmoothing: 0 }, ({ beta, labelSmoothing: noise }) => [
  pairs(beta, { weight: 1 - noise }),
  ...(noise > 0 ? [pairs(beta, { ...FLIPPED, weight: noise })] : []),
]);

export const robustDpo = preset(
  'robustDpo',
  { ...BETA, labelSmoothing: 0.1 },
  ({ beta, labelSmoothing: noise }) => [
    pairs(beta, { weight: (1 - noise) / (1 - 2 * noise) }),
    pairs(beta, { ...FLIPPED, weight: -noise / (1 - 2 * noise) }),
  ],
);

export const hinge = preset('hinge', BETA, (o) => pairs(o.beta, { link: 'hinge' }));

export const ipo = preset('ipo', { ...BETA, average: true }, (o) =>
  pairs(1, { link: 'square', average: o.average, margin: -0.5 / o.beta }),
);

export const sppo = preset('sppo', BETA, (o) => [
  pairs(1, { link: 'square', rejected: 0, margin: -0.5 / o.beta }),
  pairs(1, { link: 'square', chosen: 0, margin: -0.5 / o.beta }),
]);

export const bco = preset('bco', BETA, (o) => [pairs(o.beta, { rejected: 0 }), pairs(o.beta, { chosen: 0 })]);

export const nca = preset('nca', BETA, (o) => [
  pairs(o.beta, { rejected: 0 }),
  pairs(o.beta, { chosen: -1, rejected: 0, weight: 0.5 }),
  pairs(o.beta, { chosen: 0, weight: 0.5 }),
]);

export const apoZero = preset('apoZero', BETA, (o) => [
  pairs(o.beta, { link: 'sigmoid', chosen: -1, rejected: 0 }),
  pairs(o.beta, { link: 'sigmoid', chosen: 0, rejected: 1 }),
]);

export const apoDown = preset('apoDown', BETA, (o) => [
  pairs(o.beta, { link: 'sigmoid', rejected: 0 }),
  pairs(o.beta, { link: 'sigmoid', ...FLIPPED }),
]);

/** A reward of at least 1 is desirable. `mismatchedScores` are S of completions scored under other prompts. */
export const kto = preset('kto', { ...BETA, desirableWeight: 1, undesirableWeight: 1 }, (o) => {
  const slope: Signal = ['where', isCorrect, -o.beta, o.beta];
  return {
    over: 'sequences',
    link: 'sigmoid',
    anchor: 'refLogprobs',
    slope,
    offset: product(-1, slope, ['max', 0, ['mean', 'mismatchedScores']]),
    weight: ['where', isCorrect, o.desirableWeight, o.undesirableWeight],
  };
});

export const cpo = preset('cpo', { ...BETA, nll: 1 }, (o) => [
  pairs(o.beta, { anchor: 0 }),
  likelihood('chosen', o.nll),
]);

export const simpo = preset('simpo', { ...BETA, margin: 0.5 }, (o) =>
  pairs(o.beta, { anchor: 0, average: true, margin: -o.margin }),
);

export const orpo = preset('orpo', BETA, (o) => [
  pairs(1, { anchor: 0, average: true, logOdds: true, weight: o.beta }),
  likelihood('chosen'),
]);

const regression = (o: { eta: number }): SequenceTerm =>
  pairs(1, { link: 'square', anchor: 'oldLogprobs', offset: product(-o.eta, 'rewards') });
export const rebel = preset('rebel', { eta: 1 }, regression);
/** The two sequences are alternatives for one turn, with the rewards that their episodes ended on. */
export const refuel = preset('refuel', { eta: 1 }, regression);

// -(R - beta D / 2) D = ((beta D - R)^2 - R^2) / (2 beta), for the gaps R in reward and D in score.
export const copg = preset('copg', BETA, (o) => [
  pairs(o.beta, { link: 'square', offset: product(-1, 'rewards'), weight: 0.5 / o.beta }),
  pairs(0, { link: 'square', offset: 'rewards', weight: -0.5 / o.beta }),
]);

export const inpo = preset('inpo', { eta: 0.005, mix: 1 / 3 }, (o) =>
  pairs(1, {
    link: 'square',
    anchor: ['add', product(o.mix, 'refLogprobs'), product(1 - o.mix, 'oldLogprobs')],
    margin: -0.5 / o.eta,
  }),
);

/** A sequence is a whole trajectory, with its actions unmasked. */
export const tpo = preset('tpo', BETA, (o) => pairs(o.beta));

/** `imagePairs` set a response under the true image against the same response under a masked one. */
export const opaDpo = preset(
  'opaDpo',
  { ...BETA, imageWeight: 0.2, anchorWeight: 1, anchorValue: 0 },
  (o) => [
    pairs(o.beta),
    pairs(o.beta, { pairs: 'imagePairs', weight: o.imageWeight }),
    pairs(o.beta, { rejected: 0, margin: 0 - o.anchorValue, weight: o.anchorWeight }),
  ],
);

export const drpo = preset(
  'drpo',
  { maxLength: REQUIRED, tau: 10, lambda: 0.1, beta: 1000, delta: 1e-4 },
  (o) => {
    const isWrong: Signal = ['not', isCorrect];
    const isMixed = product(['groupMax', isCorrect], ['groupMax', isWrong]);
    const softmaxAmong = (members: Signal, logit: Signal): Signal => {
      const best: Signal = ['groupMax', ['where', members, logit, -Number.MAX_VALUE]];
      const weight: Signal = ['where', members, ['exp', ['sub', logit, best]], 0];
      return ['where', product(members, isMixed), ['div', weight, ['groupSum', weight]], 0];
    };
    const wrongShare = softmaxAmong(isWrong, ['div', ['sequenceMean', 'logprobs'], o.tau]);
    const correctShare = softmaxAmong(isCorrect, ['div', length, -o.maxLength * o.lambda]);
    const scores = { over: 'groups', link: 'linear', anchor: 0, average: true } as const;
    const drift: Signal = ['mean', ['sub', 'oldLogprobs', 'logprobs']];
    const penalty: Signal = ['max', 0, product(o.beta, ['sub', drift, o.delta])];
    return [
      // tau ln sum exp(S / tau) equals S - tau ln(share) for every member, and its gradient is the shares.
      { ...scores, weight: wrongShare, offset: product(-o.tau, ['log', wrongShare]) },
      { ...scores, weight: correctShare, slope: -1 },
      { regularizers: [{ estimator: 'fkl', anchor: 'oldLogprobs', coefficient: penalty }] },
    ];
  },
);

/** Trajectory balance. Without `logZ`, each group's mean stands in for it. Rewards must be above 0. */
export const flowOfReasoning = preset('flowOfReasoning', { logZ: OFF }, (o) => {
  const backward: Signal = ['add', ['log', 'rewards'], ['given', 'backwardLogprobs', 0]];
  const logZ: Signal = o.logZ ?? ['groupMean', ['sub', backward, ['sequenceSum', 'logprobs']]];
  return { over: 'sequences', link: 'square', anchor: 0, offset: ['sub', logZ, backward] };
});
