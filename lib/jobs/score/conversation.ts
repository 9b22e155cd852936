// Logged messages as the turns of an episode, and back.

import type { ToolCall, Turn } from '../../envs/define.js';
import { assistantMessage } from '../../envs/tools/tool-calls.js';
import type { Message } from '../../policy.js';
import { isRow } from '../../text/record.js';

export const isAssistant = ({ role }: Message): boolean => role === 'assistant';

export function sharedLength<T>(
  a: ArrayLike<T>,
  b: ArrayLike<T>,
  areEqual: (x: T, y: T) => boolean = Object.is,
): number {
  let length = 0;
  while (length < a.length && length < b.length && areEqual(a[length], b[length])) length++;
  return length;
}

/** Content may be a list of typed parts. */
export function textOf({ content }: Message): string {
  return Array.isArray(content) ? content.map((part) => part?.text ?? '').join('') : String(content ?? '');
}

/** Null for a single reply without tool calls. The turns have no place in any ids yet. */
export function turnsOf(messages: readonly Message[]): Turn[] | null {
  const starts = [...messages.keys()].filter((i) => isAssistant(messages[i]));
  const turns = starts.map((at, turn) => ({
    start: 0,
    end: 0,
    replyEnd: 0,
    text: textOf(messages[at]),
    toolCalls: toolCallsOf(messages[at], turn),
    messages: messages.slice(at + 1, starts[turn + 1]),
    reward: null,
    rewardParts: null,
    durationMs: 0,
  }));
  return messages.length === 1 && turns[0].toolCalls.length === 0 ? null : turns;
}

export function messagesOf(turns: readonly Turn[]): Message[] {
  return turns.flatMap(({ text, toolCalls, messages }) => [
    assistantMessage(text, toolCalls),
    ...(messages as readonly Message[]),
  ]);
}

function toolCallsOf({ tool_calls: calls }: Message, turn: number): ToolCall[] {
  return (Array.isArray(calls) ? calls : []).map((call, i) => {
    const { name = '', arguments: given = {} } = call?.function ?? call ?? {};
    const about = { id: String(call?.id ?? `call_${turn}_${i}`), name: String(name) };
    try {
      const parsed = typeof given === 'string' ? JSON.parse(given) : given;
      if (isRow(parsed)) return { ...about, arguments: parsed };
    } catch {} // the same complaint serves for text that is not JSON
    return { ...about, arguments: {}, error: 'the arguments are not a JSON object' };
  });
}
