// What the clients of the three kinds of server share: their interface, and the settings of a sample.
import { badOptions, type CoppiceError } from '../core/errors.js';
import type { Completion, GenerateRequest, Score } from '../core/policy.js';
import * as s from '../core/schema.js';
import { checkGenerate } from '../engine/requests.js';
import type { ServedModel } from './model-card.js';
import { MINUS_INFINITY } from './wire.js';

/** One server of a known kind. Each call is one request, which is not retried. */
export interface Client {
  readonly model: ServedModel;
  sample(prompt: Int32Array, params: SampleParams, signal: AbortSignal): Promise<Sample>;
  score(prompt: Int32Array, tokens: Int32Array, params: ScoreParams, signal: AbortSignal): Promise<Score>;
}

export interface Sample extends Omit<Completion, 'promptTokens' | 'sampling'> {
  /** What ended it, if `text` is the server's own and a tokenizer here should make it as the engine does. */
  stoppedBy?: 'stop-token' | 'stop-string' | 'length';
}

export type ScoreParams = { temperature: number; topLogprobs: number };
export type SampleParams = ReturnType<typeof checkSamples>[number];

const sampleCount = s.integer(1, 65_536);

/** The settings of each sample, defaults filled in. The server knows the EOS ids, so `stopTokens` has none. */
export function checkSamples(request: GenerateRequest) {
  const { n, streams, stopTokens, biasTokens, biases, ...rest } = checkGenerate(request, s.INT32_MAX, []);
  refuseAdapter(request);
  if (streams) throw unsupported('onTokens', 'a RemotePolicy does not stream');
  const entries = Array.from(biasTokens, (id, i) => [id, biases[i] > -Infinity ? biases[i] : MINUS_INFINITY]);
  const params = {
    ...rest,
    stopTokens: [...stopTokens],
    ignoreEos: request.ignoreEos ?? false,
    logitBias: Object.fromEntries(entries) as Record<number, number>,
  };
  const length = s.parse('n', sampleCount, n);
  return Array.from({ length }, (_, i) => ({ ...params, rngStream: (params.rngStream + i) >>> 0 }));
}

export function refuseAdapter({ adapter }: { adapter?: string }): void {
  if (adapter !== undefined) throw unsupported('adapter', 'a RemotePolicy takes its name as `model`');
}

export function unsupported(option: string, reason: string): CoppiceError {
  return badOptions(`${option}: ${reason}`);
}

/** An id that every vocabulary has. */
export const TRIAL_PROMPT = Int32Array.of(1);

/** For the small requests by which a server is examined. */
export function trialParams(settings: Omit<GenerateRequest, 'prompt'> = {}): SampleParams {
  return checkSamples({ prompt: [], maxTokens: 1, seed: 0, ignoreEos: true, ...settings })[0];
}

/** Its arrays are empty and not null, so that an episode which goes on from it keeps its own. */
export function emptySample(params: SampleParams, finishReason: 'length' | 'abort'): Sample {
  const none = () => new Float32Array();
  const count = params.topLogprobs;
  return {
    tokens: new Int32Array(),
    text: '',
    versions: new Int32Array(),
    finishReason,
    ...{ logprobs: none(), samplingLogprobs: none(), entropy: none() },
    ...(params.rawLogprobs && { rawLogprobs: none() }),
    ...(count > 0 && { topLogprobs: { count, tokens: new Int32Array(), logprobs: none() } }),
  };
}
