// A conversation written out as text, as in Anthropic's HH-RLHF: '\n\nHuman: Hi\n\nAssistant: Hello'.
import type { Message } from '../../core/policy.js';

const OPENING = /^\s*(Human|User|System):/;
const ROLES: Record<string, string> = {
  Human: 'user',
  User: 'user',
  System: 'system',
  Assistant: 'assistant',
};

/** Undefined unless the text is such turns, of which the last is the assistant's. That one may be empty. */
export function transcriptTurns(text: string): Message[] | undefined {
  if (!OPENING.test(text)) return undefined;
  // Where blank lines part the turns, a label after a single line break is part of what was said.
  const gap = text.includes('\n\nAssistant:') ? '\n\n' : '\n';
  const [, ...pieces] = (gap + text.trimStart()).split(new RegExp(`${gap}(Human|User|System|Assistant):`));
  const turns: Message[] = [];
  for (let i = 0; i < pieces.length; i += 2)
    turns.push({ role: ROLES[pieces[i]], content: pieces[i + 1].trim() });
  return turns.at(-1)?.role === 'assistant' ? turns : undefined;
}
