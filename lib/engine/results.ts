// From what the native engine returns to what a caller gets.
import type { FinishReason, NewTokens } from '../core/policy.js';
import type { NativeSequence } from './native.js';
import type { Generation } from './requests.js';

export function finishReasonOf({ finish }: NativeSequence): FinishReason {
  return finish === 'length' || finish === 'abort' ? finish : 'stop';
}

export function neverStarted({ rawLogprobs, topLogprobs: count }: Generation): NativeSequence {
  const none = (): Float32Array => new Float32Array(0);
  return {
    tokens: new Int32Array(0),
    logprobs: none(),
    samplingLogprobs: none(),
    entropy: none(),
    versions: new Int32Array(0),
    finish: 'abort',
    ...(rawLogprobs && { rawLogprobs: none() }),
    ...(count > 0 && { topLogprobs: { count, tokens: new Int32Array(0), logprobs: none() } }),
  };
}

/** Hands a call's tokens to its listener as they come, and ends every sample exactly once. */
export class TokenStream {
  /** By sample, the tokens handed over so far. Infinity once its end has been. */
  readonly #sent = new Map<number, number>();
  readonly #failure = new AbortController();
  /** Aborts if the listener throws. */
  readonly signal = this.#failure.signal;

  constructor(private readonly listener: (news: NewTokens) => void) {}

  readonly onProgress = (news: (NativeSequence & { index: number })[]): void => {
    for (const sequence of news) this.#send(sequence.index, sequence);
  };

  /** Sends what the results hold beyond the news. Throws what the listener threw. */
  finish(sequences: readonly NativeSequence[]): void {
    for (const [index, sequence] of sequences.entries()) {
      const sent = this.#sent.get(index) ?? 0;
      if (sent < Infinity) this.#send(index, after(sequence, sent));
    }
    if (this.signal.aborted) throw this.signal.reason;
  }

  #send(index: number, sequence: NativeSequence): void {
    if (this.signal.aborted) return;
    const { finish, ...records } = sequence;
    const isRunning = finish === 'running';
    this.#sent.set(index, isRunning ? (this.#sent.get(index) ?? 0) + records.tokens.length : Infinity);
    try {
      const result: unknown = this.listener({
        ...records,
        index,
        finishReason: isRunning ? null : finishReasonOf(sequence),
      });
      if (result instanceof Promise) result.catch((error) => this.#failure.abort(error));
    } catch (error) {
      this.#failure.abort(error);
    }
  }
}

function after(sequence: NativeSequence, first: number): NativeSequence {
  const {
    tokens,
    logprobs,
    samplingLogprobs,
    entropy,
    versions,
    rawLogprobs,
    topLogprobs: top,
    finish,
  } = sequence;
  return {
    tokens: tokens.slice(first),
    logprobs: logprobs.slice(first),
    samplingLogprobs: samplingLogprobs.slice(first),
    entropy: entropy.slice(first),
    versions: versions.slice(first),
    finish,
    ...(rawLogprobs && { rawLogprobs: rawLogprobs.slice(first) }),
    ...(top && {
      topLogprobs: {
        count: top.count,
        tokens: top.tokens.slice(first * top.count),
        logprobs: top.logprobs.slice(first * top.count),
      },
    }),
  };
}
