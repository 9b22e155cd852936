// SGLang's /generate.
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
import type { Http } from './http.js';
import { type ServedModel, weightsLabel } from './model-card.js';
import { trialParams, unsupported } from './protocol.js';
import { finishReason, isId, natural, type Reply, toLogprob } from './reply.js';
import { commonFields, type Dialect, type Position } from './third-party.js';

/** Below it, SGLang is greedy. */
const MIN_TEMPERATURE = 1e-6;

/** Older releases end a sample this far before the end of the context, whatever was asked. */
export const SGLANG_MARGIN = 2;

export async function sglang(http: Http, card: ServedModel, signal: AbortSignal): Promise<Dialect> {
  // Both routes were renamed, and a router may have none. Only the second follows updates of the weights.
  const server = await http.getAny(['/server_info', '/get_server_info'], signal);
  const loaded = await http.getAny(['/model_info', '/get_model_info'], signal);
  const told = (key: string) => [loaded?.at(key), server?.at(key)].find((found) => found?.value != null);
  const cached = told('max_req_len') ?? told('max_total_num_tokens');
  const model = {
    ...card,
    // The card has the served name in place of the path, and the model's context even if the cache holds less.
    root: told('model_path')?.read(s.string) ?? card.root,
    contextLength: Math.min(card.contextLength, cached?.read(natural) ?? Infinity),
    label: weightsLabel(told('weight_version')?.value),
  };
  const ignoresSeeds = told('enable_deterministic_inference')?.value !== true;

  async function generate(ids: Int32Array, fields: object, signal: AbortSignal): Promise<Reply> {
    const adapter = model.adapter === null ? undefined : model.id;
    const body = { input_ids: [...ids], return_logprob: true, lora_path: adapter, ...fields };
    const reply = await http.post('/generate', body, signal);
    if (reply.at('meta_info', 'finish_reason', 'type').value === 'abort') return reply;
    const seen = reply.at('meta_info', 'prompt_tokens').read(s.integer(0, ids.length));
    if (seen === ids.length) return reply;
    const message = `the prompt has ${ids.length} tokens, and ${http.root} cut it to a context length of ${seen}`;
    throw new CoppiceError('CONTEXT_LENGTH', message);
  }

  return {
    name: 'SGLang',
    model,
    // It edits the logits before its sampler sees them. 'raw' is SGLANG_RETURN_ORIGINAL_LOGPROB.
    modes: { raw: ['edits'], tempered: ['edits', 'temperature'] },
    advice: 'By default it gives the logprobs without penalties, and the sampling logprobs without filters',
    reserve: 1,

    checkParams(params) {
      if (params.temperature > 0 && params.temperature < MIN_TEMPERATURE) {
        throw unsupported('temperature', `SGLang takes 0, or at least ${MIN_TEMPERATURE}`);
      }
      if (params.repetitionPenalty !== 1) {
        throw unsupported('repetitionPenalty', 'some releases of SGLang accept it and do not apply it');
      }
      if (params.ignoreEos && params.stopTokens.length > 0) {
        throw unsupported('stopTokens', 'SGLang ignores them along with the EOS');
      }
      if (params.minTokens > 0 && params.stop.length > 0) {
        throw unsupported('minTokens', 'SGLang may end a sample at a stop string before it');
      }
      return [
        ignoresSeeds &&
          params.temperature > 0 &&
          'SGLang ignores seeds without --enable-deterministic-inference, so a repeat may give other samples',
        params.topK > 0 &&
          params.topP < 1 &&
          'SGLang measures top-p over the whole vocabulary and not within top-k, so it may keep more tokens',
      ].filter((note) => note !== false);
    },

    async sample(prompt, params, seed, signal) {
      const sampling_params = {
        ...commonFields(params),
        sampling_seed: seed,
        max_new_tokens: params.maxTokens,
        min_new_tokens: params.minTokens,
        no_stop_trim: false,
      };
      const fields = { sampling_params, logprob_start_len: -1, top_logprobs_num: params.topLogprobs };
      const reply = await generate(prompt, fields, signal);
      const meta = reply.at('meta_info');
      const reason = meta.at('finish_reason', 'type').read(finishReason);
      const matched = meta.at('finish_reason', 'matched').value;
      if (matched === 'NaN happened' && !params.stop.includes(matched)) {
        throw new CoppiceError('NON_FINITE', `${http.root} met NaN in the logits`);
      }
      // An abort in the queue leaves these fields out.
      const isEmpty = reason === 'abort' && !meta.at('output_token_logprobs', 0).value;
      const count = isEmpty ? 0 : meta.at('completion_tokens').read(natural);
      const promised = Math.min(params.maxTokens, model.contextLength - SGLANG_MARGIN - prompt.length);
      if (reason === 'length' && count < promised) {
        const cause = "is the server's cache too small, or SGLANG_MAX_NEW_TOKENS_LIMIT set?";
        throw meta.at('completion_tokens').refuse(`${promised} ids before 'length' (${cause})`);
      }
      return {
        positions: isEmpty ? [] : readPositions(meta, 'output', 0, count, params.topLogprobs > 0),
        text: isEmpty ? '' : reply.at('text').read(s.string),
        finishReason: reason,
        isStopString: typeof matched === 'string',
      };
    },

    async score(ids, start, topCount, signal) {
      const sampling_params = { ...commonFields(trialParams()), max_new_tokens: 0 };
      // The first position that is asked for comes without a value.
      const fields = { sampling_params, logprob_start_len: start - 1, top_logprobs_num: topCount };
      const meta = (await generate(ids, fields, signal)).at('meta_info');
      const positions = readPositions(meta, 'input', 1, ids.length - start, topCount > 0);
      const found = positions.map(({ id }) => id);
      meta.at('input_token_logprobs').expectIds(ids.subarray(start), 'the completion', found);
      return positions;
    },
  };
}

/** Null is minus infinity among top logprobs. The first position of an input has no logprob at all. */
type Entry = [logprob: number | null, id: number, text: unknown];

const isEntry = (entry: unknown) =>
  Array.isArray(entry) && (entry[0] === null || Number.isFinite(entry[0])) && isId(entry[1]);
const toCandidate = ([value, id]: Entry) => ({ id, value: toLogprob(value ?? -Infinity) });

function readPositions(meta: Reply, side: string, skip: number, count: number, hasTop: boolean): Position[] {
  const [tokens, tops] = ['token', 'top'].map((name) => meta.at(`${side}_${name}_logprobs`));
  const readEntries = (list: Reply, length?: number) =>
    list.list<Entry>(length, 'a logprob and an integer id', isEntry);
  if (hasTop) tops.list(skip + count, 'a list', (top) => top === null || Array.isArray(top));
  return readEntries(tokens, skip + count)
    .slice(skip)
    .map((entry, i) => {
      if (entry[0] === null) throw tokens.at(skip + i, 0).refuse('a finite number');
      return { ...toCandidate(entry), top: hasTop ? readEntries(tops.at(skip + i)).map(toCandidate) : [] };
    });
}
