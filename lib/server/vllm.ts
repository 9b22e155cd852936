// What vLLM's three generation routes share: their options, and the reply around their choices.
import { randomUUID } from 'node:crypto';
import { tokenIds } from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { COMMON_OPTIONS, fromSnakeKeys, ids } from '../remote/wire.js';
import { BYTES, enforceReply } from './admission.js';
import {
  commonFields,
  count,
  flag,
  logprobsFields,
  neutral,
  off,
  request,
  requestId,
  seed,
  text,
} from './fields.js';
import { promptLogprobs, RANKED } from './logprobs.js';
import { eventStream, jsonText } from './responses.js';
import { type Delta, deltaIds, type Group, type PromptScoring, sample, scorePrompt } from './sampling.js';
import type { RouteContext, Service } from './service.js';

/** The engine gets `allowed_token_ids` as a bias for every other token, once for each call. */
const MAX_BIASES = 2 ** 22;

export const samplingFields = {
  ...commonFields,
  ...logprobsFields,
  n: s.optional(s.count, 1),
  seed,
  min_tokens: count,
  stop_token_ids: s.optional(ids),
  allowed_token_ids: s.optional(ids),
  include_stop_str_in_output: off,
  skip_special_tokens: flag,
  spaces_between_special_tokens: flag, // concerns only tokenizers without a tokenizer.json
  prompt_logprobs: count,
  best_of: neutral(1),
  use_beam_search: neutral(false),
  length_penalty: neutral(1),
  bad_words: neutral([]),
  watermarking: neutral(false),
  routed_experts_prompt_start: count, // no model here has experts
};

export const requestFields = {
  model: text,
  request_id: s.optional(requestId),
  stream: off,
  stream_options: s.optional(
    request({
      include_usage: flag,
      continuous_usage_stats: neutral(false),
      include_obfuscation: neutral(false),
    }),
  ),
  cache_salt: text, // a cache hit never changes a result
  priority: neutral(0),
};

export const openAiFields = {
  ...samplingFields,
  ...requestFields,
  return_token_ids: flag,
  return_tokens_as_token_ids: off,
  return_token_offsets: neutral(false),
  user: text,
  response_format: neutral({ type: 'text' }),
};

type Options = s.OutputOf<typeof samplingFields & typeof requestFields>;

export interface Plan {
  options: Options;
  prompts: readonly (readonly number[])[];
  /** Null for no limit. */
  maxTokens: number | null;
  topLogprobs: number;
}

function makeLogitBias(options: Options, vocabSize: number, calls: number): Options['logit_bias'] {
  const { allowed_token_ids: given, logit_bias: bias } = options;
  if (!given) return bias;
  if (given.length === 0) throw invalid('allowed_token_ids', 'at least one id', given);
  const most = Math.ceil(MAX_BIASES / vocabSize);
  if (calls > most) {
    const message = `allowed_token_ids: expected at most ${most} prompts or seeded samples with it, got ${calls}`;
    throw new CoppiceError('LIMIT_EXCEEDED', message);
  }
  const allowed = new Set(tokenIds('allowed_token_ids', given, vocabSize));
  const banning = { ...bias };
  for (let id = 0; id < vocabSize; id++) if (!allowed.has(id)) banning[id] = -Infinity;
  return banning;
}

