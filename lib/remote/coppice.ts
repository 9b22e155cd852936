// Coppice's own routes, which carry all that the engine takes and gives.
import type { TopLogprobs } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { Http } from './http.js';
import type { ServedModel } from './model-card.js';
import type { Client } from './protocol.js';
import { finishReason, natural, type Reply } from './reply.js';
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
      const reply = (await http.post('/coppice/generate', body, signal)).at('completions').only();
      reply.at('prompt_tokens').expectIds(prompt, 'the prompt');
      const tokens = reply.at('tokens').ids();
      const { length } = tokens;
      if (length > maxTokens) throw reply.at('tokens').refuse(`at most ${maxTokens} ids`);
      return {
        tokens,
        text: reply.at('text').read(s.string),
        logprobs: reply.at('logprobs').floats(length),
        samplingLogprobs: reply.at('sampling_logprobs').floats(length),
        entropy: reply.at('entropy').floats(length),
        versions: reply.at('versions').ids(length),
        finishReason: reply.at('finish_reason').read(finishReason),
        ...(rawLogprobs && { rawLogprobs: reply.at('raw_logprobs').floats(length) }),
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
      const reply = (await http.post('/coppice/score', body, signal)).at('scores').only();
      reply.at('tokens').expectIds(tokens, 'the completion');
      return {
        tokens,
        logprobs: reply.at('logprobs').floats(tokens.length),
        entropy: reply.at('entropy').floats(tokens.length),
        version: reply.at('version').read(natural),
        ...(params.topLogprobs > 0 && { topLogprobs: readTop(reply, params.topLogprobs, tokens.length) }),
      };
    },
  };
}

function readTop(reply: Reply, count: number, length: number): TopLogprobs {
  const [top, size] = [reply.at('top_logprobs'), count * length];
  return { count, tokens: top.at('tokens').ids(size), logprobs: top.at('logprobs').floats(size) };
}
