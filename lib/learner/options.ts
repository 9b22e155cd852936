import type { AdvantageName, AdvantageOptions } from '../advantages/estimator.js';
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import type { EngineOptions } from '../engine/engine.js';
import type { LossBatch } from '../kernels/loss/batch.js';
import { MAX_RANK } from '../model/adapter.js';

export interface AdapterOptions {
  /** Default 16. */
  rank?: number;
  /** The adapter's scale is alpha / rank. Default: twice the rank. */
  alpha?: number;
  /** The last parts of module names, such as 'q_proj'. Default: every linear layer but the head. */
  targetModules?: readonly string[];
  /** Of the initial values. Default: random. */
  seed?: number;
}

export interface OptimizerOptions {
  /** Default 1e-4. */
  learningRate?: number;
  /** The rate rises in a line to its full value at this step. Default 0. */
  warmupSteps?: number;
  /** Default [0.9, 0.999]. */
  betas?: readonly [number, number];
  /** Default 1e-8. */
  epsilon?: number;
  /** Default 0. */
  weightDecay?: number;
  /** A larger gradient is scaled down to it. Default 1. Infinity turns that off. */
  maxGradientNorm?: number;
}

export interface LearnerOptions
  extends AdapterOptions,
    OptimizerOptions,
    Omit<EngineOptions, 'device' | 'precision'> {
  /** A PEFT folder to go on from, in place of a new adapter. */
  adapter?: string;
  /** Whether to take the optimizer's state and the reference policy too, if `save` wrote the folder. Default true. */
  resume?: boolean;
  /** The adapter's name in the engine. Default 'learner'. */
  name?: string;
  /** The most that is kept for the backward pass. Default: the size of the weights, and at least 512 MiB. */
  activationBytes?: number;
}

export interface GradientOptions {
  /** Makes the advantages from the rewards of each group. Default: the episodes' own, unless their rewards have changed. */
  advantage?: AdvantageName;
  advantageOptions?: AdvantageOptions;
  /** For every episode, in place of its own. */
  temperature?: number;
  /** Stands in for the policy that wrote an episode without `logprobs`. Default 'current'. */
  oldPolicy?: 'current' | 'reference';
  /** Arrays that the objective reads, beside or in place of those that come from the episodes. */
  inputs?: Partial<LossBatch>;
  /** Abandons the step, and leaves the adapter as it was. */
  signal?: AbortSignal;
}

export interface StepOptions extends GradientOptions {
  /** For this step, in place of the learner's. Warm-up still applies. */
  learningRate?: number;
}

export const ADAPTER_OPTIONS = ['rank', 'alpha', 'targetModules', 'seed'] as const;
export const ENGINE_OPTIONS = ['threads', 'cacheBytes', 'revision', 'onProgress', 'limits'] as const;
export const GRADIENT_OPTIONS = [
  'advantage',
  'advantageOptions',
  'temperature',
  'oldPolicy',
  'inputs',
  'signal',
] as const;
const OPTIMIZER_OPTIONS = [
  'learningRate',
  'warmupSteps',
  'betas',
  'epsilon',
  'weightDecay',
  'maxGradientNorm',
] as const;

export function checkLearnerOptions(options: LearnerOptions): void {
  const { adapter, resume, name, activationBytes, rank, alpha, targetModules, seed } = check.options(
    'Learner.load',
    options,
    [
      ...ADAPTER_OPTIONS,
      ...OPTIMIZER_OPTIONS,
      ...ENGINE_OPTIONS,
      'adapter',
      'resume',
      'name',
      'activationBytes',
    ],
  );
  if (adapter !== undefined) check.string('adapter', adapter);
  if (resume !== undefined) check.boolean('resume', resume);
  if (name !== undefined && check.string('name', name) === '')
    throw invalid('name', 'a name that is not empty', name);
  if (activationBytes !== undefined)
    check.finite('activationBytes', activationBytes, 1, Number.MAX_SAFE_INTEGER);
  if (rank !== undefined) check.integer('rank', rank, 1, MAX_RANK);
  if (alpha !== undefined) check.finite('alpha', alpha, Number.MIN_VALUE);
  if (seed !== undefined) check.integer('seed', seed, 0);
  if (targetModules !== undefined && !(Array.isArray(targetModules) && targetModules.length > 0))
    throw invalid('targetModules', 'a list of names', targetModules);
}

export function optimizerSettings({
  learningRate = 1e-4,
  warmupSteps = 0,
  betas = [0.9, 0.999],
  epsilon = 1e-8,
  weightDecay = 0,
  maxGradientNorm = 1,
}: OptimizerOptions) {
  const isBeta = (beta: unknown) => typeof beta === 'number' && beta >= 0 && beta < 1;
  if (!Array.isArray(betas) || betas.length !== 2 || !betas.every(isBeta))
    throw invalid('betas', 'two numbers of at least 0 and below 1', betas);
  if (!(typeof maxGradientNorm === 'number' && maxGradientNorm > 0))
    throw invalid('maxGradientNorm', 'a number above 0', maxGradientNorm);
  if (!(Number.isFinite(epsilon) && epsilon > 0))
    throw invalid('epsilon', 'a finite number above 0', epsilon);
  return {
    learningRate: check.finite('learningRate', learningRate, 0),
    warmupSteps: check.integer('warmupSteps', warmupSteps, 0),
    beta1: betas[0] as number,
    beta2: betas[1] as number,
    epsilon,
    weightDecay: check.finite('weightDecay', weightDecay, 0),
    maxGradientNorm,
  };
}

export type OptimizerSettings = ReturnType<typeof optimizerSettings>;
