// SGLang's /generate.
import { CoppiceError } from '../core/errors.js';
import { type Candidate, commonFields, type Dialect, type Position } from './dialect.js';
import { trialDraw, unsupported } from './draw.js';
import type { Http } from './http.js';
import type { Reply } from './reply.js';
import { labelOf, type ServedModel } from './served-model.js';

/** Below it, SGLang is greedy. */
const MIN_TEMPERATURE = 1e-6;

/** Older releases end a sample this far before the end of the context, whatever was asked. */
export const SGLANG_MARGIN = 2;

export async function sglang(http: Http, card: ServedModel, signal: AbortSignal): Promise<Dialect> {
  // Both routes were renamed, and a router may have none. Only the second follows updates of the weights.
  const server = await http.getAny(['/server_info', '/get_server_info'], signal);
  const loaded = await http.getAny(['/model_info', '/get_model_info'], signal);
  const told = (key: string) => [loaded?.at(key), server?.at(key)].find((value) => value && !value.isAbsent);
  const cached = told('max_req_len') ?? told('max_total_num_tokens');
  const model = {
    ...card,
    // The card has the served name in place of the path, and the model's context even if the cache holds less.
    root: told('model_path')?.string() ?? card.root,
    contextLength: Math.min(card.contextLength, cached?.count() ?? Infinity),
    label: labelOf(told('weight_version')),
  };
  const ignoresSeeds = told('enable_deterministic_inference')?.value !== true;

  async function generate(ids: Int32Array, fields: object, signal: AbortSignal): Promise<Reply> {
    const adapter = model.adapter === null ? undefined : model.id;
    const body = { input_ids: [...ids], return_logprob: true, lora_path: adapter, ...fields };
    const reply = await http.post('/generate', body, signal);
    const seen = reply.at('meta_info').at('prompt_tokens');
    if (isAborted(reply) || seen.count() === ids.length) return reply;
    if (seen.count() > ids.length) throw seen.refuse(String(ids.length));
    throw new CoppiceError(
      'CONTEXT_LENGTH',
      `the prompt has ${ids.length} tokens, and ${http.root} cut it to a context length of ${seen.count()}`,
    );
  }

  return {
    name: 'SGLang',
    model,
    // It edits the logits before its sampler sees them. 'raw' is SGLANG_RETURN_ORIGINAL_LOGPROB.
    taps: { raw: ['edits'], tempered: ['edits', 'temperature'] },
    advice: 'By default it gives the logprobs without penalties, and the sampling logprobs without filters',
    reserve: 1,

    vet(draw) {
      if (draw.temperature > 0 && draw.temperature < MIN_TEMPERATURE) {
        throw unsupported('temperature', `SGLang takes 0, or at least ${MIN_TEMPERATURE}`);
      }
      if (draw.repetitionPenalty !== 1) {
        throw unsupported('repetitionPenalty', 'some releases of SGLang accept it and do not apply it');
      }
      if (draw.ignoreEos && draw.stopTokens.length > 0) {
        throw unsupported('stopTokens', 'SGLang ignores them along with the EOS');
      }
      if (draw.minTokens > 0 && draw.stop.length > 0) {
        throw unsupported('minTokens', 'SGLang may end a sample at a stop string before it');
      }
      return [
        ignoresSeeds &&
          draw.temperature > 0 &&
          'SGLang ignores seeds without --enable-deterministic-inference, so a repeat may give other samples',
        draw.topK > 0 &&
          draw.topP < 1 &&
          'SGLang measures top-p over the whole vocabulary and not within top-k, so it may keep more tokens',
      ].filter((note) => note !== false);
    },

    async sample(prompt, draw, seed, signal) {
      const sampling_params = {
        ...commonFields(draw),
        sampling_seed: seed,
        max_new_tokens: draw.maxTokens,
        min_new_tokens: draw.minTokens,
        no_stop_trim: false,
      };
      const fields = { sampling_params, logprob_start_len: -1, top_logprobs_num: draw.topLogprobs };
      const reply = await generate(prompt, fields, signal);
      const meta = reply.at('meta_info');
      const finishReason = meta.at('finish_reason').at('type').oneOf('stop', 'length', 'abort');
      const matched = meta.at('finish_reason').at('matched').value;
      if (matched === 'NaN happened' && !draw.stop.includes(matched)) {
        throw new CoppiceError('NON_FINITE', `${http.root} met NaN in the logits`);
      }
      // An abort in the queue leaves these fields out.
      const isEmpty = finishReason === 'abort' && !meta.at('output_token_logprobs').at(0).value;
      const count = isEmpty ? 0 : meta.at('completion_tokens').count();
      const promised = Math.min(draw.maxTokens, model.contextLength - SGLANG_MARGIN - prompt.length);
      if (finishReason === 'length' && count < promised) {
        const cause = "is the server's cache too small, or SGLANG_MAX_NEW_TOKENS_LIMIT set?";
        throw meta.at('completion_tokens').refuse(`${promised} ids before 'length' (${cause})`);
      }
      return {
        positions: isEmpty ? [] : positionsOf(meta, 'output', 0, count, draw.topLogprobs > 0),
        text: isEmpty ? '' : reply.at('text').string(),
        finishReason,
        isStopString: typeof matched === 'string',
      };
    },

    async score(ids, start, topCount, signal) {
      const sampling_params = { ...commonFields(trialDraw({})), max_new_tokens: 0 };
      // The first position that is asked for comes without a value.
      const fields = { sampling_params, logprob_start_len: start - 1, top_logprobs_num: topCount };
      const meta = (await generate(ids, fields, signal)).at('meta_info');
      const positions = positionsOf(meta, 'input', 1, ids.length - start, topCount > 0);
      const found = Int32Array.from(positions, ({ id }) => id);
      meta.at('input_token_logprobs').expectIds(ids.subarray(start), 'the completion', found);
      return positions;
    },
  };
}

function isAborted(reply: Reply): boolean {
  return reply.at('meta_info').at('finish_reason').at('type').value === 'abort';
}

/** Each entry is [logprob, id, text]. */
function positionsOf(meta: Reply, side: string, skip: number, count: number, hasTop: boolean): Position[] {
  const list = (name: string) =>
    meta
      .at(`${side}_${name}_logprobs`)
      .items(skip + count)
      .slice(skip);
  const tops = hasTop ? list('top') : [];
  const candidate = (entry: Reply): Candidate => ({
    id: entry.at(1).count(),
    value: entry.at(0).value === null ? -Infinity : entry.at(0).float(),
  });
  return list('token').map((entry, i) => ({
    id: entry.at(1).count(),
    value: entry.at(0).float(),
    top: tops[i]?.items().map(candidate) ?? [],
  }));
}
