import * as check from '../../core/check.js';
import type { LossBatch } from './batch.js';
import type { Aggregate, Objective } from './objective.js';
import { evaluate, type LossOptions } from './policy-loss.js';
import { product, type Signal } from './signal.js';

export interface ValueBatch extends Pick<LossBatch, 'offsets' | 'mask' | 'weights' | 'totals'> {
  values: Float32Array | Float64Array;
  returns: Float32Array | Float64Array;
  /** Needed with `clip`. */
  oldValues?: Float32Array | Float64Array;
}

export interface ValueLossOptions extends LossOptions {
  /** How far a value may move from its old one and still get a gradient. Default: no limit. */
  clip?: number | null;
  aggregate?: Aggregate;
  maxLength?: number;
}

export interface ValueLoss {
  loss: number;
  gradValues: Float32Array;
  metrics: { clipFraction: number };
}

const halfSquaredError = (values: Signal): Signal => ['mul', 0.5, ['pow', ['sub', values, 'returns'], 2]];

/** max((V - G)^2, (clip(V) - G)^2) / 2, averaged over tokens by default. */
export function valueLoss(batch: ValueBatch, options: ValueLossOptions = {}): ValueLoss {
  const { clip, threads, ...aggregation } = check.options('options', options, [
    'clip',
    'aggregate',
    'maxLength',
    'threads',
  ]);
  const range = clip === undefined || clip === null ? null : check.finite('clip', clip, 0);
  const clippedError =
    range === null
      ? 0
      : halfSquaredError(['clamp', 'values', ['sub', 'oldValues', range], ['add', 'oldValues', range]]);
  // Where the clipped error is the larger, the value is outside its range, and the loss is a constant.
  const isClipped: Signal = range === null ? 0 : ['gt', clippedError, halfSquaredError('values')];
  const objective: Objective = {
    terms: [
      {
        ...aggregation,
        regularizers: [{ estimator: 'k2', anchor: 'returns', coefficient: ['not', isClipped] }],
        offset: product(isClipped, clippedError),
      },
    ],
    metrics: { clipFraction: isClipped },
  };
  const { loss, gradLogprobs, metrics } = evaluate(
    batch as ValueBatch & LossBatch,
    objective,
    threads,
    'values',
  );
  return { loss, gradValues: gradLogprobs, metrics: { clipFraction: metrics.clipFraction ?? 0 } };
}
