// Objectives that look at whole distributions.
import { type Aggregate, product, type Signal, type Teacher } from '../kernels/loss/objective.js';
import { aggregation, OFF, preset } from './preset.js';

const AGGREGATION = { aggregate: 'token-mean' as Aggregate, maxLength: OFF };

/** The exact KL between the policy and `teacherLogits`. 'reverse' is KL(policy || teacher). */
export const distill = preset(
  'distill',
  { ...AGGREGATION, direction: 'reverse' as Teacher['direction'] },
  (o) => ({
    terms: [{ ...aggregation(o), divergence: 1 }],
    teacher: { logits: 'teacherLogits', direction: o.direction },
  }),
);

/** `teacherLogits` are the DPO model's, and `contrastLogits` the reverse-DPO model's. */
export const alignDistil = preset(
  'alignDistil',
  { ...AGGREGATION, beta: 0.1, rate: 15, floor: 0.001 },
  (o) => ({
    terms: [{ ...aggregation(o), divergence: o.beta }],
    teacher: {
      logits: 'teacherLogits',
      contrast: { logits: 'contrastLogits', rate: o.rate, floor: o.floor },
    },
  }),
);

/** `oldMeanLogprobs` come from `tokenLogprobs(oldLogits, tokens, { meanLogprobs: true })`. */
export const rover = preset('rover', { ...AGGREGATION, temperature: 1 }, (o) => {
  // (t d - A - t v)^2 = 2 t^2 k2(d - A / t - v), where v is the next token's mean log ratio.
  const nextValue: Signal = ['next', ['sub', 'meanLogprobs', 'oldMeanLogprobs']];
  const anchor: Signal = ['add', 'oldLogprobs', ['add', product(1 / o.temperature, 'advantages'), nextValue]];
  return {
    ...aggregation(o),
    regularizers: [{ estimator: 'k2', anchor, coefficient: 2 * o.temperature ** 2 }],
  };
});
