import type { SamplingOptions } from '../core/policy.js';

/** The policy checks their values. */
export const SAMPLING_OPTIONS = [
  'maxTokens',
  'temperature',
  'topK',
  'topP',
  'minP',
  'repetitionPenalty',
  'presencePenalty',
  'frequencyPenalty',
  'logitBias',
  'minTokens',
  'adaptiveTemperature',
  'seed',
  'stop',
  'stopTokens',
  'ignoreEos',
] as const satisfies (keyof SamplingOptions)[];
