// Checks requests and copies their arguments, before anything is awaited: a call owns its inputs.
import { tokenIds } from '../core/check.js';
import { CoppiceError } from '../core/errors.js';
import type { GenerateRequest, NewTokens, ScoreRequest } from '../core/policy.js';
import * as s from '../core/schema.js';
import { samplingFields, seedBits } from '../kernels/sampling-options.js';

export interface EngineLimits {
  /** Samples in one `generate` call. Default 4,096. */
  n: number;
  /** Completions in one `score` call. Default 65,536. */
  sequencesPerRequest: number;
  /** Unfinished sequences of all calls. Default 262,144. */
  queuedSequences: number;
}

const limitsSchema = s.options({
  n: s.optional(s.integer(1, s.INT32_MAX), 4096),
  sequencesPerRequest: s.optional(s.count, 65_536),
  queuedSequences: s.optional(s.count, 262_144),
});

export function checkLimits(limits: Partial<EngineLimits> = {}): EngineLimits {
  return s.parse('limits', limitsSchema, limits, { qualified: true });
}

export function enforceLimit(limits: EngineLimits, name: keyof EngineLimits, count: number): void {
  if (count <= limits[name]) return;
  throw new CoppiceError(
    'LIMIT_EXCEEDED',
    `${name}: expected at most ${limits[name]}, got ${count}; raise limits.${name} of Engine.load`,
  );
}

export function checkSignal(signal: unknown): void {
  s.parse('signal', s.optional(s.abortSignal), signal);
}

const sharedFields = {
  ...s.unchecked('prompt'), // `Prompts` checks it
  topLogprobs: s.optional(s.integer(0), 0),
  adapter: s.optional(s.string),
  signal: s.optional(s.abortSignal),
};

const generateSchema = s.options({
  ...sharedFields,
  ...samplingFields,
  n: s.optional(s.count, 1),
  rngStream: s.optional(s.integer(0, s.UINT32_MAX), 0),
  rawLogprobs: s.optional(s.boolean, false),
  onTokens: s.optional(s.callback<(tokens: NewTokens) => void>()),
});

const scoreSchema = s.options({
  ...sharedFields,
  completions: s.custom<unknown[]>('an array of strings or id arrays', Array.isArray),
  temperature: samplingFields.temperature,
});

function checkTopLogprobs(count: number, vocabSize: number): number {
  return count <= vocabSize ? count : s.parse('topLogprobs', s.integer(0, vocabSize), count);
}

/** The settings of a `generate` call, in the form that the addon takes. */
export type Generation = ReturnType<typeof checkGenerate>;

export function checkGenerate(request: GenerateRequest, vocabSize: number, eosTokens: readonly number[]) {
  const checked = s.parse('generate', generateSchema, request);
  const { prompt, adapter, signal, onTokens, ignoreEos, logitBias = {}, ...settings } = checked;
  const biased = Object.keys(logitBias).map((id) => (/^\d+$/.test(id) ? Number(id) : id));
  return {
    ...settings,
    maxTokens: Math.min(settings.maxTokens ?? Infinity, s.INT32_MAX),
    topK: Math.min(Math.max(settings.topK, 0), s.INT32_MAX),
    seed: seedBits(settings.seed),
    stop: [settings.stop ?? []].flat(),
    stopTokens: Int32Array.from([
      ...tokenIds('stopTokens', settings.stopTokens ?? [], vocabSize),
      ...(ignoreEos ? [] : eosTokens),
    ]),
    biasTokens: tokenIds('the keys of logitBias', biased, vocabSize),
    biases: Float32Array.from(Object.values(logitBias)),
    topLogprobs: checkTopLogprobs(settings.topLogprobs, vocabSize),
    streams: onTokens !== undefined,
  };
}

export function checkScore(
  request: ScoreRequest,
  vocabSize: number,
): { completions: (string | Int32Array)[]; temperature: number; topLogprobs: number } {
  const { completions, temperature, topLogprobs } = s.parse('score', scoreSchema, request);
  return {
    completions: Array.from(completions, (completion, i) =>
      typeof completion === 'string' ? completion : tokenIds(`completions[${i}]`, completion, vocabSize),
    ),
    temperature,
    topLogprobs: checkTopLogprobs(topLogprobs, vocabSize),
  };
}
