import type { AdvantageName, AdvantageOptions } from '../advantages/estimator.js';
import * as s from '../core/schema.js';
import type { EngineOptions } from '../engine/engine.js';
import { NUMERICS } from '../engine/numerics.js';
import type { LossBatch } from '../kernels/loss/batch.js';
import { temperatureSchema } from '../kernels/sampling-options.js';
import { MAX_RANK } from '../model/adapter.js';

export const ENGINE_OPTIONS = [
  ...NUMERICS,
  'threads',
  'cacheBytes',
  'maxSequences',
  'maxStepTokens',
  'speculation',
  'revision',
  'onProgress',
  'limits',
] as const;

const betas = s.custom<readonly [number, number]>(
  'two numbers of at least 0 and below 1',
  (value) =>
    Array.isArray(value) &&
    value.length === 2 &&
    value.every((beta) => typeof beta === 'number' && beta >= 0 && beta < 1),
);
const limit = s.custom<number>('a number above 0', (value) => typeof value === 'number' && value > 0);
const names = s.custom<readonly string[]>(
  'a list of names',
  (value) => Array.isArray(value) && value.length > 0,
);

const learnerFields = {
  /** Default 16. */
  rank: s.optional(s.integer(1, MAX_RANK), 16),
  /** The adapter's scale is alpha / rank. Default: twice the rank. */
  alpha: s.optional(s.positive),
  /** The last parts of module names, such as 'q_proj'. Default: every linear layer but the head. */
  targetModules: s.optional(names),
  /** Of the initial values. Default: random. */
  seed: s.optional(s.integer(0)),
  /** Default 1e-4. */
  learningRate: s.optional(s.nonNegative, 1e-4),
  /** The rate rises in a line to its full value at this step. Default 0. */
  warmupSteps: s.optional(s.integer(0), 0),
  /** Default [0.9, 0.999]. */
  betas: s.optional(betas, [0.9, 0.999]),
  /** Default 1e-8. */
  epsilon: s.optional(s.positive, 1e-8),
  /** Default 0. */
  weightDecay: s.optional(s.nonNegative, 0),
  /** A larger gradient is scaled down to it. Default 1. Infinity turns that off. */
  maxGradientNorm: s.optional(limit, 1),
  /** A PEFT folder to go on from, in place of a new adapter. */
  adapter: s.optional(s.string),
  /** Whether to take the optimizer's state and the reference policy too, if `save` wrote the folder. Default true. */
  resume: s.optional(s.boolean, true),
  /** The adapter's name in the engine. Default 'learner'. */
  name: s.optional(s.nonEmpty, 'learner'),
  /** The most that is kept for the backward pass. Default: the size of the weights, and at least 512 MiB. */
  activationBytes: s.optional(s.number(1, Number.MAX_SAFE_INTEGER)),
};

const gradientFields = {
  /** Makes the advantages from the rewards of each group. Default: the episodes' own, unless their rewards have changed. */
  advantage: s.optional(s.unknown() as s.Schema<AdvantageName>),
  /** The estimator checks these, and its name. */
  advantageOptions: s.optional(s.unknown() as s.Schema<AdvantageOptions>),
  /** For every episode, in place of its own. */
  temperature: s.optional(temperatureSchema),
  /** Stands in for the policy that wrote an episode without `logprobs`. Default 'current'. */
  oldPolicy: s.optional(s.oneOf(['current', 'reference'])),
  /** Arrays that the objective reads, beside or in place of those that come from the episodes. */
  inputs: s.optional(s.object as s.Schema<Partial<LossBatch>>, {}),
  /** Abandons the step, and leaves the adapter as it was. */
  signal: s.optional(s.abortSignal),
};

export const learnerSchema = s.options({ ...learnerFields, ...s.unchecked(...ENGINE_OPTIONS) });
export const gradientSchema = s.options(gradientFields);
export const stepSchema = s.options({
  ...gradientFields,
  /** For this step, in place of the learner's. Warm-up still applies. */
  learningRate: s.optional(s.nonNegative),
});
export const saveSchema = s.options({ optimizer: s.optional(s.boolean, true) });

export type LearnerOptions = s.InputOf<typeof learnerFields> &
  Pick<EngineOptions, (typeof ENGINE_OPTIONS)[number]>;
export type LearnerSettings = s.OutputOf<typeof learnerFields>;
export type GradientOptions = s.Input<typeof gradientSchema>;
export type GradientSettings = s.Output<typeof gradientSchema>;
export type StepOptions = s.Input<typeof stepSchema>;
