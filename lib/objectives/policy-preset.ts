// The options that every policy-gradient preset takes. They apply to its first term.
import { invalid } from '../core/errors.js';
import type * as s from '../core/schema.js';
import type { Aggregate, Objective, RatioLevel, Signal, TokenTerm } from '../kernels/loss/objective.js';
import { product } from '../kernels/loss/objective.js';
import type { Body, klSchema, mismatchSchema, rejectSchema } from './preset.js';
import { aggregation, asObjective, OFF, preset, requireAtLeast } from './preset.js';
import { boundedExp, isNegative, isWithin } from './quantities.js';

export interface PolicyOptions {
  aggregate: Aggregate;
  /** For aggregate 'constant'. */
  maxLength: number | null;
  level: RatioLevel;
  /** A penalty for moving away from the reference. */
  kl: s.Input<typeof klSchema> | null;
  entropyCoefficient: number;
  /** Weighs the surrogate by exp(oldLogprobs - samplingLogprobs), for a sampler that differs from the old policy. */
  mismatch: s.Input<typeof mismatchSchema> | null;
  /** Drops tokens from the loss and from its denominators. */
  reject: s.Input<typeof rejectSchema> | null;
  /** Silences negative advantages in sequences whose mean of sampler's logprob - logprob is above this. */
  offPolicyThreshold: number | null;
  /** Keeps the surrogate on this share of tokens, those of the highest entropy. */
  topEntropy: number | null;
}

type Kl = s.Output<typeof klSchema>;
type Mismatch = s.Output<typeof mismatchSchema>;
type Rejection = s.Output<typeof rejectSchema>;
/** With the defaults of the nested options filled in. */
type Settings = PolicyOptions & { kl: Kl | null; mismatch: Mismatch | null; reject: Rejection | null };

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

const POOLS = {
  token: 'perToken',
  'sequence-sum': 'sequenceSum',
  'sequence-mean': 'sequenceMean',
  'sequence-max': 'sequenceMax',
} as const;
const GAP: Signal = ['sub', 'oldLogprobs', 'samplingLogprobs'];

function mismatchWeight({ level, mode, low, high, normalize }: Mismatch): Signal {
  requireAtLeast('mismatch.high', high, low);
  const rho = boundedExp([POOLS[level], GAP]);
  const weight: Signal =
    mode === 'mask' ? ['where', isWithin(rho, low, high), rho, 0] : ['clamp', rho, low, high];
  return normalize ? ['where', weight, ['div', weight, ['mean', weight]], 0] : weight;
}

function isAccepted({ estimator, level, low, high }: Rejection): Signal {
  const pool = POOLS[level];
  const measures: Record<typeof estimator, Signal> = {
    k1: boundedExp([pool, GAP]),
    k2: [pool, ['mul', 0.5, ['pow', GAP, 2]]],
    k3: [pool, ['max', 0, ['sub', boundedExp(GAP), ['add', 1, GAP]]]],
  };
  return isWithin(measures[estimator], low, requireAtLeast('reject.high', high, low));
}

function surrogateWeight({ mismatch, offPolicyThreshold, topEntropy }: Settings): Signal {
  const drift: Signal = ['sequenceMean', ['sub', ['given', 'samplingLogprobs', 'oldLogprobs'], 'logprobs']];
  return product(
    mismatch === null ? 1 : mismatchWeight(mismatch),
    offPolicyThreshold === null ? 1 : ['not', ['mul', isNegative, ['gt', drift, offPolicyThreshold]]],
    topEntropy === null ? 1 : ['ge', 'entropy', ['quantile', 'entropy', 1 - topEntropy]],
  );
}

function addKl(objective: Objective, term: TokenTerm, kl: Kl, scale: Signal | undefined): void {
  const { estimator, coefficient: strength, ...details } = kl;
  if (strength === 0) return;
  const coefficient = product(strength, scale);
  if (estimator !== 'exact') {
    const penalty = { estimator, anchor: 'refLogprobs', coefficient, ...details };
    term.regularizers = [penalty, ...(term.regularizers ?? [])];
    return;
  }
  for (const [name, value] of Object.entries(details)) {
    if (value !== undefined) throw invalid(`kl.${name}`, "none with the estimator 'exact'", value);
  }
  if (objective.teacher)
    throw invalid('kl.estimator', 'a sampled one, since the objective has a teacher', estimator);
  objective.teacher = { logits: 'refLogits' };
  term.divergence = coefficient;
}

function withOptions(body: Objective, options: Settings): Objective {
  const { level, kl, entropyCoefficient, reject } = options;
  const [{ klScale, ...own }, ...others] = body.terms as [MainTerm, ...TokenTerm[]];
  const term: TokenTerm = {
    ...own,
    ...aggregation(options),
    ratio: { ...own.ratio, level },
    weight: product(own.weight, surrogateWeight(options)),
  };
  const objective = { ...body, terms: [term, ...others] };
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
  return preset(name, all, (options) => withOptions(asObjective(build(options)), options as Settings));
}
