// The turns of an episode: as logged messages, and as a run folder stores them.

import type { Message } from '../../core/policy.js';
import type { ToolCall, Turn } from '../../envs/define.js';
import { REASONING_CLOSE, REASONING_OPEN } from '../../envs/reasoning.js';
import { assistantMessage } from '../../envs/tools/tool-calls.js';
import { parseJson } from '../../text/literal.js';
import { isRow, type Row } from '../../text/record.js';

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

/** Of the parts beside an image, their text. Reasoning from a field of its own comes first, in its tags. */
export function messageText(message: Message): string {
  const { content } = message;
  const text = Array.isArray(content)
    ? content.flatMap((part) => part?.text ?? []).join('\n')
    : String(content ?? '');
  const reasoning = text.includes(REASONING_CLOSE) ? '' : readReasoning(message);
  return reasoning ? `${REASONING_OPEN}\n${reasoning}\n${REASONING_CLOSE}\n\n${text}` : text;
}

/** From the content, else from a field under any of its usual names. Empty if there is none. */
export function readReasoning({ content, reasoning_content, thinking, reasoning }: Message): string {
  const end = typeof content === 'string' ? content.lastIndexOf(REASONING_CLOSE) : -1;
  const found =
    end < 0
      ? (reasoning_content ?? thinking ?? reasoning)
      : String(content).slice(0, end).replace(REASONING_OPEN, '');
  return typeof found === 'string' ? found.trim() : '';
}

/** For a reply after a prompt that has opened the reasoning. */
export function withoutOpening(reply: string): string {
  const text = reply.trimStart();
  return text.startsWith(REASONING_OPEN) ? text.slice(REASONING_OPEN.length).replace(/^\n/, '') : reply;
}

/** Null for a single reply without tool calls. The turns have no place in any ids yet. */
export function toTurns(messages: readonly Message[]): Turn[] | null {
  const starts = [...messages.keys()].filter((i) => isAssistant(messages[i]));
  const turns = starts.map((at, turn) => ({
    start: 0,
    end: 0,
    replyEnd: 0,
    text: messageText(messages[at]),
    toolCalls: readToolCalls(messages[at], turn),
    messages: messages.slice(at + 1, starts[turn + 1]),
    reward: null,
    rewardParts: null,
    durationMs: 0,
  }));
  return messages.length === 1 && turns[0].toolCalls.length === 0 ? null : turns;
}

/** A column with the messages of a completion that `turns` cannot give back. */
export const LOGGED_MESSAGES = 'logged_messages';

/** False where the assistant's messages have more, such as a weight or arguments that are not JSON. */
export function fitsTurns(messages: readonly Message[]): boolean {
  return messages.filter(isAssistant).every(({ role, content, tool_calls = [], ...others }) => {
    const isParsed = (call: Row) => isRow(Object(call.function ?? call).arguments);
    return (
      Object.keys(others).length === 0 && typeof content === 'string' && (tool_calls as Row[]).every(isParsed)
    );
  });
}

export function toMessages(turns: readonly Turn[]): Message[] {
  return turns.flatMap(({ text, toolCalls, messages }) => [
    assistantMessage(text, toolCalls),
    ...(messages as readonly Message[]),
  ]);
}

function readToolCalls({ tool_calls: calls }: Message, turn: number): ToolCall[] {
  return (Array.isArray(calls) ? calls : []).map((call, i) => {
    const { name = '', arguments: given = {} } = call?.function ?? call ?? {};
    const about = { id: String(call?.id ?? `call_${turn}_${i}`), name: String(name) };
    try {
      const parsed = typeof given === 'string' ? parseJson(given) : given;
      if (isRow(parsed)) return { ...about, arguments: parsed };
    } catch {} // the same error serves for text that is not JSON
    return { ...about, arguments: {}, error: 'the arguments are not a JSON object' };
  });
}

export function toStoredTurn(turn: Turn) {
  return {
    start: turn.start,
    end: turn.end,
    reply_end: turn.replyEnd,
    text: turn.text,
    tool_calls: turn.toolCalls,
    messages: turn.messages,
    reward: turn.reward,
    reward_parts: turn.rewardParts,
    duration_ms: Math.round(turn.durationMs * 1000) / 1000,
  };
}

export function fromStoredTurn(stored: unknown): Turn {
  const turn = stored as ReturnType<typeof toStoredTurn>;
  const { reply_end: replyEnd, tool_calls: toolCalls, reward_parts, duration_ms, ...rest } = turn;
  return { ...rest, replyEnd, toolCalls, rewardParts: reward_parts, durationMs: duration_ms };
}
