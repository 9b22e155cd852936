// Checks requests and copies their arguments, before anything is awaited: a call owns its inputs.
import { tokenIds } from '../core/check.js';
import type { GenerateRequest, NewTokens, ScoreRequest } from '../core/policy.js';
import * as s from '../core/schema.js';
import { samplingFields, seedBits } from '../kernels/sampling-options.js';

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

export function checkScore(request: ScoreRequest, vocabSize: number) {
  const { completions, temperature, topLogprobs } = s.parse('score', scoreSchema, request);
  return {
    completions: Array.from(completions, (completion, i) =>
      typeof completion === 'string' ? completion : tokenIds(`completions[${i}]`, completion, vocabSize),
    ),
    temperature,
    topLogprobs: checkTopLogprobs(topLogprobs, vocabSize),
  };
}
