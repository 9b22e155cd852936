// The options that every policy-gradient preset takes. They apply to its first term.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import {
  type Aggregate,
  ESTIMATORS,
  type Estimator,
  type Objective,
  type RatioLevel,
  type Regularizer,
  type TokenTerm,
} from '../kernels/loss/objective.js';
import { product, type Signal } from '../kernels/loss/signal.js';
import { isAccepted, type Mismatch, mismatchWeight, type Rejection } from './corrections.js';
import { type Body, OFF, objectiveOf, preset } from './preset.js';
import { isNegative } from './quantities.js';

/** A penalty for moving away from the reference. */
export interface KlOptions extends Pick<Regularizer, 'maxValue' | 'k2Slope' | 'timesRatio'> {
  /** Default 'k3'. 'exact' needs `refLogits`, and `logitsLoss` or `headLoss`. */
  estimator?: Estimator | 'exact';
  /** Default 0.001. */
  coefficient?: number;
}

export interface PolicyOptions {
  aggregate: Aggregate;
  /** For aggregate 'constant'. */
  maxLength: number | null;
  level: RatioLevel;
  kl: KlOptions | null;
  entropyCoefficient: number;
  mismatch: Mismatch | null;
  reject: Rejection | null;
  /** Silences negative advantages in sequences whose mean of sampler's logprob - logprob is above this. */
  offPolicyThreshold: number | null;
  /** Keeps the surrogate on this share of tokens, those of the highest entropy. */
  topEntropy: number | null;
}

const DEFAULTS: PolicyOptions = {
  aggregate: 'token-mean',
  maxLength: OFF,
  level: 'token',
  kl: null,
  entropyCoefficient: 0,
  mismatch: null,
  reject: null,
  offPolicyThreshold: OFF,
  topEntropy: OFF,
};

/** `klScale` is a preset's own factor on the KL coefficient. */
export type MainTerm = TokenTerm & { klScale?: Signal };

function weightOf({ mismatch, offPolicyThreshold, topEntropy }: PolicyOptions): Signal {
  const drift: Signal = ['sequenceMean', ['sub', ['given', 'samplingLogprobs', 'oldLogprobs'], 'logprobs']];
  return product(
    mismatch === null ? 1 : mismatchWeight(mismatch),
    offPolicyThreshold === null ? 1 : ['not', ['mul', isNegative, ['gt', drift, offPolicyThreshold]]],
    topEntropy === null ? 1 : ['ge', 'entropy', ['quantile', 'entropy', 1 - topEntropy]],
  );
}

function addKl(objective: Objective, term: TokenTerm, kl: KlOptions, scale: Signal | undefined): void {
  const {
    estimator = 'k3',
    coefficient: strength = 0.001,
    ...details
  } = check.options('kl', kl, ['estimator', 'coefficient', 'maxValue', 'k2Slope', 'timesRatio']);
  check.oneOf('kl.estimator', estimator, [...ESTIMATORS, 'exact']);
  const { maxValue = 0, k2Slope = false, timesRatio = false } = details;
  check.finite('kl.maxValue', maxValue, 0);
  check.boolean('kl.k2Slope', k2Slope);
  check.boolean('kl.timesRatio', timesRatio);
  if (check.finite('kl.coefficient', strength, 0) === 0) return;
  const coefficient = product(strength, scale);
  if (estimator !== 'exact') {
    term.regularizers = [
      { estimator, anchor: 'refLogprobs', coefficient, ...details },
      ...(term.regularizers ?? []),
    ];
    return;
  }
  check.options("kl (with estimator 'exact')", details, []);
  if (objective.teacher)
    throw invalid('kl.estimator', 'a sampled one, since the objective has a teacher', estimator);
  objective.teacher = { logits: 'refLogits' };
  term.divergence = coefficient;
}

function withOptions(body: Objective, options: PolicyOptions): Objective {
  const { aggregate, maxLength, level, kl, entropyCoefficient, reject } = options;
  const [{ klScale, ...own }, ...others] = body.terms as [MainTerm, ...TokenTerm[]];
  const term: TokenTerm = {
    ...own,
    aggregate,
    ratio: { ...own.ratio, level },
    weight: product(own.weight, weightOf(options)),
  };
  const objective = { ...body, terms: [term, ...others] };
  if (aggregate === 'constant')
    term.maxLength = check.finite("maxLength (for aggregate 'constant')", maxLength, 1);
  if (reject !== null) term.tokens = product(own.tokens, isAccepted(reject));
  if (entropyCoefficient !== 0) term.entropy = entropyCoefficient;
  if (kl !== null) addKl(objective, term, kl, klScale);
  return objective;
}

type Own<Defaults> = Omit<Defaults, keyof PolicyOptions>;

export function policyPreset<Defaults extends object>(
  name: string,
  defaults: Defaults & Partial<PolicyOptions>,
  build: (options: Own<Defaults> & PolicyOptions) => MainTerm | Body,
): (options?: Partial<Own<Defaults> & PolicyOptions>) => Objective {
  const all = { ...DEFAULTS, ...defaults } as Own<Defaults> & PolicyOptions;
  return preset(name, all, (options) => withOptions(objectiveOf(build(options)), options));
}
