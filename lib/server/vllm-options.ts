// The sampling options that vLLM's three generation routes share.
import { z } from 'zod';
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { logprobsMode } from './logprobs.js';
import type { Group } from './sampling.js';
import { count, fields, ids, knobFields, knobsOf, neutral, positive, requestId, seed } from './schema.js';
import type { Service } from './service.js';

/** The engine gets `allowed_token_ids` as a bias for every other token, once for each call. */
const MAX_BIASES = 2 ** 22;

export const samplingFields = {
  ...knobFields,
  n: positive.default(1),
  // To vLLM, -1 is no seed.
  seed: seed.transform((value) => (value === -1n ? undefined : value)).optional(),
  min_tokens: count.optional(),
  stop_token_ids: ids.optional(),
  allowed_token_ids: ids.optional(),
  include_stop_str_in_output: z.boolean().default(false),
  skip_special_tokens: z.boolean().optional(),
  spaces_between_special_tokens: z.boolean().optional(), // concerns only tokenizers without a tokenizer.json
  prompt_logprobs: count.optional(),
  logprobs_mode: logprobsMode,
  return_entropy: z.boolean().optional(),
  best_of: neutral(1),
  use_beam_search: neutral(false),
  length_penalty: neutral(1),
  bad_words: neutral([]),
  watermarking: neutral(false),
  routed_experts_prompt_start: count.optional(), // no model here has experts
};

export const requestFields = {
  model: z.string().optional(),
  request_id: requestId.optional(),
  stream: z.boolean().default(false),
  stream_options: fields({
    include_usage: z.boolean().optional(),
    continuous_usage_stats: neutral(false),
    include_obfuscation: neutral(false),
  }).optional(),
  cache_salt: z.string().optional(), // a cache hit never changes a result
  priority: neutral(0),
};

export const openAiFields = {
  ...samplingFields,
  ...requestFields,
  return_token_ids: z.boolean().optional(),
  return_tokens_as_token_ids: z.boolean().default(false),
  return_token_offsets: neutral(false),
  user: z.string().optional(),
  response_format: neutral({ type: 'text' }),
};

export type SamplingFields = z.infer<z.ZodObject<typeof samplingFields>>;
export type RequestFields = z.infer<z.ZodObject<typeof requestFields>>;

export interface Plan {
  options: SamplingFields & RequestFields;
  prompts: readonly (readonly number[])[];
  /** Null for no limit. */
  maxTokens: number | null;
  topLogprobs: number;
}

function biasOf(options: SamplingFields, vocabSize: number, calls: number): SamplingFields['logit_bias'] {
  const { allowed_token_ids: given, logit_bias: bias } = options;
  if (!given) return bias;
  if (given.length === 0) throw invalid('allowed_token_ids', 'at least one id', given);
  const most = Math.ceil(MAX_BIASES / vocabSize);
  if (calls > most) {
    const message = `allowed_token_ids: expected at most ${most} prompts or seeded samples with it, got ${calls}`;
    throw new CoppiceError('LIMIT_EXCEEDED', message);
  }
  const allowed = new Set(check.tokenIds('allowed_token_ids', given, vocabSize));
  const banning = { ...bias };
  for (let id = 0; id < vocabSize; id++) if (!allowed.has(id)) banning[id] = -Infinity;
  return banning;
}

/** As in vLLM, sample i of a seeded request is the single sample of seed + i. */
export function groupsOf(service: Service, { options, prompts, maxTokens, topLogprobs }: Plan): Group[] {
  const { n, seed: first, logprobs_mode: mode, min_tokens: minTokens = 0 } = options;
  const { vocabSize } = service.engine.model;
  if (mode === 'sampling' && topLogprobs > 0) {
    throw invalid('logprobs_mode', "'tempered' or 'raw', since the likeliest tokens are asked for", mode);
  }
  if (minTokens > (maxTokens ?? Infinity)) throw invalid('min_tokens', 'at most max_tokens', minTokens);
  const draws =
    first === undefined ? [{ n }] : Array.from({ length: n }, (_, i) => ({ n: 1, seed: first + BigInt(i) }));
  const shared = {
    ...knobsOf(options),
    adapter: service.adapterOf(options.model),
    logitBias: biasOf(options, vocabSize, prompts.length * draws.length),
    stopTokens: check.tokenIds('stop_token_ids', options.stop_token_ids ?? [], vocabSize),
    maxTokens: maxTokens ?? undefined,
    minTokens,
    topLogprobs,
  };
  const text = {
    includesStop: options.include_stop_str_in_output,
    skipsSpecialTokens: options.skip_special_tokens ?? true,
  };
  return prompts.flatMap((prompt, promptIndex) =>
    draws.map((draw) => ({ request: { ...shared, ...draw, prompt }, promptIndex, mode, text })),
  );
}
