// Corrections for a sampler whose logprobs differ from the trainer's old policy.
import * as check from '../core/check.js';
import type { Signal } from '../kernels/loss/signal.js';
import { boundedExp, isWithin } from './quantities.js';

/** Weighs the surrogate by rho = exp(oldLogprobs - samplingLogprobs). */
export interface Mismatch {
  /** Default 'token'. */
  level?: 'token' | 'sequence-sum' | 'sequence-mean';
  /** Outside [low, high], 'truncate' (the default) clamps rho, and 'mask' makes it 0. */
  mode?: 'truncate' | 'mask';
  /** Defaults 0 and 2. */
  low?: number;
  high?: number;
  /** Divide by the batch's mean weight. */
  normalize?: boolean;
}

/** Drops tokens from the loss and from its denominators. */
export interface Rejection {
  /** 'k1', the default, bounds rho. The others bound that estimate of the KL. */
  estimator?: 'k1' | 'k2' | 'k3';
  /** Default 'token'. */
  level?: Mismatch['level'] | 'sequence-max';
  /** Default 0. */
  low?: number;
  high: number;
}

const LEVELS = {
  token: 'perToken',
  'sequence-sum': 'sequenceSum',
  'sequence-mean': 'sequenceMean',
  'sequence-max': 'sequenceMax',
} as const;
const GAP: Signal = ['sub', 'oldLogprobs', 'samplingLogprobs'];

export function mismatchWeight(options: Mismatch): Signal {
  const {
    level = 'token',
    mode = 'truncate',
    low = 0,
    high = 2,
    normalize = false,
  } = check.options('mismatch', options, ['level', 'mode', 'low', 'high', 'normalize']);
  check.oneOf('mismatch.level', level, ['token', 'sequence-sum', 'sequence-mean']);
  check.oneOf('mismatch.mode', mode, ['truncate', 'mask']);
  check.finite('mismatch.high', high, check.finite('mismatch.low', low, 0));
  const rho = boundedExp([LEVELS[level], GAP]);
  const weight: Signal =
    mode === 'mask' ? ['where', isWithin(rho, low, high), rho, 0] : ['clamp', rho, low, high];
  if (!check.boolean('mismatch.normalize', normalize)) return weight;
  return ['where', weight, ['div', weight, ['mean', weight]], 0];
}

export function isAccepted(options: Rejection): Signal {
  const {
    estimator = 'k1',
    level = 'token',
    low = 0,
    high,
  } = check.options('reject', options, ['estimator', 'level', 'low', 'high']);
  const pool = LEVELS[check.oneOf('reject.level', level, Object.keys(LEVELS) as (keyof typeof LEVELS)[])];
  check.finite('reject.high', high, check.finite('reject.low', low, 0));
  const measures: Record<typeof estimator, Signal> = {
    k1: boundedExp([pool, GAP]),
    k2: [pool, ['mul', 0.5, ['pow', GAP, 2]]],
    k3: [pool, ['max', 0, ['sub', boundedExp(GAP), ['add', 1, GAP]]]],
  };
  return isWithin(measures[check.oneOf('reject.estimator', estimator, ['k1', 'k2', 'k3'])], low, high);
}
