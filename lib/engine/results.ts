// From what the native engine returns to what a caller gets.
import type { FinishReason, NewTokens } from '../core/policy.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { NativeSequence, ProgressListener } from './native.js';
import type { Generation } from './requests.js';

export function finishReason(finish: NativeSequence['finish']): FinishReason {
  return finish === 'length' || finish === 'abort' ? finish : 'stop';
}

/** A sample of a call that was aborted before the engine got it. */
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

/** Hands tokens to a caller's listener. `failure` aborts with what that throws, and then it gets no more. */
export function forwardTokens(listener: (tokens: NewTokens) => unknown) {
  const failure = new AbortController();
  const onProgress: ProgressListener = (progress) => {
    for (const { finish, ...added } of progress) {
      if (failure.signal.aborted) return;
      try {
        const result = listener({
          ...added,
          finishReason: finish === 'running' ? null : finishReason(finish),
        });
        if (result instanceof Promise) result.catch((error) => failure.abort(error));
      } catch (error) {
        failure.abort(error);
      }
    }
  };
  return { onProgress, failure: failure.signal };
}

/** Where the first stop string starts that ends after `settled` characters. */
function findStop(text: string, stops: string[], settled: number): number {
  const starts = stops
    .map((stop) => text.indexOf(stop, settled - stop.length + 1))
    .filter((index) => index >= 0);
  if (starts.length > 0) return Math.min(...starts);
  // SentencePiece drops the space that opens a text, and the stop may have begun with it.
  return stops.some((stop) => ` ${text}`.startsWith(stop)) ? 0 : text.length;
}

/** A sample's text, without the stop token or stop string that ended it. */
export async function decodeSample(
  { tokens, finish }: Pick<NativeSequence, 'tokens' | 'finish'>,
  { stop, minTokens }: { stop: string[]; minTokens: number },
  tokenizer: Tokenizer,
): Promise<string> {
  const text = await tokenizer.decode(finish === 'stop-token' ? tokens.subarray(0, -1) : tokens);
  if (finish !== 'stop-string') return text;
  // Stops within the minimum length did not count.
  const before = minTokens > 0 ? await tokenizer.decode(tokens.subarray(0, -1)) : '';
  return text.slice(0, findStop(text, stop, before.replace(/\uFFFD+$/, '').length));
}
