// Where a logged prompt ends and its completions begin.
import { isDeepStrictEqual } from 'node:util';
import type { Message, Prompt } from '../../core/policy.js';
import { isConversation } from '../../text/messages.js';
import { transcriptTurns } from '../tasks/row-messages.js';
import { isAssistant, messageText, sharedLength } from './conversation.js';
import type { LoggedSample } from './sample.js';

/** A column that marks the rows whose prompt is `isRaw`, for whatever reads the run. */
export const RAW_PROMPT = 'prompt_is_raw';

/** What asks for a reply, in the formats that pairs are written out in. */
const CUE =
  /\n(?:#+ )?(?:Assistant|Response|Answer|A):|<\|im_start\|>assistant\n|<\|assistant\|>\n?|<\|end_header_id\|>\n\n|<start_of_turn>model\n|\[\/INST\]/gi;

export function setMessages(sample: LoggedSample, messages: readonly Message[]): void {
  sample.messages = messages;
  sample.text = messageText(messages.findLast(isAssistant) as Message);
}

/** Where the prompt is part of a conversation, or of both sides of a pair, parts it from the completions. */
export function takeSharedPrompt(
  given: Prompt | undefined,
  samples: LoggedSample[],
  allowsChat: boolean,
): Prompt | undefined {
  const [first, second] = samples;
  if (!second) {
    if (!isConversation(given)) return given;
    // A greeting that opens the conversation answers nothing.
    const at = given.findIndex((message, i) => i > 0 && isAssistant(message));
    if (at < 0) return given;
    setMessages(first, given.slice(at));
    return given.slice(0, at);
  }
  if (!given && allowsChat) {
    const turns = [first, second].map(({ messages, text = '' }) => !messages && transcriptTurns(text));
    if (turns[0] && turns[1]) {
      const plain = samples.map((sample) => ({ ...sample }));
      const prompt = takeSharedPrompt(undefined, plain, false);
      for (const [i, sample] of samples.entries()) {
        if (typeof prompt === 'string') sample.plain = { prompt, text: plain[i].text };
        setMessages(sample, turns[i] as Message[]);
      }
    }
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
  // Replies may begin alike. Without a cue, cut before a space, so that no word is split.
  const shared = first.text.slice(0, sharedLength(first.text, second.text));
  const cue = [...shared.matchAll(CUE)].at(-1);
  const at = cue ? cue.index + cue[0].length : shared.search(/\s\S*$/);
  if (at < 1) return undefined;
  const prompt = first.text.slice(0, at);
  for (const sample of samples) sample.text = sample.text?.slice(at);
  return prompt;
}

/** The sample's own prompt: the shared one, and those of its messages that come before the assistant's first. */
export function takeSamplePrompt(prompt: Prompt | undefined, sample: LoggedSample): Prompt | undefined {
  const { messages = [] } = sample;
  const at = messages.findIndex(isAssistant);
  const before = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
  if (at < 1 || (before && !isConversation(before))) return prompt;
  setMessages(sample, messages.slice(at));
  return joined(before ?? [], messages.slice(0, at));
}

/** Logs often repeat the prompt at the head of the completion. */
function joined(prompt: readonly Message[], head: readonly Message[]): readonly Message[] {
  const toKey = (message: Message) => `${message.role}\0${messageText(message)}`;
  const repeated = new Set(head.map(toKey));
  return prompt.every((own) => repeated.has(toKey(own))) ? head : [...prompt, ...head];
}