/** As in vLLM, sample i of a seeded request is the single sample of seed + i. */
function planGroups(service: Service, { options, prompts, maxTokens, topLogprobs }: Plan): Group[] {
  const { n, seed: first, logprobs_mode: mode, min_tokens: minTokens = 0 } = options;
  const { vocabSize } = service.engine.model;
  if (minTokens > (maxTokens ?? Infinity)) throw invalid('min_tokens', 'at most max_tokens', minTokens);
  const isSeeded = first !== undefined && first !== -1n; // to vLLM, -1 is no seed
  const draws = !isSeeded
    ? [{ n }]
    : Array.from({ length: n }, (_, i) => ({ n: 1, seed: first + BigInt(i) }));
  const shared = {
    ...fromSnakeKeys(options, COMMON_OPTIONS),
    adapter: service.findAdapter(options.model),
    logitBias: makeLogitBias(options, vocabSize, prompts.length * draws.length),
    stopTokens: tokenIds('stop_token_ids', options.stop_token_ids ?? [], vocabSize),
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

/** What is known of a prompt, in the fields that a reply has for it. */
export interface PromptFields {
  prompt_token_ids?: readonly number[];
  prompt_logprobs?: object;
}

type Scoring = Pick<PromptScoring, 'adapter' | 'signal'>;

export interface Format {
  idPrefix: string;
  /** The `object` of a whole reply, and of an event. */
  objects: [whole: string, chunk: string];
  returnsIds: boolean | undefined;
  /** A route with one prompt describes it beside the choices. */
  promptIn: 'choice' | 'reply';
  /** Whether each choice repeats its prompt, and whether with top logprobs. */
  echoes?: boolean;
  echoesLogprobs?: boolean;
  /** Runs beside generation, and ends before the first `choice`. */
  prepare?(scoring: Scoring): Promise<void>;
  /** Streamed before a choice's first delta. */
  opening?: object;
  /** The route's own fields of a choice. */
  choice(delta: Delta): object;
}

function choiceFields({ options }: Plan, { returnsIds }: Format, delta: Delta) {
  const { index, finishReason, matched, entropy, versions } = delta;
  const isEos = typeof matched === 'number' && !options.stop_token_ids?.includes(matched);
  return {
    index,
    finish_reason: finishReason,
    stop_reason: isEos ? null : matched,
    ...(returnsIds && { token_ids: deltaIds(delta), versions }),
    ...(options.return_entropy && { entropy }),
  };
}

export async function reply(
  c: RouteContext,
  service: Service,
  plan: Plan,
  format: Format,
): Promise<Response> {
  const { options, prompts } = plan;
  const { admission, vocabulary } = service;
  const { request_id: id = `${format.idPrefix}-${randomUUID()}`, stream: streams } = options;
  const sequences = admission.countSamples(prompts.map(() => options.n));
  const header = {
    id,
    request_id: id,
    object: format.objects[streams ? 1 : 0],
    created: Math.floor(Date.now() / 1000),
    model: options.model ?? service.name,
    logprobs_mode: options.logprobs_mode,
    ...(options.prompt_logprobs !== undefined && { prompt_logprobs_mode: 'raw' }),
  };

  const prompt_tokens = prompts.reduce((sum, prompt) => sum + prompt.length, 0);
  const promptTop = service.topCount('prompt_logprobs', options.prompt_logprobs);
  const copies = format.promptIn === 'choice' ? options.n : 1;
  const scoredLogprobs =
    copies * prompt_tokens * (promptTop + (format.echoesLogprobs ? plan.topLogprobs : 0));
  const isScored = options.prompt_logprobs !== undefined || format.echoesLogprobs;
  const tokenBytes = isScored ? BYTES.scoredToken : format.returnsIds || format.echoes ? BYTES.id : 0;
  enforceReply(copies * prompt_tokens * tokenBytes);

  async function describePrompt(prompt: readonly number[], scoring: Scoring) {
    const described: PromptFields = format.returnsIds ? { prompt_token_ids: prompt } : {};
    if (options.prompt_logprobs === undefined) return described;
    const score = await scorePrompt(service, prompt, {
      ...scoring,
      temperature: 1,
      topLogprobs: Math.min(Math.max(promptTop, RANKED), service.engine.model.vocabSize),
    });
    return { ...described, prompt_logprobs: promptLogprobs(score, promptTop, vocabulary) };
  }

  /** Resolves with the usage. */
  const run = (onChoice: (choice: { index: number }, beside: PromptFields) => void) =>
    admission.admit({ response: c.env.outgoing, id, sequences }, async (signal) => {
      const groups = planGroups(service, plan);
      const scoring = { adapter: service.findAdapter(options.model), signal };
      let described: PromptFields[] = [];
      async function score(): Promise<void> {
        [described] = await Promise.all([
          Promise.all(prompts.map((prompt) => describePrompt(prompt, scoring))),
          format.prepare?.(scoring),
        ]);
      }
      let completion_tokens = 0;
      await sample(service, groups, { streams, signal, score, scoredLogprobs }, (delta) => {
        completion_tokens += delta.positions.length;
        const opens = streams && delta.isFirst && format.opening;
        const prompt = delta.isFirst ? described[delta.promptIndex] : {};
        if (opens) onChoice({ ...opens, index: delta.index }, prompt);
        const choice = { ...choiceFields(plan, format, delta), ...format.choice(delta) };
        if (format.promptIn === 'reply') onChoice(choice, opens ? {} : prompt);
        else onChoice({ ...choice, ...prompt }, {});
      });
      return { prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens };
    });

  if (streams) {
    return eventStream(service.settings, async (send) => {
      const usage = await run((choice, beside) => send({ ...header, ...beside, choices: [choice] }));
      if (options.stream_options?.include_usage) send({ ...header, choices: [], usage });
    });
  }
  const choices: string[] = [];
  const usage = await run((choice, beside) => {
    choices[choice.index] = JSON.stringify(choice);
    Object.assign(header, beside);
  });
  return jsonText(c, `${JSON.stringify({ ...header, usage }).slice(0, -1)},"choices":[${choices.join()}]}`);
}
