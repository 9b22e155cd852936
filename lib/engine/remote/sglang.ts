// SGLang's /generate.
import { CoppiceError } from '../../errors.js';
import { type Candidate, commonFields, type Dialect, type Position } from './dialect.js';
import { trialDraw, unsupported } from './draw.js';
import { type Http, isRefusal } from './http.js';
import type { Reply } from './reply.js';
import type { ServedModel } from './served-model.js';

/** Below it, SGLang is greedy. */
const MIN_TEMPERATURE = 1e-6;

export async function sglang(http: Http, model: ServedModel, signal: AbortSignal): Promise<Dialect> {
  const ignoresSeeds = (await serverInfo(http, signal))?.at('enable_deterministic_inference').value !== true;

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

/** The route was renamed, and a router may have neither. */
async function serverInfo(http: Http, signal: AbortSignal): Promise<Reply | undefined> {
  for (const path of ['/server_info', '/get_server_info']) {
    try {
      return await http.get(path, signal);
    } catch (error) {
      if (!isRefusal(error)) throw error;
    }
  }
}
