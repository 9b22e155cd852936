// A preset is a name, its options with their defaults, and the terms that they give.
import * as s from '../core/schema.js';
import {
  AGGREGATES,
  ESTIMATORS,
  LEVELS,
  type Objective,
  type Term,
  type TokenTerm,
} from '../kernels/loss/objective.js';

/** The default of a number that the caller must give. */
export const REQUIRED = undefined as unknown as number;
/** The default of a number that is off unless given. */
export const OFF = null as number | null;

const POOLS = ['token', 'sequence-sum', 'sequence-mean'] as const;

export const klSchema = s.options({
  /** 'exact' needs `refLogits`, and `logitsLoss` or `headLoss`. */
  estimator: s.optional(s.oneOf([...ESTIMATORS, 'exact']), 'k3'),
  coefficient: s.optional(s.nonNegative, 0.001),
  maxValue: s.optional(s.nonNegative),
  k2Slope: s.optional(s.boolean),
  timesRatio: s.optional(s.boolean),
});

export const mismatchSchema = s.options({
  level: s.optional(s.oneOf(POOLS), 'token'),
  /** Outside [low, high], 'truncate' clamps the weight, and 'mask' makes it 0. */
  mode: s.optional(s.oneOf(['truncate', 'mask']), 'truncate'),
  low: s.optional(s.nonNegative, 0),
  high: s.optional(s.nonNegative, 2),
  /** Divide by the batch's mean weight. */
  normalize: s.optional(s.boolean, false),
});

export const rejectSchema = s.options({
  /** 'k1' bounds exp(oldLogprobs - samplingLogprobs). The others bound that estimate of the KL. */
  estimator: s.optional(s.oneOf(['k1', 'k2', 'k3']), 'k1'),
  level: s.optional(s.oneOf([...POOLS, 'sequence-max']), 'token'),
  low: s.optional(s.nonNegative, 0),
  high: s.nonNegative,
});

const clipWidth = s.custom(
  'a number of at least 0, or the name of an array',
  (value) => typeof value === 'string' || (Number.isFinite(value) && Number(value) >= 0),
);

function each(names: string, schema: s.Schema): s.Fields {
  return Object.fromEntries(names.split(' ').map((name) => [name, schema]));
}

/**
 * An option means the same in every preset. One that is not listed is a boolean or a number of at least 0, as its
 * default is. Null switches the nullable ones off, also in a preset that has them on.
 */
const OPTIONS: s.Fields = {
  ...each(
    'beta eta gamma lambda temperature tau tauPositive tauNegative maxLength stepSize floor',
    s.positive,
  ),
  ...each('fraction mix probeShare quantile threshold', s.fraction),
  ...each('margin logZ anchorValue entropyCoefficient seed', s.number()),
  ...each('clipLow clipHigh', clipWidth),
  labelSmoothing: s.numberWhere('a number of at least 0 and below 0.5', (n) => n >= 0 && n < 0.5),
  lengthBase: s.number(1),
  aggregate: s.oneOf(AGGREGATES),
  level: s.oneOf(LEVELS),
  direction: s.oneOf(['reverse', 'forward']),
  estimator: s.oneOf(['fkl', 'rkl', 'ufkl', 'urkl']),
  dualClip: s.nullable(s.numberWhere('a number above 1', (n) => n > 1)),
  offPolicyThreshold: s.nullable(s.number()),
  topEntropy: s.nullable(s.fraction),
  kl: s.nullable(klSchema),
  mismatch: s.nullable(mismatchSchema),
  reject: s.nullable(rejectSchema),
};

function schemaWith(defaults: object): s.Schema {
  const fields = Object.entries(defaults).map(([name, fallback]) => {
    const schema = OPTIONS[name] ?? (typeof fallback === 'boolean' ? s.boolean : s.nonNegative);
    if (fallback === REQUIRED) return [name, schema];
    return [name, s.optional(fallback === OFF ? s.nullable(schema) : schema, fallback)];
  });
  return s.options(Object.fromEntries(fields));
}

/** For an option whose bound is another option. */
export function requireAtLeast(name: string, value: number | null, min: number): number {
  return s.parse(name, s.number(min), value);
}

/** A term's `aggregate`, with `maxLength` where that needs one. */
export function aggregation(options: Pick<TokenTerm, 'aggregate'> & { maxLength: number | null }): TokenTerm {
  const { aggregate, maxLength } = options;
  if (aggregate !== 'constant') return { aggregate };
  return { aggregate, maxLength: requireAtLeast("maxLength (for aggregate 'constant')", maxLength, 1) };
}

export type Body = Term | readonly Term[] | Objective;

export function asObjective(body: Body): Objective {
  return 'terms' in body ? body : { terms: Array.isArray(body) ? body : [body] };
}

export function preset<Options extends object>(
  name: string,
  defaults: Options,
  build: (options: Options) => Body,
): (options?: Partial<Options>) => Objective {
  let schema: s.Schema | undefined; // made on first use, so that importing the presets costs little
  return (options = {}) => {
    schema ??= schemaWith(defaults);
    return { name, ...asObjective(build(s.parse(name, schema, options) as Options)) };
  };
}
