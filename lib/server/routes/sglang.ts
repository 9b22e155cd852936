// SGLang's native generation route.
import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { concat } from '../coalesce.js';
import { eventStream } from '../events.js';
import { floats } from '../floats.js';
import { BYTES, enforceReply } from '../limits.js';
import { type Candidate, logprobsMode, type Position, positionsOf } from '../logprobs.js';
import { type Group, idsOf, type OnPiece, type Piece, sample, scorePrompt } from '../sampling.js';
import {
  count,
  fields,
  ids,
  isIds,
  knobFields,
  knobsOf,
  neutral,
  oneOrMore,
  positive,
  requestId,
  seed,
} from '../schema.js';
import type { App, Service } from '../service.js';

const samplingParams = fields({
  ...knobFields,
  n: positive.default(1),
  max_new_tokens: count.nullable().default(128),
  min_new_tokens: count.optional(),
  sampling_seed: seed.optional(),
  stop_token_ids: ids.default([]),
  skip_special_tokens: z.boolean().default(true),
  no_stop_trim: z.boolean().default(false),
  spaces_between_special_tokens: z.boolean().optional(), // concerns only tokenizers without a tokenizer.json
  custom_params: neutral({}),
});

const generateBody = fields({
  text: z.union([z.string(), z.array(z.string())], 'a string or a list of strings').optional(),
  input_ids: z
    .custom<number[] | number[][]>(
      (value) => isIds(value) || (Array.isArray(value) && value.every(isIds)),
      'a list of token ids, or a list of those',
    )
    .optional(),
  sampling_params: oneOrMore(samplingParams).prefault({}),
  lora_path: oneOrMore(z.string().nullable()).default([null]),
  rid: oneOrMore(requestId).optional(),
  stream: z.boolean().default(false),
  return_logprob: z.boolean().default(false),
  logprob_start_len: z.int().min(-1, 'at least -1').default(-1),
  top_logprobs_num: count.default(0),
  return_text_in_logprobs: z.boolean().default(false),
  logprobs_mode: logprobsMode,
  return_entropy: z.boolean().optional(),
  image_data: neutral([], ''),
  audio_data: neutral([]),
  video_data: neutral([]),
  token_ids_logprob: neutral([]),
  return_hidden_states: neutral(false),
  return_routed_experts: neutral(false),
  log_metrics: neutral(true),
});

type Body = z.output<typeof generateBody>;

function promptsOf({ text, input_ids }: Body): { prompts: (string | number[])[]; isBatch: boolean } {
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

function groupsOf(service: Service, body: Body, prompts: readonly (readonly number[])[]): Group[] {
  const topLogprobs = service.topCount('top_logprobs_num', body.top_logprobs_num);
  const mode = body.logprobs_mode;
  if (mode === 'sampling' && topLogprobs > 0) {
    throw invalid('logprobs_mode', "'tempered' or 'raw', since top_logprobs_num is set", mode);
  }
  for (const { stop_token_ids } of body.sampling_params) {
    check.tokenIds('stop_token_ids', stop_token_ids, service.engine.model.vocabSize);
  }
  return prompts.map((prompt, i) => {
    const params = forPrompt('sampling_params', body.sampling_params, i, prompts.length);
    const request = {
      ...knobsOf(params),
      prompt,
      n: params.n,
      adapter: service.adapterOf(
        forPrompt('lora_path', body.lora_path, i, prompts.length) ?? undefined,
        'lora_path',
      ),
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

/** Each event repeats its sample from the start. */
function joined(earlier: Piece | undefined, piece: Piece): Piece {
  if (!earlier) return piece;
  return {
    ...piece,
    text: earlier.text + piece.text,
    positions: [...earlier.positions, ...piece.positions],
    entropy: concat(Float32Array, [earlier.entropy, piece.entropy]),
    versions: concat(Int32Array, [earlier.versions, piece.versions]),
  };
}

function finishOf({ finishReason: type, matched, positions }: Piece) {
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
  const { engine, traffic } = service;

  app.on(['POST', 'PUT'], '/generate', async (c) => {
    const body = await service.body(c, generateBody);
    const { prompts: given, isBatch } = promptsOf(body);
    traffic.countSamples(given.map(() => 1)); // before the work of tokenizing
    const prompts = await service.promptIds('input_ids', given);
    const groups = groupsOf(service, body, prompts);
    const { rid = [randomUUID()], stream: streams, logprob_start_len: start } = body;
    const requestIds = prompts.map((_, i) => forPrompt('rid', rid, i, prompts.length));
    const sequences = traffic.countSamples(groups.map(({ request }) => request.n));
    const scored = body.return_logprob && start >= 0 ? groups.map(({ request }) => request) : [];
    const scoredLogprobs = scored.reduce(
      (sum, { n, prompt, topLogprobs = 0 }) => sum + n * Math.max(prompt.length - start, 0) * topLogprobs,
      0,
    );
    enforceReply(
      scored.reduce((sum, { n, prompt }) => sum + n * Math.max(prompt.length - start, 0), 0) * BYTES.logprob,
    );
    let inputs: Position[][] = [];

    // Each id of a batch can be aborted alone.
    const parts = new Map(rid.length > 1 ? rid.map((id) => [id, new AbortController()]) : []);
    for (const [i, { request }] of groups.entries()) request.signal = parts.get(requestIds[i])?.signal;
    const ticket = { response: c.env.outgoing, id: rid.length > 1 ? undefined : rid[0], parts, sequences };

    const run = (onPiece: OnPiece) =>
      traffic.admit(ticket, (signal) => {
        async function score(): Promise<void> {
          const scores = scored.map(({ prompt, adapter, topLogprobs = 0 }) =>
            scorePrompt(service, prompt, { adapter, topLogprobs, temperature: 1, signal }, start),
          );
          inputs = (await Promise.all(scores)).map((score) => positionsOf(score));
        }
        return sample(service, groups, { streams, signal, score, scoredLogprobs }, onPiece);
      });

    const outputOf = (piece: Piece) => {
      const [prompt, input = []] = [prompts[piece.promptIndex], inputs[piece.promptIndex]];
      const meta_info = {
        id: requestIds[piece.promptIndex],
        prompt_tokens: prompt.length,
        completion_tokens: piece.positions.length,
        finish_reason: finishOf(piece),
        weight_version: service.labelOf(piece.versions.at(-1) ?? engine.version),
        versions: Array.from(piece.versions),
        ...(body.return_logprob && logprobFields(service, body, prompt, input, piece.positions)),
        ...(body.return_entropy && { entropy: floats(piece.entropy) }),
      };
      return { index: piece.index, text: piece.text, output_ids: idsOf(piece), meta_info };
    };

    if (streams) {
      const samples: Piece[] = [];
      return eventStream((send) =>
        run((piece) => {
          const { index, finishReason } = piece;
          samples[index] = joined(samples[index], piece);
          // A reader that lags loses nothing but repetitions.
          if (finishReason || !c.env.outgoing.writableNeedDrain) send(outputOf(samples[index]));
        }),
      );
    }
    const outputs: string[] = [];
    await run((piece) => outputs.push(JSON.stringify(outputOf(piece))));
    const json = isBatch || sequences > 1 ? `[${outputs.join()}]` : outputs[0];
    return c.body(json, 200, { 'Content-Type': 'application/json' });
  });
}
