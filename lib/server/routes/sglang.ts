// SGLang's native generation route.
import { randomUUID } from 'node:crypto';
import { tokenIds } from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { COMMON_OPTIONS, fromSnakeKeys, ids } from '../../remote/wire.js';
import { BYTES, enforceReply } from '../admission.js';
import {
  commonFields,
  count,
  flag,
  isIds,
  logprobsFields,
  neutral,
  off,
  on,
  oneOrMore,
  request,
  requestId,
  seed,
} from '../fields.js';
import { type Candidate, type Position, toPositions } from '../logprobs.js';
import { eventStream, jsonText } from '../responses.js';
import {
  type Delta,
  deltaIds,
  type Group,
  joinDeltas,
  type OnDelta,
  sample,
  scorePrompt,
} from '../sampling.js';
import type { App, Service } from '../service.js';

const samplingParams = request({
  ...commonFields,
  n: s.optional(s.count, 1),
  max_new_tokens: s.optional(s.nullable(s.integer(0)), 128),
  min_new_tokens: count,
  sampling_seed: seed,
  stop_token_ids: s.optional(ids, []),
  skip_special_tokens: on,
  no_stop_trim: off,
  spaces_between_special_tokens: flag, // concerns only tokenizers without a tokenizer.json
  custom_params: neutral({}),
});

const isIdsOrBatch = (value: unknown) => isIds(value) || (Array.isArray(value) && value.every(isIds));

const generateBody = request({
  text: s.optional(s.union([s.string, s.list(s.string)], 'a string or a list of strings')),
  input_ids: s.optional(
    s.custom<number[] | number[][]>('a list of token ids, or a list of those', isIdsOrBatch),
  ),
  sampling_params: s.optional(oneOrMore(s.list(samplingParams)), {}),
  lora_path: s.optional(oneOrMore(s.list(s.nullable(s.string))), [null]),
  rid: s.optional(oneOrMore(s.list(requestId))),
  stream: off,
  return_logprob: off,
  logprob_start_len: s.optional(s.integer(-1), -1),
  top_logprobs_num: s.optional(s.integer(0), 0),
  return_text_in_logprobs: off,
  ...logprobsFields,
  image_data: neutral([], ''),
  audio_data: neutral([]),
  video_data: neutral([]),
  token_ids_logprob: neutral([]),
  return_hidden_states: neutral(false),
  return_routed_experts: neutral(false),
  log_metrics: neutral(true),
});

type Body = s.Output<typeof generateBody>;

function readPrompts({ text, input_ids }: Body): { prompts: (string | number[])[]; isBatch: boolean } {
  const given = text ?? input_ids;
  if (given === undefined || (text !== undefined && input_ids)) {
    throw new CoppiceError('INVALID_ARGUMENT', 'text, input_ids: expected exactly one of them');
  }
  if (typeof given === 'string' || isIds(given)) return { prompts: [given], isBatch: false };
  return { prompts: given, isBatch: true };
}

function forPrompt<T>(field: string, list: T[], i: number, prompts: number): T {
  if (list.length === 1 || list.length === prompts) return list[list.length === 1 ? 0 : i];
  throw invalid(field, `one value, or one for each of ${prompts} prompts`, list);
}

function planGroups(service: Service, body: Body, prompts: readonly (readonly number[])[]): Group[] {
  const topLogprobs = service.topCount('top_logprobs_num', body.top_logprobs_num);
  const mode = body.logprobs_mode;
  for (const { stop_token_ids } of body.sampling_params) {
    tokenIds('stop_token_ids', stop_token_ids, service.engine.model.vocabSize);
  }
  return prompts.map((prompt, i) => {
    const params = forPrompt('sampling_params', body.sampling_params, i, prompts.length);
    const lora = forPrompt('lora_path', body.lora_path, i, prompts.length);
    const request = {
      ...fromSnakeKeys(params, COMMON_OPTIONS),
      prompt,
      n: params.n,
      adapter: service.findAdapter(lora ?? undefined, 'lora_path'),
      maxTokens: params.max_new_tokens ?? undefined,
      minTokens: params.min_new_tokens,
      seed: params.sampling_seed,
      stopTokens: params.stop_token_ids,
      topLogprobs,
    };
    const text = { includesStop: params.no_stop_trim, skipsSpecialTokens: params.skip_special_tokens };
    return { request, promptIndex: i, mode, text };
  });
}

