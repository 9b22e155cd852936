// Rollouts mixed with demonstrations. The batch's `demonstration` marks those, by token or by sequence.
import { product, type Signal } from '../kernels/loss/objective.js';
import { policyPreset } from './policy-preset.js';
import { REQUIRED } from './preset.js';
import { clip, clipped, isCorrect, likelihood, oldProbability, probability } from './quantities.js';

const isRollout: Signal = ['not', 'demonstration'];
const successes: Signal = ['groupSum', product(isCorrect, ['not', ['sequenceMax', 'demonstration']])];

export const chord = policyPreset('chord', { ...clip(), mix: 0.1 }, (o) => [
  { ...clipped(o), tokens: isRollout, scale: 1 - o.mix },
  { ...likelihood('demonstration', o.mix), weight: product(probability, ['sub', 1, probability]) },
]);

export const dft = policyPreset('dft', {}, () => ({ shape: 'log', advantage: 1, weight: probability }));

export const hpt = policyPreset('hpt', { ...clip(), maxSuccesses: 0, nll: 1 }, (o) => [
  { ...clipped(o), tokens: product(isRollout, ['gt', successes, o.maxSuccesses]) },
  likelihood(product('demonstration', ['le', successes, o.maxSuccesses]), o.nll),
]);

export const ahpo = policyPreset('ahpo', { ...clip(), minSuccesses: REQUIRED, nll: 1 }, (o) => [
  { ...clipped(o), tokens: isRollout },
  likelihood(product('demonstration', ['lt', successes, o.minSuccesses]), o.nll),
]);

export const prefixRft = policyPreset('prefixRft', { ...clip(0.2, 0.2, 3), fraction: 0.2 }, (o) => ({
  ...clipped(o),
  weight: ['max', isRollout, ['ge', 'entropy', ['quantile', 'entropy', 1 - o.fraction, 'demonstration']]],
}));

export const rlPlus = policyPreset('rlPlus', { maxLength: REQUIRED, gamma: 0.5, aggregate: 'sum' }, (o) => {
  const mixture: Signal = ['log', ['div', ['add', ['mul', 3, oldProbability], 1], 4]];
  return {
    shape: 'ratio',
    ratio: { denominator: ['where', 'demonstration', mixture, 'oldLogprobs'] },
    weight: ['where', 'demonstration', ['pow', ['max', ['sub', 1, probability], 0], o.gamma], 1],
    scale: o.aggregate === 'sum' ? 1 / Number(o.maxLength) : 1,
  };
});

export const ampo = policyPreset('ampo', { ...clip(), gamma: 0.1 }, (o) => [
  { ...clipped(o), tokens: isRollout },
  { shape: ['saturate', o.gamma], ratio: { denominator: 0 }, tokens: 'demonstration' },
]);

export const rexRag = policyPreset('rexRag', { ...clip(0.2, 0.2, 3), probeShare: REQUIRED }, (o) => {
  const probe = product(o.probeShare, ['exp', 'probeLogprobs']);
  return {
    ...clipped(o),
    ratio: { denominator: ['log', ['add', product(1 - o.probeShare, oldProbability), probe]] },
  };
});
