// SGLang's native generation route.

import { randomUUID } from 'node:crypto';
import { tokenIds } from '../../core/check.js';
import { badOptions, invalid } from '../../core/errors.js';
import { sumBy } from '../../core/lists.js';
import * as s from '../../core/schema.js';
import { COMMON_OPTIONS, fromSnakeKeys, ids } from '../../remote/wire.js';
import { BYTES, enforceReply } from '../admission.js';
import * as f from '../fields.js';
import { type Candidate, type Position, toPositions } from '../logprobs.js';
import { eventStream, jsonText } from '../responses.js';
import { appendDelta, type Delta, deltaIds, type Group, sample, scorePrompt } from '../sampling.js';
import type { App, Service } from '../service.js';

const samplingParams = f.request({
  ...f.commonFields,
  n: s.optional(s.count, 1),
  max_new_tokens: s.optional(s.nullable(s.integer(0)), 128),
  min_new_tokens: f.count,
  sampling_seed: f.seed,
  stop_token_ids: s.optional(ids, []),
  skip_special_tokens: f.on,
  no_stop_trim: f.off,
  spaces_between_special_tokens: f.flag, // concerns only tokenizers without a tokenizer.json
  custom_params: f.neutral({}),
});

const isIdsOrBatch = (value: unknown) => f.isIds(value) || (Array.isArray(value) && value.every(f.isIds));

const isPathOrNull = (path: unknown) => path === null || typeof path === 'string';
const loraPaths = s.longList<string | null>('a list', 'a string', isPathOrNull);

const generateBody = f.request({
  text: s.optional(s.union([s.string, f.strings], 'a string or a list of strings')),
  input_ids: s.optional(s.custom<number[] | number[][]>('token ids, or lists of them', isIdsOrBatch)),
  sampling_params: s.optional(f.oneOrMore(s.list(samplingParams)), {}),
  lora_path: s.optional(f.oneOrMore(loraPaths), [null]),
  rid: s.optional(f.oneOrMore(s.list(f.requestId))),
  stream: f.off,
  return_logprob: f.off,
  logprob_start_len: s.optional(s.integer(-1), -1),
  top_logprobs_num: s.optional(s.integer(0), 0),
  return_text_in_logprobs: f.off,
  ...f.logprobsFields,
  image_data: f.neutral([], ''),
  audio_data: f.neutral([]),
  video_data: f.neutral([]),
  token_ids_logprob: f.neutral([]),
  return_hidden_states: f.neutral(false),
  return_routed_experts: f.neutral(false),
  log_metrics: f.neutral(true),
});

type Body = s.Output<typeof generateBody>;

function readPrompts({ text, input_ids }: Body): { prompts: (string | number[])[]; isBatch: boolean } {
  const given = text ?? input_ids;
  if (given === undefined || (text !== undefined && input_ids)) {
    throw badOptions('text, input_ids: expected exactly one of them');
  }
  if (typeof given === 'string' || f.isIds(given)) return { prompts: [given], isBatch: false };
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

/** `input` is the end of the prompt, as far as its logprobs were asked for. */
type ScoredPrompt = { prompt: readonly number[]; input: Position[] };

function logprobFields(service: Service, body: Body, { prompt, input }: ScoredPrompt, output: Position[]) {
  const spell = (id: number) => (body.return_text_in_logprobs ? service.vocabulary.spell(id) : null);
  const triple = ({ id, logprob }: Candidate) => [logprob, id, spell(id)];
  const tops = (positions: Position[]) => positions.map(({ top }) => top.map(triple));
  const first = prompt[prompt.length - input.length - 1];
  return {
    logprobs_mode: body.logprobs_mode,
    input_token_logprobs: [[null, first, spell(first)], ...input.map(triple)],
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
    const isScored = body.return_logprob && start >= 0;
    const scoredTokens = isScored
      ? sumBy(groups, ({ request: { n, prompt } }) => n * Math.max(prompt.length - start, 0))
      : 0;
    const scoredLogprobs = scoredTokens * (groups.at(0)?.request.topLogprobs ?? 0);
    enforceReply(scoredTokens * BYTES.logprob);
    const score = (signal: AbortSignal) =>
      groups.map(async ({ request: { prompt, adapter, topLogprobs } }) => {
        const options = { adapter, topLogprobs, temperature: 1, signal };
        return {
          prompt,
          input: isScored ? toPositions(await scorePrompt(service, prompt, options, start)) : [],
        };
      });

    // Each id of a batch can be aborted alone.
    const parts = new Map(rid.length > 1 ? rid.map((id) => [id, new AbortController()]) : []);
    for (const [i, { request }] of groups.entries()) request.signal = parts.get(requestIds[i])?.signal;
    const [response, id] = [c.env.outgoing, rid.length > 1 ? undefined : rid[0]];
    const sampling = { response, id, parts, sequences, groups, streams, score, scoredLogprobs };

    const toOutput = (delta: Delta, scored: ScoredPrompt) => {
      const meta_info = {
        id: requestIds[delta.promptIndex],
        prompt_tokens: scored.prompt.length,
        completion_tokens: delta.positions.length,
        finish_reason: finishFields(delta),
        weight_version: service.versionLabel(delta.versions.at(-1) ?? engine.version),
        versions: delta.versions,
        ...(body.return_logprob && logprobFields(service, body, scored, delta.positions)),
        ...(body.return_entropy && { entropy: delta.entropy }),
      };
      return { index: delta.index, text: delta.text, output_ids: deltaIds(delta), meta_info };
    };

    if (streams) {
      const samples = new Map<number, Delta>();
      return eventStream(response, service.settings, (send) =>
        sample(service, sampling, (delta, scored) => {
          const soFar = appendDelta(samples, delta); // each event repeats its sample from the start
          // A reader that lags loses nothing but repetitions.
          if (delta.finishReason || !response.writableNeedDrain) send(toOutput(soFar, scored));
        }),
      );
    }
    const outputs: string[] = [];
    await sample(service, sampling, (delta, scored) => outputs.push(JSON.stringify(toOutput(delta, scored))));
    return jsonText(c, isBatch || sequences > 1 ? `[${outputs.join()}]` : outputs[0]);
  });
}
