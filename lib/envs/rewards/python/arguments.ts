// An episode as verl and TRL show it to a reward function.
import type { Message } from '../../../core/policy.js';
import type { RewardInput, Turn } from '../../define.js';
import { areInText, assistantMessage, withoutToolCalls } from '../../tools/tool-calls.js';

export function sampleOf({
  task,
  answer,
  prompt,
  text,
  tokens,
  turns = [],
  transcript,
}: RewardInput<unknown>) {
  const textOf = (turn: Turn, i: number) => transcript?.turns[i] || turn.text;
  /** The last turn's reply never reached the policy. */
  const replyTo = (turn: Turn) => (turn === turns.at(-1) ? [] : turn.messages);
  const replyText = (turn: Turn) => {
    const reply = replyTo(turn);
    if (typeof reply === 'string') return reply;
    return Array.from(reply as Message[], ({ content }) => `\n${content ?? ''}\n`).join('');
  };
  const whole = transcript?.whole ?? (turns.map((turn) => turn.text + replyText(turn)).join('') || text);

  const hasMessages = turns.some(
    ({ messages, toolCalls }) => toolCalls.length > 0 || isConversation(messages),
  );
  const messages = turns.flatMap((turn, i) => {
    const calls = turn.toolCalls.filter(({ error }) => error === undefined);
    const content = areInText(turn.text, calls) ? withoutToolCalls(turn.text).trim() : textOf(turn, i);
    const reply = replyTo(turn);
    return [assistantMessage(content, calls), ...(isConversation(reply) ? reply : [])];
  });
  return {
    ...{ row: task ?? {}, answer, prompt, tokens, text: whole },
    messages: hasMessages ? messages : [{ role: 'assistant', content: whole }],
    // verl counts the prompt, each of the assistant's turns, and each reply between two of them.
    turnCount: 2 * Math.max(turns.length, 1),
  };
}

function isConversation(messages: Turn['messages']): messages is readonly Message[] {
  return typeof messages[0] === 'object';
}
