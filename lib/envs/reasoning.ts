// Where a turn's reasoning ends. Its drafts are not the answer, and its calls and code are not run.
import type { Message, Prompt } from '../core/policy.js';

export const REASONING_OPEN = '<think>';
export const REASONING_CLOSE = '</think>';

/** A tag in quotes is only being talked about. */
export const UNQUOTED_OPEN = /(?<!["'`])<think>/;

/** What the policy wrote in a turn. A `RewardInput` and a `StepInput` are one. */
export interface Written {
  text: string;
  /** Default: whether `prompt` leaves the reasoning open. */
  startsInReasoning?: boolean;
  prompt?: Prompt;
}

/** Whether the next token after this text is reasoning. A tag that an instruction mentions opens nothing. */
export function opensReasoning(context: string): boolean {
  const at = context.lastIndexOf(REASONING_OPEN);
  if (at < 0 || context.includes(REASONING_CLOSE, at)) return false;
  const rest = context.slice(at + REASONING_OPEN.length);
  const startsLine = at === 0 || context[at - 1] === '\n';
  // Reasoning may have been begun for the policy, but then no turn ends after it.
  return rest.trim() === '' || (startsLine && !/<[|｜]|\[\/INST\]|<end_of_turn>/.test(rest));
}

/** As far as the prompt itself shows, without a chat template. */
export function promptOpensReasoning(prompt: Prompt | undefined): boolean {
  if (typeof prompt === 'string') return opensReasoning(prompt);
  const last = prompt?.at(-1) as Message | undefined;
  return last?.role === 'assistant' && /<think>\s*$/.test(String(last.content));
}

/** Where no template is at hand, a completion that closes reasoning without opening it shows that the prompt did. */
export function showsOpenedReasoning({ text }: { text?: string | null }): boolean {
  return !!text && text.includes(REASONING_CLOSE) && !text.includes(REASONING_OPEN);
}

export function beginsInReasoning({ prompt, startsInReasoning }: Written): boolean {
  return startsInReasoning ?? promptOpensReasoning(prompt);
}

/** There is reasoning, whoever opened it, and it never ends. */
export function isCutInReasoning(written: Written): boolean {
  const { text } = written;
  return !text.includes(REASONING_CLOSE) && (beginsInReasoning(written) || UNQUOTED_OPEN.test(text));
}

/** The reply without the reasoning. Empty when the reasoning never ends, whoever opened it. */
export function afterReasoning(written: Written): string {
  const { text } = written;
  const end = text.lastIndexOf(REASONING_CLOSE);
  if (end < 0 && beginsInReasoning(written)) return '';
  const reply = end < 0 ? text : text.slice(end + REASONING_CLOSE.length);
  const reopened = reply.search(UNQUOTED_OPEN);
  return reopened < 0 ? reply : reply.slice(0, reopened);
}

/** There is reasoning, and no reply after it. */
export function isAllReasoning(written: Written): boolean {
  return written.text.trim() !== '' && afterReasoning(written).trim() === '';
}
