// Coppice's own routes, which carry all that the engine takes and gives.
import { INT32_MAX } from '../core/check.js';
import type { Score, TopLogprobs } from '../core/policy.js';
import type { Draw } from './draw.js';
import type { Http } from './http.js';
import type { Reply } from './reply.js';
import type { ServedModel } from './served-model.js';
import type { Sample, Scoring, Server } from './server.js';

export class CoppiceServer implements Server {
  constructor(
    private readonly http: Http,
    readonly model: ServedModel,
  ) {}

  async sample(prompt: Int32Array, draw: Draw, signal: AbortSignal): Promise<Sample> {
    const body = {
      model: this.model.id,
      prompt: [...prompt],
      n: 1,
      max_tokens: draw.maxTokens < INT32_MAX ? draw.maxTokens : undefined,
      temperature: draw.temperature,
      adaptive_temperature: draw.adaptiveTemperature,
      top_k: draw.topK,
      top_p: draw.topP,
      min_p: draw.minP,
      repetition_penalty: draw.repetitionPenalty,
      presence_penalty: draw.presencePenalty,
      frequency_penalty: draw.frequencyPenalty,
      logit_bias: draw.logitBias,
      min_tokens: draw.minTokens,
      seed: String(draw.seed),
      rng_stream: draw.rngStream,
      stop: draw.stop,
      stop_tokens: draw.stopTokens,
      ignore_eos: draw.ignoreEos,
      raw_logprobs: draw.rawLogprobs,
      top_logprobs: draw.topLogprobs,
    };
    const [reply] = (await this.http.post('/coppice/generate', body, signal)).at('completions').items(1);
    reply.at('prompt_tokens').expectIds(prompt, 'the prompt');
    const tokens = reply.at('tokens').ids();
    const { length } = tokens;
    if (length > draw.maxTokens) throw reply.at('tokens').refuse(`at most ${draw.maxTokens} ids`);
    return {
      tokens,
      text: reply.at('text').string(),
      logprobs: reply.at('logprobs').floats(length),
      samplingLogprobs: reply.at('sampling_logprobs').floats(length),
      entropy: reply.at('entropy').floats(length),
      versions: reply.at('versions').ids(length),
      finishReason: reply.at('finish_reason').oneOf('stop', 'length', 'abort'),
      ...(draw.rawLogprobs && { rawLogprobs: reply.at('raw_logprobs').floats(length) }),
      ...topOf(reply, draw.topLogprobs, length),
    };
  }

  async score(prompt: Int32Array, tokens: Int32Array, scoring: Scoring, signal: AbortSignal): Promise<Score> {
    const body = {
      model: this.model.id,
      prompt: [...prompt],
      completions: [[...tokens]],
      temperature: scoring.temperature,
      top_logprobs: scoring.topLogprobs || undefined,
    };
    const [reply] = (await this.http.post('/coppice/score', body, signal)).at('scores').items(1);
    reply.at('tokens').expectIds(tokens, 'the completion');
    return {
      tokens,
      logprobs: reply.at('logprobs').floats(tokens.length),
      entropy: reply.at('entropy').floats(tokens.length),
      version: reply.at('version').count(),
      ...topOf(reply, scoring.topLogprobs, tokens.length),
    };
  }
}

function topOf(reply: Reply, count: number, length: number): { topLogprobs?: TopLogprobs } {
  if (count === 0) return {};
  const top = reply.at('top_logprobs');
  const size = count * length;
  return {
    topLogprobs: { count, tokens: top.at('tokens').ids(size), logprobs: top.at('logprobs').floats(size) },
  };
}
