// An objective is plain data: a sum of terms. It survives JSON and structured cloning.
// native/kernels/loss/compile.cpp checks and compiles it.

/**
 * A quantity that carries no gradient: a number, the name of an array in the batch, or an operation on
 * signals. It has one value for the batch, for each sequence or for each token, whichever is finest among its
 * operands. Comparisons give 0 or 1. Masked tokens, and sequences without tokens, count for nothing.
 */
export type Signal = number | string | readonly [Operation, ...Signal[]];

/** `given` is its first operand if the batch has an array of that name, and otherwise its second. */
export type Operation =
  | ('add' | 'sub' | 'mul' | 'div' | 'pow' | 'min' | 'max')
  | ('exp' | 'log' | 'sqrt' | 'abs' | 'floor' | 'clamp')
  | ('gt' | 'ge' | 'lt' | 'le' | 'not' | 'where')
  | ('sequenceSum' | 'sequenceMean' | 'sequenceMax' | 'next' | 'perToken')
  | ('groupSum' | 'groupMean' | 'groupMax')
  | ('sum' | 'mean' | 'largest' | 'quantile' | 'std')
  | ('random' | 'given');

export function product(...factors: (Signal | undefined)[]): Signal {
  const present = factors.filter((factor): factor is Signal => factor !== undefined && factor !== 1);
  return present.length === 0 ? 1 : present.reduce((a, b) => ['mul', a, b]);
}

export const LEVELS = ['token', 'sequence-mean', 'sequence-sum', 'clip-then-mean'] as const;
export const ESTIMATORS = ['k1', 'abs', 'k2', 'k3', 'fkl', 'ufkl', 'rkl', 'urkl'] as const;
export const AGGREGATES = [
  'token-mean',
  'sequence-mean',
  'sequence-sum',
  'constant',
  'group-mean',
  'sum',
] as const;

export type Action = 'pass' | 'zero' | 'mask' | 'hold';
export type Aggregate = (typeof AGGREGATES)[number];
export type Estimator = (typeof ESTIMATORS)[number];
export type RatioLevel = (typeof LEVELS)[number];

export type Shape =
  | 'ratio'
  | 'weighted-log'
  | 'log'
  | 'log-ratio'
  | readonly ['log-ratio' | 'gate' | 'saturate', Signal]
  | readonly ['gamma' | 'nft', Signal, Signal];

export interface Ratio {
  /** Default 'token'. */
  level?: RatioLevel;
  /** Whether a sequence's ratio passes its slope to all its tokens (the default), or each token keeps its own. */
  route?: 'pooled' | 'local';
  /** Default 'oldLogprobs'. Null is the policy itself, for a ratio of 1. */
  denominator?: Signal | null;
  /** On the log of the ratio, with no slope beyond. Default [-20, 20]. */
  clamp?: readonly [number, number];
}

type TrustRule = 'none' | 'ppo' | 'two-side' | 'gppo' | 'aepo' | 'truncate' | 'topr';

export interface TrustRegion {
  /** A name, or the actions for a positive advantage below and above the bounds, then for a negative one. */
  rule: TrustRule | readonly [Action, Action, Action, Action];
  low: Signal;
  high: Signal;
  /** A negative advantage loses its slope above this ratio, whatever the rule says there. */
  dual?: Signal;
  /** Factors on the slope of a corner that holds, below and above. Default [1, 1]. */
  holdSlopes?: readonly [number, number];
}

/** coefficient * estimator(logprob - anchor) */
export interface Regularizer {
  estimator: Estimator;
  anchor: Signal;
  coefficient: Signal;
  /** On |logprob - anchor|, with no slope beyond. Default 20 for the estimators that exponentiate. */
  maxGap?: number;
  /** On the estimator's magnitude, with no slope beyond. */
  maxValue?: number;
  maxSlope?: number;
  /** Take k2's slope under this estimator's value. */
  k2Slope?: boolean;
  /** Multiply by the token's ratio, with the gradient through both. */
  timesRatio?: boolean;
}

/**
 * scale * aggregate(-weight * advantage * shape(ratio) + regularizers - entropy * H + divergence * KL + offset)
 */
export interface TokenTerm {
  over?: 'tokens';
  /** Where this is 0, a token leaves the term and its denominators. A `weight` of 0 leaves those alone. */
  tokens?: Signal;
  /** Without one there is no surrogate. */
  shape?: Shape | { positive: Shape; negative: Shape };
  /** Default 'advantages'. */
  advantage?: Signal;
  weight?: Signal;
  ratio?: Ratio;
  trust?: TrustRegion;
  regularizers?: readonly Regularizer[];
  entropy?: Signal;
  /** The coefficient of the exact KL to the objective's `teacher`. */
  divergence?: Signal;
  offset?: Signal;
  /** Default 'token-mean'. 'constant' needs `maxLength`. */
  aggregate?: Aggregate;
  maxLength?: number;
  scale?: Signal;
}

/**
 * A sequence's score is y = slope * S + offset, where S sums logprob - anchor over its tokens. The term is the
 * mean of weight * link(y), or over pairs of weight * link(chosen * y1 + rejected * y2 + margin).
 * Over 'groups' it is the sum over sequences, divided by the number of groups.
 */
export interface SequenceTerm {
  over: 'pairs' | 'sequences' | 'groups';
  link: 'logistic' | 'hinge' | 'square' | 'sigmoid' | 'linear';
  anchor: Signal;
  /** Divide S by the number of tokens. */
  average?: boolean;
  /** Take S - ln(1 - e^S) for S. */
  logOdds?: boolean;
  slope?: Signal;
  offset?: Signal;
  /** A pair takes that of its chosen sequence. */
  weight?: Signal;
  /** The batch's array of pairs. Default 'pairs'. */
  pairs?: string;
  /** Defaults 1, -1 and 0. */
  chosen?: number;
  rejected?: number;
  margin?: number;
}

export interface Teacher {
  /** The name of its logits in the batch. */
  logits: string;
  /** 'reverse', the default, is KL(policy || teacher). */
  direction?: 'reverse' | 'forward';
  /**
   * Moves the teacher's logits y to y + a (y - contrast), where a = rate * sum |softmax y - softmax contrast|
   * + floor, and divides the KL by a.
   */
  contrast?: { logits: string; rate: number; floor: number };
}

export type Term = TokenTerm | SequenceTerm;

export interface Objective {
  name?: string;
  terms: readonly Term[];
  teacher?: Teacher;
  /** Signals whose means are added to the metrics. */
  metrics?: Readonly<Record<string, Signal>>;
}
