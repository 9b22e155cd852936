// Coppice's own routes, which carry all that the engine takes and gives.
import type { TopLogprobs } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { Http, Reply } from './http.js';
import type { ServedModel } from './model-card.js';
import { type Client, finishReason, listOf, logprob, natural, sameIds } from './protocol.js';
import { toSnakeKeys } from './wire.js';

export function coppiceClient(http: Http, model: ServedModel): Client {
  return {
    model,

    async sample(prompt, params, signal) {
      const { maxTokens, seed, rawLogprobs, topLogprobs } = params;
      const body = {
        ...toSnakeKeys(params),
        model: model.id,
        prompt: [...prompt],
        max_tokens: maxTokens < s.INT32_MAX ? maxTokens : undefined,
        seed: String(seed),
      };
      const reply = (await http.post('/coppice/generate', body, signal)).only('completions');
      reply.at('prompt_tokens').read(sameIds(prompt, 'the prompt'));
      const tokens = Int32Array.from(reply.at('tokens').read(s.list(natural)));
      const { length } = tokens;
      if (length > maxTokens) throw reply.at('tokens').refuse(`at most ${maxTokens} ids`);
      return {
        tokens,
        text: reply.at('text').read(s.string),
        logprobs: readFloats(reply.at('logprobs'), length),
        samplingLogprobs: readFloats(reply.at('sampling_logprobs'), length),
        entropy: readFloats(reply.at('entropy'), length),
        versions: Int32Array.from(reply.at('versions').read(listOf(length, natural))),
        finishReason: reply.at('finish_reason').read(finishReason),
        ...(rawLogprobs && { rawLogprobs: readFloats(reply.at('raw_logprobs'), length) }),
        ...(topLogprobs > 0 && { topLogprobs: readTop(reply, topLogprobs, length) }),
      };
    },

    async score(prompt, tokens, params, signal) {
      const body = {
        ...toSnakeKeys(params),
        model: model.id,
        prompt: [...prompt],
        completions: [[...tokens]],
      };
      const reply = (await http.post('/coppice/score', body, signal)).only('scores');
      reply.at('tokens').read(sameIds(tokens, 'the completion'));
      return {
        tokens,
        logprobs: readFloats(reply.at('logprobs'), tokens.length),
        entropy: readFloats(reply.at('entropy'), tokens.length),
        version: reply.at('version').read(natural),
        ...(params.topLogprobs > 0 && { topLogprobs: readTop(reply, params.topLogprobs, tokens.length) }),
      };
    },
  };
}

function readFloats(reply: Reply, length: number): Float32Array {
  return Float32Array.from(reply.read(listOf(length, logprob)));
}

function readTop(reply: Reply, count: number, length: number): TopLogprobs {
  const tokens = Int32Array.from(reply.at('top_logprobs', 'tokens').read(listOf(count * length, natural)));
  return { count, tokens, logprobs: readFloats(reply.at('top_logprobs', 'logprobs'), count * length) };
}
