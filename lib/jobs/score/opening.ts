// Where a logged prompt ends and its completions begin.
import { isDeepStrictEqual } from 'node:util';
import { isConversation } from '../../data/input/task.js';
import type { Message, Prompt } from '../../policy.js';
import { isAssistant, sharedLength, textOf } from './conversation.js';
import type { LoggedSample } from './sample.js';

export function setMessages(sample: LoggedSample, messages: readonly Message[]): void {
  sample.messages = messages;
  sample.text = textOf(messages.findLast(isAssistant) as Message);
}

/** Where the prompt is part of a conversation, or of both sides of a pair, parts it from the completions. */
export function takeOpening(given: Prompt | undefined, samples: LoggedSample[]): Prompt | undefined {
  const [first, second] = samples;
  if (!second) {
    if (!isConversation(given)) return given;
    // A greeting that opens the conversation answers nothing.
    const at = given.findIndex((message, i) => i > 0 && isAssistant(message));
    if (at < 0) return given;
    setMessages(first, given.slice(at));
    return given.slice(0, at);
  }
  const [a, b] = [first.messages, second.messages];
  if (a && b && !(given && isAssistant(a[0]))) {
    const shared = sharedLength<Message>(a, b, isDeepStrictEqual);
    const at = Math.min(shared, a.findLastIndex(isAssistant), b.findLastIndex(isAssistant));
    if (at === 0) return given;
    setMessages(first, a.slice(at));
    setMessages(second, b.slice(at));
    // As in TRL, a prompt of text beside whole conversations only sums them up.
    return isConversation(given) ? joined(given, a.slice(0, at)) : a.slice(0, at);
  }
  if (given || a || b || !first.text || !second.text) return given;
  // Cut before a space, so that no word is split.
  const at = first.text.slice(0, sharedLength(first.text, second.text)).search(/\s\S*$/);
  if (at < 1) return undefined;
  const opening = first.text.slice(0, at);
  for (const sample of samples) sample.text = sample.text?.slice(at);
  return opening;
}

/** The sample's own prompt: `opening`, and those of its messages that come before the assistant's first. */
export function takeLead(opening: Prompt | undefined, sample: LoggedSample): Prompt | undefined {
  const { messages = [] } = sample;
  const at = messages.findIndex(isAssistant);
  const before = typeof opening === 'string' ? [{ role: 'user', content: opening }] : opening;
  if (at < 1 || (before && !isConversation(before))) return opening;
  setMessages(sample, messages.slice(at));
  return joined(before ?? [], messages.slice(0, at));
}

/** Logs often repeat the prompt at the head of the completion. */
function joined(prompt: readonly Message[], lead: readonly Message[]): readonly Message[] {
  const isRepeated = prompt.every((own) =>
    lead.some((each) => each.role === own.role && textOf(each) === textOf(own)),
  );
  return isRepeated ? lead : [...prompt, ...lead];
}
