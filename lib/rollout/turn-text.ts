// The policy reports the text of one call. A turn that was forked, paused or given a prefix spans several,
// and a character or a stop string may straddle the seam.
import type { Completion } from '../core/policy.js';
import type { Dialogue } from './dialogue.js';
import { joined } from './tokens.js';

export interface TurnText {
  text: string;
  /** How many of the new tokens belong to the turn. */
  count: number;
  /** Null if a pause string ended the call. */
  finishReason: Completion['finishReason'] | null;
}

export async function readTurn(
  dialogue: Dialogue,
  earlier: Int32Array,
  { tokens, text, finishReason }: Completion,
  { stops, pauses }: { stops: readonly string[]; pauses: readonly string[] },
): Promise<TurnText> {
  const count = tokens.length;
  const isWhole = earlier.length === 0 && pauses.length === 0;
  const hasNoText = !dialogue.hasTokenizer && text === '' && stops.length + pauses.length === 0;
  if (isWhole || hasNoText) return { text, count, finishReason };

  const upTo = (length: number) => dialogue.decode(joined(earlier, tokens.subarray(0, length)));
  const [before, whole] = await Promise.all([upTo(0), upTo(count)]);
  const seam = before.replace(/\uFFFD+$/, '').length;
  /** Where the first one starts that ends after the seam. */
  const find = (within: string, strings: readonly string[]) =>
    Math.min(...strings.map((each) => within.indexOf(each, seam - each.length + 1)).filter((at) => at >= 0));

  const stopAt = find(whole, stops);
  if (stopAt < Infinity) {
    // The policy cannot have seen a stop that began before its call, and wrote on.
    let kept = stopAt <= seam ? 1 : count;
    while (kept < count && find(await upTo(kept), stops) === Infinity) kept++;
    return { text: whole.slice(0, stopAt), count: kept, finishReason: 'stop' };
  }
  if (finishReason !== 'stop') return { text: whole, count, finishReason };
  // SentencePiece drops the space that opens a text.
  const added = earlier.length === 0 ? ` ${whole}` : whole.slice(seam);
  if (pauses.some((pause) => added.includes(pause))) return { text: whole, count, finishReason: null };
  return { text: await upTo(count - 1), count, finishReason };
}
