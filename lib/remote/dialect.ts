import type { FinishReason } from '../core/policy.js';
import type { Draw } from './draw.js';
import type { LogprobsMode, Tap } from './logprob-kinds.js';
import type { ServedModel } from './served-model.js';

export interface Candidate {
  id: number;
  value: number;
}

/** A token with its logprob, of whichever kind the server gives, and the likeliest tokens in any order. */
export interface Position extends Candidate {
  top: Candidate[];
}

export interface Drawn {
  positions: Position[];
  text: string;
  finishReason: FinishReason;
  isStopString: boolean;
}

/** The requests and replies of a server that is not ours. */
export interface Dialect {
  name: string;
  /** Its card, completed from its other routes. */
  model: ServedModel;
  /** The modes that it can be started in. */
  taps: Partial<Record<LogprobsMode, Tap>>;
  /** How to get the logprobs that it withholds. */
  advice: string;
  /** Positions of the context that it keeps from prompt and output. */
  reserve: number;
  /** Throws for what it would ignore or change. Returns what it does in a way of its own. */
  vet(draw: Draw): string[];
  /** `draw.maxTokens` fits the context. */
  sample(prompt: Int32Array, draw: Draw, seed: number, signal: AbortSignal): Promise<Drawn>;
  /** Raw logprobs of the ids from `start` on. */
  score(ids: Int32Array, start: number, topCount: number, signal: AbortSignal): Promise<Position[]>;
}

/** Under the names that vLLM and SGLang share. All are sent, or the checkpoint's generation_config would fill in. */
export function commonFields(draw: Draw) {
  return {
    n: 1,
    temperature: draw.temperature,
    top_k: draw.topK || -1,
    top_p: draw.topP,
    min_p: draw.minP,
    repetition_penalty: draw.repetitionPenalty,
    presence_penalty: draw.presencePenalty,
    frequency_penalty: draw.frequencyPenalty,
    // An empty object would cost the server a pass over the logits.
    logit_bias: Object.keys(draw.logitBias).length > 0 ? draw.logitBias : null,
    stop: draw.stop,
    stop_token_ids: draw.stopTokens,
    ignore_eos: draw.ignoreEos,
    skip_special_tokens: false,
    spaces_between_special_tokens: false,
  };
}
