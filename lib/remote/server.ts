import type { Completion, Score } from '../core/policy.js';
import type { Draw } from './draw.js';
import type { ServedModel } from './served-model.js';

export interface Sample extends Omit<Completion, 'promptTokens' | 'sampling'> {
  /** What ended it, if `text` is the server's own and a tokenizer here should make it as the engine does. */
  stoppedBy?: 'token' | 'string' | 'nothing';
}

export interface Scoring {
  temperature: number;
  topLogprobs: number;
}

/** One server of a known kind. Each call is one request, and is made once. */
export interface Server {
  readonly model: ServedModel;
  sample(prompt: Int32Array, draw: Draw, signal: AbortSignal): Promise<Sample>;
  score(prompt: Int32Array, tokens: Int32Array, scoring: Scoring, signal: AbortSignal): Promise<Score>;
}

/** Its arrays are empty and not null, so that an episode which goes on from it keeps its own. */
export function emptySample(
  { rawLogprobs, topLogprobs: count }: Draw,
  finishReason: 'length' | 'abort',
): Sample {
  const none = () => new Float32Array();
  return {
    ...{ tokens: new Int32Array(), text: '', versions: new Int32Array(), finishReason },
    ...{ logprobs: none(), samplingLogprobs: none(), entropy: none() },
    ...(rawLogprobs && { rawLogprobs: none() }),
    ...(count > 0 && { topLogprobs: { count, tokens: new Int32Array(), logprobs: none() } }),
  };
}