function finishFields({ finishReason: type, matched, positions }: Delta) {
  if (type === 'stop') return { type, matched };
  if (type === 'length') return { type, length: positions.length };
  return type && { type, message: 'the request was aborted' };
}

function logprobFields(
  service: Service,
  body: Body,
  prompt: readonly number[],
  input: Position[],
  output: Position[],
) {
  const textOf = (id: number) => (body.return_text_in_logprobs ? service.vocabulary.spell(id) : null);
  const triple = ({ id, logprob }: Candidate) => [logprob, id, textOf(id)];
  const tops = (positions: Position[]) => positions.map(({ top }) => top.map(triple));
  const first = prompt[prompt.length - input.length - 1];
  return {
    logprobs_mode: body.logprobs_mode,
    input_token_logprobs: [[null, first, textOf(first)], ...input.map(triple)],
    output_token_logprobs: output.map(triple),
    ...(body.top_logprobs_num > 0 && {
      input_top_logprobs: [null, ...tops(input)],
      output_top_logprobs: tops(output),
    }),
  };
}

export function addSglangRoutes(app: App, service: Service): void {
  const { engine, admission } = service;

  app.on(['POST', 'PUT'], '/generate', async (c) => {
    const body = await service.body(c, generateBody);
    const { prompts: given, isBatch } = readPrompts(body);
    admission.countSamples(given.map(() => 1)); // before the work of tokenizing
    const prompts = await service.promptIds('input_ids', given);
    const groups = planGroups(service, body, prompts);
    const { rid = [randomUUID()], stream: streams, logprob_start_len: start } = body;
    const requestIds = prompts.map((_, i) => forPrompt('rid', rid, i, prompts.length));
    const sequences = admission.countSamples(groups.map(({ request }) => request.n));
    const scored = body.return_logprob && start >= 0 ? groups.map(({ request }) => request) : [];
    const scoredTokens = scored.reduce(
      (sum, { n, prompt }) => sum + n * Math.max(prompt.length - start, 0),
      0,
    );
    const scoredLogprobs = scoredTokens * (scored[0]?.topLogprobs ?? 0);
    enforceReply(scoredTokens * BYTES.logprob);
    let inputs: Position[][] = [];

    // Each id of a batch can be aborted alone.
    const parts = new Map(rid.length > 1 ? rid.map((id) => [id, new AbortController()]) : []);
    for (const [i, { request }] of groups.entries()) request.signal = parts.get(requestIds[i])?.signal;
    const entry = { response: c.env.outgoing, id: rid.length > 1 ? undefined : rid[0], parts, sequences };

    const run = (onDelta: OnDelta) =>
      admission.admit(entry, (signal) => {
        async function score(): Promise<void> {
          const scores = scored.map(({ prompt, adapter, topLogprobs = 0 }) =>
            scorePrompt(service, prompt, { adapter, topLogprobs, temperature: 1, signal }, start),
          );
          inputs = (await Promise.all(scores)).map((score) => toPositions(score));
        }
        return sample(service, groups, { streams, signal, score, scoredLogprobs }, onDelta);
      });

    const toOutput = (delta: Delta) => {
      const [prompt, input = []] = [prompts[delta.promptIndex], inputs[delta.promptIndex]];
      const meta_info = {
        id: requestIds[delta.promptIndex],
        prompt_tokens: prompt.length,
        completion_tokens: delta.positions.length,
        finish_reason: finishFields(delta),
        weight_version: service.versionLabel(delta.versions.at(-1) ?? engine.version),
        versions: delta.versions,
        ...(body.return_logprob && logprobFields(service, body, prompt, input, delta.positions)),
        ...(body.return_entropy && { entropy: delta.entropy }),
      };
      return { index: delta.index, text: delta.text, output_ids: deltaIds(delta), meta_info };
    };

    if (streams) {
      const samples: Delta[] = [];
      return eventStream(service.settings, (send) =>
        run((delta) => {
          const { index, finishReason } = delta;
          samples[index] = joinDeltas(samples[index], delta); // each event repeats its sample from the start
          // A reader that lags loses nothing but repetitions.
          if (finishReason || !c.env.outgoing.writableNeedDrain) send(toOutput(samples[index]));
        }),
      );
    }
    const outputs: string[] = [];
    await run((delta) => outputs.push(JSON.stringify(toOutput(delta))));
    return jsonText(c, isBatch || sequences > 1 ? `[${outputs.join()}]` : outputs[0]);
  });
}
