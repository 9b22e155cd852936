export type TokenIds = readonly number[] | Int32Array | Uint32Array;

export interface Message {
  role: string;
  content?: unknown;
  /** Anything else that the chat template reads, such as `tool_calls`. */
  [field: string]: unknown;
}

/** Raw text, a conversation to render with the chat template, or token ids. */
export type Prompt = string | readonly Message[] | TokenIds;

/**
 * Draws each token at temperature × (1 + strength × z). z follows the log of the untempered distribution's
 * entropy: -1 at `min` and below, 0 at `pivot`, 1 at `max` and above. All three are in nats.
 */
export interface AdaptiveTemperature {
  pivot: number;
  min: number;
  max: number;
  /** At least 0 and below 1. Default 0.05. */
  strength?: number;
}

export interface SamplingOptions {
  /** Default: as many as the context and the cache hold. */
  maxTokens?: number;
  /** Default 1. 0 is greedy. */
  temperature?: number;
  /** Cools confident tokens and heats uncertain ones. `logprobs` and `entropy` stay at `temperature`. */
  adaptiveTemperature?: AdaptiveTemperature;
  /** Default 0, which keeps every token; so does -1. */
  topK?: number;
  /** Default 1. */
  topP?: number;
  /** Default 0. */
  minP?: number;
  /** Default 1. Divides the positive logits of tokens in the prompt or the sample, and multiplies their negative ones. */
  repetitionPenalty?: number;
  /** Default 0. Subtracted from the logit of a token that this call has sampled: once, and once for each time. */
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** Added to the logits of these ids. Like the penalties, it changes the draw and `samplingLogprobs` alone. */
  logitBias?: Readonly<Record<number, number>>;
  /** Default 0. Until then no stop token is drawn, and no stop string counts. */
  minTokens?: number;
  /** A safe integer or a bigint, taken modulo 2^64. Default: random. */
  seed?: number | bigint;
  /** Text that ends a sample. It is left out of `text`; the token that completes it stays in `tokens`. */
  stop?: string | readonly string[];
  /** Ids that end a sample, beside the model's EOS ids. */
  stopTokens?: TokenIds;
  ignoreEos?: boolean;
}

export interface GenerateRequest extends SamplingOptions {
  prompt: Prompt;
  /** Default 1. */
  n?: number;
  /** The random stream of the first sample; sample i takes `rngStream + i`. Default 0. */
  rngStream?: number;
  /** Also return the logprobs at temperature 1. */
  rawLogprobs?: boolean;
  /** Also return this many most likely tokens at each position. */
  topLogprobs?: number;
  /** The name of a loaded LoRA adapter. */
  adapter?: string;
  /** Called with each sample's tokens as they come. If it throws, the call is aborted and rejects with that. */
  onTokens?: (tokens: NewTokens) => void;
  signal?: AbortSignal;
}

export interface NewTokens {
  /** Of the sample, from 0. */
  index: number;
  tokens: Int32Array;
  logprobs: Float32Array;
  samplingLogprobs: Float32Array;
  entropy: Float32Array;
  versions: Int32Array;
  rawLogprobs?: Float32Array;
  topLogprobs?: TopLogprobs;
  /** Null until the sample ends. */
  finishReason: FinishReason | null;
}

export type FinishReason = 'stop' | 'length' | 'abort';

/** `count` entries for each position, most likely first. */
export interface TopLogprobs {
  count: number;
  tokens: Int32Array;
  logprobs: Float32Array;
}

/** Per-token arrays align with `tokens`. A policy gives null for what it cannot know. */
export interface Completion {
  promptTokens: Int32Array;
  /** Includes the EOS or stop tokens. */
  tokens: Int32Array;
  /** Without the EOS or the stop. Empty when the model has no tokenizer. */
  text: string;
  /** log softmax(logits / temperature) over the whole vocabulary: what a trainer recomputes. */
  logprobs: Float32Array | null;
  /** Under the distribution really drawn from: the adapted temperature, if any, and then the filters. */
  samplingLogprobs: Float32Array | null;
  /** Of the distribution behind `logprobs`, in nats. */
  entropy: Float32Array | null;
  /** The version of the weights that sampled each token. */
  versions: Int32Array | null;
  finishReason: FinishReason;
  /** The settings in effect, defaults filled in. */
  sampling: Required<Pick<SamplingOptions, 'temperature' | 'topK' | 'topP' | 'minP'>> & {
    adaptiveTemperature?: Required<AdaptiveTemperature>;
  };
  rawLogprobs?: Float32Array;
  topLogprobs?: TopLogprobs;
}

export interface ScoreRequest {
  prompt: Prompt;
  completions: readonly (string | TokenIds)[];
  /** Default 1. 0 scores at temperature 1, as greedy sampling reports. */
  temperature?: number;
  topLogprobs?: number;
  adapter?: string;
  signal?: AbortSignal;
}

export interface Score {
  tokens: Int32Array;
  logprobs: Float32Array;
  entropy: Float32Array | null;
  version: number | null;
  topLogprobs?: TopLogprobs;
}

/** All that rollouts and jobs know of a model. */
export interface Policy {
  generate(request: GenerateRequest): Promise<Completion[]>;
  score(request: ScoreRequest): Promise<Score[]>;
  /** How many samples it runs at once. A rollout keeps at least so many in flight by default. */
  readonly maxSequences?: number;
  /** @internal Of a policy whose tokenizer is on its server. */
  decode?(ids: TokenIds): Promise<string>;
}
