// What a reward needs to know of an episode and only its ids can tell.

import type { Prompt, TokenIds } from '../../core/policy.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { Transcript, Turn } from '../define.js';
import { opensReasoning, promptOpensReasoning, REASONING_OPEN } from '../reasoning.js';

type Decoder = Pick<Tokenizer, 'decode'>;

export interface Context {
  prompt?: Prompt;
  promptIds: TokenIds | null | undefined;
  completionIds: TokenIds;
  finishReason: 'stop' | 'length';
}

/** The episodes of a task come together, with one prompt. */
const lastPrompts = new WeakMap<Decoder, { ids: TokenIds; opens: Promise<boolean> }>();

/** Whether that turn starts inside `<think>`. Without a tokenizer, only the prompt can tell. */
export async function startsInReasoning(
  tokenizer: Decoder | undefined,
  { prompt, promptIds, completionIds, finishReason }: Context,
  turns: readonly Turn[],
  turn: number,
): Promise<boolean> {
  // A reply of messages begins a turn afresh. One of raw text goes on within it, and within its reasoning.
  let fresh = turn - 1;
  while (fresh >= 0 && typeof turns[fresh].messages[0] !== 'object') fresh--;
  const reply = turns[fresh];
  let isOpen = !reply && promptOpensReasoning(prompt);
  if (tokenizer && reply) {
    isOpen = opensReasoning(await tokenizer.decode(completionIds.slice(reply.end, reply.replyEnd)));
  } else if (tokenizer && promptIds) {
    // A template may have closed the user's message after its tag. The policy is then heard out, unless it was cut.
    isOpen = (isOpen && finishReason === 'length') || (await idsOpenReasoning(tokenizer, promptIds));
  }
  const since = turns
    .slice(fresh + 1, turn)
    .map(({ text, messages }) => text + (typeof messages === 'string' ? messages : ''));
  return opensReasoning((isOpen ? REASONING_OPEN : '') + since.join(''));
}

function idsOpenReasoning(tokenizer: Decoder, ids: TokenIds): Promise<boolean> {
  const last = lastPrompts.get(tokenizer);
  if (last?.ids.length === ids.length && last.ids.every((id: number, i: number) => id === ids[i]))
    return last.opens;
  const opens = tokenizer.decode(ids).then(opensReasoning);
  lastPrompts.set(tokenizer, { ids, opens });
  return opens;
}

export async function decodeTranscript(
  tokenizer: Decoder,
  ids: TokenIds,
  turns: readonly Turn[] | null | undefined,
): Promise<Transcript> {
  const decode = (start?: number, end?: number) =>
    tokenizer.decode(ids.slice(start, end), { skipSpecialTokens: true });
  const ofTurns = (turns ?? []).map(({ start, end }) => decode(start, end));
  const [whole, ...each] = await Promise.all([decode(), ...ofTurns]);
  return { whole, turns: each };
}
