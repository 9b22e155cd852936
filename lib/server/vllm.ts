// What vLLM's three generation routes share: their options, and the reply around their choices.
import { randomUUID } from 'node:crypto';
import { tokenIds } from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { COMMON_OPTIONS, fromSnakeKeys, ids } from '../remote/wire.js';
import { BYTES, enforceReply } from './admission.js';
import * as f from './fields.js';
import { type Position, promptLogprobs, RANKED, toPositions } from './logprobs.js';
import { eventStream, jsonText } from './responses.js';
import { type Delta, deltaIds, type Group, sample, scorePrompt } from './sampling.js';
import type { RouteContext, Service } from './service.js';

/** The engine gets `allowed_token_ids` as a bias for every other token, once for each call. */
const MAX_BIASES = 2 ** 22;

export const samplingFields = {
  ...f.commonFields,
  ...f.logprobsFields,
  n: s.optional(s.count, 1),
  seed: f.seed,
  min_tokens: f.count,
  stop_token_ids: s.optional(ids),
  allowed_token_ids: s.optional(ids),
  include_stop_str_in_output: f.off,
  skip_special_tokens: f.flag,
  spaces_between_special_tokens: f.flag, // concerns only tokenizers without a tokenizer.json
  prompt_logprobs: f.count,
  best_of: f.neutral(1),
  use_beam_search: f.neutral(false),
  length_penalty: f.neutral(1),
  bad_words: f.neutral([]),
  watermarking: f.neutral(false),
  routed_experts_prompt_start: f.count, // no model here has experts
};

export const requestFields = {
  model: f.text,
  request_id: s.optional(f.requestId),
  stream: f.off,
  stream_options: s.optional(
    f.request({
      include_usage: f.flag,
      continuous_usage_stats: f.neutral(false),
      include_obfuscation: f.neutral(false),
    }),
  ),
  cache_salt: f.text, // a cache hit never changes a result
  priority: f.neutral(0),
};

export const openAiFields = {
  ...samplingFields,
  ...requestFields,
  return_token_ids: f.flag,
  return_tokens_as_token_ids: f.off,
  return_token_offsets: f.neutral(false),
  user: f.text,
  response_format: f.neutral({ type: 'text' }),
};

type Options = s.OutputOf<typeof samplingFields & typeof requestFields>;

/** A request to one of the routes, and what that route does in its own way. */
export interface Plan {
  options: Options;
  prompts: readonly (readonly number[])[];
  /** Null or undefined for no limit. */
  maxTokens: number | null | undefined;
  topLogprobs: number;
  idPrefix: string;
  /** The `object` of a whole reply, and of an event. */
  objects: [whole: string, chunk: string];
  returnsIds: boolean | undefined;
  /** A route with one prompt describes it beside the choices. */
  promptIn: 'choice' | 'reply';
  /** What each choice repeats of its prompt. */
  echo?: 'text' | 'logprobs';
  /** Streamed before a choice's first delta. */
  opening?: object;
  /** The route's own fields of a choice. `echoed` is its prompt after the first token, if `echo` is 'logprobs'. */
  choice(delta: Delta, echoed: Position[]): object;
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

/** What a reply says about a prompt: `fields` under their own names, and what `Plan.choice` gets. */
async function describePrompt(service: Service, plan: Plan, prompt: readonly number[], signal: AbortSignal) {
  const { model, prompt_logprobs: count, logprobs_mode: mode, temperature } = plan.options;
  const adapter = service.findAdapter(model);
  const score = (temperature: number, topLogprobs: number) =>
    scorePrompt(service, prompt, { adapter, signal, temperature, topLogprobs });
  const bounded = (top: number) => Math.min(top, service.engine.model.vocabSize);
  const [ranked, echoed] = await Promise.all([
    count === undefined ? undefined : score(1, bounded(Math.max(count, RANKED))),
    plan.echo === 'logprobs' && score(mode === 'raw' ? 1 : temperature, plan.topLogprobs),
  ]);
  const fields = {
    prompt_token_ids: plan.returnsIds ? prompt : undefined,
    prompt_logprobs: ranked && promptLogprobs(ranked, bounded(count ?? 0), service.vocabulary),
  };
  return { fields, echoed: echoed ? toPositions(echoed) : [] };
}

function choiceFields({ options, returnsIds }: Plan, delta: Delta) {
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

export async function reply(c: RouteContext, service: Service, plan: Plan): Promise<Response> {
  const { options, prompts, promptIn, echo } = plan;
  const { request_id: id = `${plan.idPrefix}-${randomUUID()}`, stream: streams } = options;
  const response = c.env.outgoing;
  const sequences = service.admission.countSamples(prompts.map(() => options.n));
  const header = {
    id,
    request_id: id,
    object: plan.objects[streams ? 1 : 0],
    created: Math.floor(Date.now() / 1000),
    model: options.model ?? service.name,
    logprobs_mode: options.logprobs_mode,
    ...(options.prompt_logprobs !== undefined && { prompt_logprobs_mode: 'raw' }),
  };

  const prompt_tokens = prompts.reduce((sum, prompt) => sum + prompt.length, 0);
  const promptTop = service.topCount('prompt_logprobs', options.prompt_logprobs);
  const repeated = prompt_tokens * (promptIn === 'choice' ? options.n : 1);
  const scoredLogprobs = repeated * (promptTop + (echo === 'logprobs' ? plan.topLogprobs : 0));
  if (options.prompt_logprobs !== undefined || echo === 'logprobs')
    enforceReply(repeated * BYTES.scoredToken);
  else if (plan.returnsIds || echo) enforceReply(repeated * BYTES.id);

  const groups = planGroups(service, plan);
  const score = (signal: AbortSignal) =>
    prompts.map((prompt) => describePrompt(service, plan, prompt, signal));
  const sampling = { response, id, sequences, groups, streams, score, scoredLogprobs };

  /** Resolves with the usage. */
  async function run(onChoice: (choice: { index: number }, beside?: object) => void) {
    let completion_tokens = 0;
    await sample(service, sampling, (delta, { fields, echoed }) => {
      completion_tokens += delta.positions.length;
      const opens = streams && delta.isFirst && plan.opening;
      if (opens) onChoice({ ...opens, index: delta.index }, fields);
      const prompt = delta.isFirst && !opens ? fields : undefined;
      const choice = { ...choiceFields(plan, delta), ...plan.choice(delta, echoed) };
      if (promptIn === 'reply') onChoice(choice, prompt);
      else onChoice({ ...choice, ...prompt });
    });
    return { prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens };
  }

  if (streams) {
    return eventStream(response, service.settings, async (send) => {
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
