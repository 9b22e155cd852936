import type { Tokenizer } from '../model/tokenizer.js';
import type { NativeSequence } from './native.js';

/** Where the first stop string starts that ends after `settled` characters. */
function stopIndex(text: string, stops: string[], settled: number): number {
  const starts = stops
    .map((stop) => text.indexOf(stop, settled - stop.length + 1))
    .filter((index) => index >= 0);
  if (starts.length > 0) return Math.min(...starts);
  // SentencePiece drops the space that opens a text, and the stop may have begun with it.
  return stops.some((stop) => ` ${text}`.startsWith(stop)) ? 0 : text.length;
}

/** A sample's text, without the stop token or stop string that ended it. */
export async function textOf(
  sequence: NativeSequence,
  { stop, minTokens }: { stop: string[]; minTokens: number },
  tokenizer: Tokenizer,
): Promise<string> {
  const { tokens, finish } = sequence;
  const text = await tokenizer.decode(finish === 'stop-token' ? tokens.subarray(0, -1) : tokens);
  if (finish !== 'stop-string') return text;
  // Stops within the minimum length did not count.
  const before = minTokens > 0 ? await tokenizer.decode(tokens.subarray(0, -1)) : '';
  return text.slice(0, stopIndex(text, stop, before.replace(/\uFFFD+$/, '').length));
}
