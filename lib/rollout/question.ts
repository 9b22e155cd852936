// The question in a prompt: its text, or its last user message.
import { invalid } from '../core/errors.js';
import type { Message, Prompt } from '../core/policy.js';

/** Text to put before and after the question. */
export interface Frame {
  preface?: string;
  hint?: string;
}

/** Undefined for ids. */
export function questionOf(prompt: Prompt | undefined): string | undefined {
  if (typeof prompt === 'string') return prompt;
  return (prompt as Message[] | undefined)?.findLast(isQuestion)?.content as string | undefined;
}

export function framed(prompt: Prompt, { preface = '', hint = '' }: Frame): Prompt {
  if (preface + hint === '') return prompt;
  if (typeof prompt === 'string') return preface + prompt + hint;
  const messages = Array.from(prompt as readonly Message[]);
  const at = messages.findLastIndex(isQuestion);
  if (at < 0) throw invalid('prompt', 'text or a user message, to add a hint to', prompt, 'INVALID_PROMPT');
  return messages.with(at, { ...messages[at], content: preface + messages[at].content + hint });
}

function isQuestion({ role, content }: Message): boolean {
  return role === 'user' && typeof content === 'string';
}
