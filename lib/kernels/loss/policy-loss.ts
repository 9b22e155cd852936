// Losses from arrays with a number for each token.

import { nativeFunction } from '../../core/addon.js';
import { isList } from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { type CpuChoice, chooseCpu, threadsSchema } from '../device.js';
import { describeObjective, type LossBatch, type LossProgram, lossProgram, type Totals } from './batch.js';
import { AGGREGATES, type Objective, product, type Signal } from './objective.js';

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

export interface ValueBatch extends Pick<LossBatch, 'offsets' | 'mask' | 'weights' | 'totals'> {
  values: Float32Array | Float64Array;
  returns: Float32Array | Float64Array;
  /** Needed with `clip`. */
  oldValues?: Float32Array | Float64Array;
}

export interface ValueLoss {
  loss: number;
  gradValues: Float32Array;
  metrics: { clipFraction: number };
}

const nativeLoss = nativeFunction<CpuChoice & { program: LossProgram }, Loss>('policyLoss');
const nativeTotals = nativeFunction<LossProgram, Totals>('lossTotals');

const optionsSchema = s.options({ threads: s.optional(threadsSchema) });
const valueOptionsSchema = s.options({
  ...optionsSchema.entries,
  /** How far a value may move from its old one and still get a gradient. Default: no limit. */
  clip: s.nullish(s.nonNegative, null),
  aggregate: s.optional(s.oneOf(AGGREGATES)),
  maxLength: s.optional(s.number()),
});
type LossOptions = s.Input<typeof optionsSchema>;

function computeLoss(program: LossProgram, threads: number | undefined): Loss {
  const { objective, inputs, variable } = program;
  // The addon would first allocate the gradients, for as many tokens as the offsets claim.
  if (!isList(inputs[variable]) && describeObjective(objective, Object.keys(inputs)).reads.includes(variable))
    throw invalid(variable, 'a Float32Array or a Float64Array', inputs[variable]);
  return nativeLoss({ ...chooseCpu(threads), program });
}

/** The loss, and its gradient with respect to `logprobs` and `entropy`. Log-densities are valid logprobs. */
export function policyLoss(batch: LossBatch, objective: Objective, options: LossOptions = {}): Loss {
  const { threads } = s.parse('options', optionsSchema, options);
  return computeLoss(lossProgram(objective, batch), threads);
}

/** For objectives on pairs and groups, such as DPO. They are terms of the same kernel. */
export const preferenceLoss: typeof policyLoss = policyLoss;

/** What each micro-batch of `batch` needs as its `totals`. It reads only the arrays that those depend on. */
export function lossTotals(batch: LossBatch, objective: Objective): Totals {
  return nativeTotals(lossProgram(objective, { ...batch, totals: undefined }));
}

const halfSquaredError = (values: Signal): Signal => ['mul', 0.5, ['pow', ['sub', values, 'returns'], 2]];

/** max((V - G)^2, (clip(V) - G)^2) / 2, averaged over tokens by default. */
export function valueLoss(batch: ValueBatch, options: s.Input<typeof valueOptionsSchema> = {}): ValueLoss {
  const { clip, threads, ...aggregation } = s.parse('options', valueOptionsSchema, options);
  const clippedError =
    clip === null
      ? 0
      : halfSquaredError(['clamp', 'values', ['sub', 'oldValues', clip], ['add', 'oldValues', clip]]);
  // Where the clipped error is the larger, the value is outside its range, and the loss is a constant.
  const isClipped: Signal = clip === null ? 0 : ['gt', clippedError, halfSquaredError('values')];
  const regularizers = [{ estimator: 'k2', anchor: 'returns', coefficient: ['not', isClipped] }] as const;
  const objective = {
    terms: [{ ...aggregation, regularizers, offset: product(isClipped, clippedError) }],
    metrics: { clipFraction: isClipped },
  };
  const program = lossProgram(objective, batch as ValueBatch & LossBatch, 'values');
  const { loss, gradLogprobs, metrics } = computeLoss(program, threads);
  return { loss, gradValues: gradLogprobs, metrics: { clipFraction: metrics.clipFraction ?? 0 } };
}
