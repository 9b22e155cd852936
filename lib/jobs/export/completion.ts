// What the policy wrote, in the form of its prompt: text after text, and messages after messages.

import type { Message, Prompt } from '../../core/policy.js';
import type { RunRow } from '../../data/run/columns.js';
import type { ToolCall } from '../../envs/define.js';
import { areInText, assistantMessage, withoutToolCalls } from '../../envs/tools/tool-calls.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { keepingCalls } from '../../rollout/dialogue.js';
import { isConversation } from '../../text/messages.js';
import { badInput } from '../../text/record.js';
import type { PromptReader } from './prompts.js';
import type { TrainerPrompt } from './read-back.js';

export interface StoredTurn {
  start: number;
  end: number;
  reply_end: number;
  text: string;
  tool_calls: ToolCall[];
  messages: Prompt;
}

/** The turns that the policy wrote, with one that failed before its step. The last has no reply that it saw. */
export function writtenTurns(row: RunRow): StoredTurn[] {
  const turns = (row.turns ?? []) as StoredTurn[];
  const [start, end] = [turns.at(-1)?.reply_end ?? 0, row.completion_ids.length];
  if (turns.length > 0 && (row.finish_reason !== 'error' || start >= end)) return turns;
  return [...turns, { start, end, reply_end: end, text: row.text, tool_calls: [], messages: [] }];
}

export async function buildCompletion(
  row: RunRow,
  { prompt, tools }: TrainerPrompt,
  { tokenizer, templateArgs }: Pick<PromptReader, 'tokenizer' | 'templateArgs'>,
): Promise<string | readonly Message[]> {
  const turns = writtenTurns(row);
  const messages: Message[] = [];
  /** A reply of raw text or ids goes on within the assistant's message. */
  let open = '';
  for (const turn of turns) {
    const isLast = turn === turns.at(-1);
    const isRaw = typeof prompt === 'string' || (turn.messages.length > 0 && !isConversation(turn.messages));
    if (isRaw && !isLast) {
      open += await withRawReply(row, turn, tokenizer);
      continue;
    }
    if (typeof prompt === 'string') return open + turn.text;
    messages.push(toMessage(open, turn, tools !== undefined));
    if (!isLast) messages.push(...(turn.messages as readonly Message[]));
    open = '';
  }
  if (!tokenizer?.hasChatTemplate || typeof prompt === 'string') return messages;
  const all = [...prompt, ...messages];
  // A trainer would be refused by the template as well, and is told so then.
  const kept = await keepingCalls(tokenizer, all, { tools, templateArgs }).catch(() => all);
  return kept.slice(prompt.length);
}

/** A run keeps nothing of a logged call's arguments if they could not be parsed. */
export function hasLostCall(row: RunRow): boolean {
  return writtenTurns(row).some(
    (turn) => turn.tool_calls.some(({ error }) => error) && !areInText(turn.text, turn.tool_calls),
  );
}

function toMessage(before: string, { text, tool_calls: calls }: StoredTurn, hasTools: boolean): Message {
  if (!areInText(text, calls)) return assistantMessage(before + text, calls);
  // Where the template knows no tools it would drop the calls too, so they stay in the text.
  if (!hasTools || calls.some(({ error }) => error)) return assistantMessage(before + text, []);
  return assistantMessage(before + withoutToolCalls(text).trimEnd(), calls);
}

async function withRawReply(row: RunRow, turn: StoredTurn, tokenizer?: Tokenizer): Promise<string> {
  if (tokenizer && turn.reply_end > turn.start)
    return tokenizer.decode(row.completion_ids.slice(turn.start, turn.reply_end));
  if (typeof turn.messages === 'string') return turn.text + turn.messages;
  const fix = 'name the model with `tokenizer`, or leave out `chat: false`';
  throw badInput(`its replies cannot be written as text; ${fix}`);
}
