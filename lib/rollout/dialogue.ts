// From an environment's messages to ids. What the policy wrote never passes through here.

import { badOptions, CoppiceError, invalid } from '../core/errors.js';
import type { Message, Policy, Prompt, TokenIds } from '../core/policy.js';
import type { ChatOptions, Tokenizer } from '../model/tokenizer.js';
import { isConversation, withCallsInContent } from '../text/messages.js';

/** Stands for the policy's last turn. Whatever a template writes after it is what comes between two turns. */
export const MARK = 'coppice0turn0mark';
export const BEFORE_REPLY: readonly Message[] = [
  { role: 'user', content: '?' },
  { role: 'assistant', content: MARK },
];

/** Put inside a special token that a reply spells out. The two sides are encoded apart, and so as plain text. */
const SPLIT = 'coppice0split0mark';

type Tools = readonly object[] | undefined;

export interface DialogueOptions {
  tokenizer: Tokenizer | undefined;
  /** Send a text prompt as a user message. */
  chat: boolean | undefined;
  templateArgs: Readonly<Record<string, unknown>> | undefined;
}

/** An engine has one, unless its model works with ids. */
export function ownTokenizer(policy: Policy): Tokenizer | undefined {
  const owner = policy as { hasTokenizer?: boolean; tokenizer?: Tokenizer };
  const tokenizer = owner.hasTokenizer === false ? undefined : owner.tokenizer;
  return typeof tokenizer?.encodeAppended === 'function' ? tokenizer : undefined;
}

export class Dialogue {
  #specialTokens: Promise<string[]> | undefined;
  /** The samples of a group begin together, and share this. */
  #rendering: { given: Prompt; tools: Tools; ids: Promise<number[]> } | undefined;

  constructor(private readonly options: DialogueOptions) {}

  get hasTokenizer(): boolean {
    return this.options.tokenizer !== undefined;
  }

  get isChat(): boolean {
    return this.options.chat === true;
  }

  get tokenizer(): Tokenizer {
    if (this.options.tokenizer) return this.options.tokenizer;
    throw badOptions(
      'tokenizer: this rollout adds text to an episode or reads it in pieces, and the policy has no tokenizer. ' +
        'Pass one to rollout(), or work with ids',
    );
  }

  /** What to send the policy first. It renders a plain conversation itself, once for a whole group. */
  firstPrompt(given: Prompt, tools: Tools, isInteractive: boolean): Prompt | Promise<Prompt> {
    const { templateArgs, tokenizer, chat } = this.options;
    const prompt = typeof given === 'string' && (chat || tools) ? [{ role: 'user', content: given }] : given;
    if (!isConversation(prompt)) return prompt;
    if ((isInteractive || tools) && tokenizer?.hasChatTemplate === false)
      return plainText(describeTools(prompt, tools));
    const hasCalls = tokenizer && prompt.some(({ tool_calls }) => tool_calls);
    if (!tools && !templateArgs && !hasCalls && !tokenizer?.hasOwnClock) return prompt;
    if (this.#rendering?.given !== given || this.#rendering.tools !== tools) {
      const ids = asPromptError(encodeChat(this.tokenizer, prompt, { tools, templateArgs })).finally(() => {
        this.#rendering = undefined;
      });
      this.#rendering = { given, tools, ids };
    }
    return this.#rendering.ids.then((ids) => [...ids]);
  }

  /**
   * The ids from the end of the policy's turn to the start of its next. `stopToken` is the turn's last token if it
   * was not cut short: where that is the template's end of a turn, it is not written again. Throws CONTEXT_LENGTH
   * for a reply far beyond the context.
   */
  async reply(messages: Prompt, tools: Tools, stopToken?: number): Promise<Int32Array> {
    if (typeof messages === 'string') return this.encode(await this.#bounded(messages));
    if (messages.length > 0 && !isConversation(messages)) return Int32Array.from(messages);
    const defused = await Promise.all((messages as readonly Message[]).map((each) => this.#asText(each)));
    const pieces = (await asPromptError(this.#between(defused, tools))).split(SPLIT);
    await this.#bounded(pieces.join(''));
    const encoded = await Promise.all(pieces.map((piece) => this.encode(piece)));
    const ids = Int32Array.from(encoded.flatMap((piece) => Array.from(piece)));
    const at = stopToken === undefined ? -1 : ids.subarray(0, 2).indexOf(stopToken);
    const isRepeated = at === 0 || (at === 1 && (await this.decode(ids.subarray(0, 1))).trim() === '');
    return isRepeated ? ids.slice(at + 1) : ids;
  }

  async encode(text: string): Promise<Int32Array> {
    return Int32Array.from(await asPromptError(this.tokenizer.encodeAppended(text)));
  }

  decode(ids: TokenIds): Promise<string> {
    return this.tokenizer.decode(ids);
  }

  async #bounded(text: string): Promise<string> {
    await asPromptError(this.tokenizer.checkLength(text));
    return text;
  }

  /** A tool may echo what the policy or a web page wrote, which must not end its message or open another. */
  async #asText(message: Message): Promise<Message> {
    if (typeof message.content !== 'string') return message;
    let content = message.content;
    this.#specialTokens ??= this.tokenizer
      .specialIds()
      .then((ids) => Promise.all(Array.from(ids, (id) => this.decode([id]))));
    for (const token of await this.#specialTokens) {
      const [first, ...rest] = content.includes(token) ? token : '';
      if (rest.length > 0) content = content.replaceAll(token, () => first + SPLIT + rest.join(''));
    }
    return { ...message, content };
  }

  async #between(messages: readonly Message[], tools: Tools): Promise<string> {
    if (!this.tokenizer.hasChatTemplate) return `\n${plainText(messages)}`;
    const { templateArgs } = this.options;
    const text = await this.tokenizer.renderInput([...BEFORE_REPLY, ...messages], { tools, templateArgs });
    const at = text.indexOf(MARK);
    if (at >= 0) return text.slice(at + MARK.length);
    throw new CoppiceError('INVALID_MODEL', "the chat template leaves out the assistant's earlier turns");
  }
}

/** Some templates ignore tools, and the policy would never hear of them. Those get `rewrite`n messages and a description. */
export async function renderWithTools(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  { tools, ...options }: ChatOptions,
  rewrite = (message: Message) => message,
): Promise<string> {
  const text = await tokenizer.renderInput(messages, { tools, ...options });
  if (!tools || text !== (await tokenizer.renderInput(messages, options).catch(() => ''))) return text;
  return tokenizer.renderInput(describeTools(messages.map(rewrite), tools), options);
}

/** The same list, unless the template would drop its tool calls. They are then written into the text. */
export async function keepingCalls(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: ChatOptions,
): Promise<readonly Message[]> {
  if (!messages.some(({ tool_calls }) => tool_calls)) return messages;
  const render = (all: readonly Message[]) =>
    tokenizer.renderInput(all, { ...options, addGenerationPrompt: false });
  const without = await render(messages.map(({ tool_calls, ...rest }) => rest)).catch(() => undefined);
  return without === (await render(messages)) ? messages.map(withCallsInContent) : messages;
}

/** The ids that ask for the assistant's next turn, with the tools and the earlier calls in any template. */
export async function encodeChat(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  options: ChatOptions,
): Promise<number[]> {
  const text = await renderWithTools(tokenizer, await keepingCalls(tokenizer, messages, options), options);
  return tokenizer.encodeInput(text, { addSpecialTokens: false });
}

/** What one episode's messages can cause spoils that episode alone. */
function asPromptError<T>(work: Promise<T>): Promise<T> {
  return work.catch((cause) => {
    const isContent = cause instanceof CoppiceError && /^(messages|text)\b/.test(cause.message);
    throw isContent ? new CoppiceError('INVALID_PROMPT', cause.message, { cause }) : cause;
  });
}

/** For a model without a chat template. */
function plainText(messages: readonly Message[]): string {
  const toText = (content: unknown = '') => (typeof content === 'string' ? content : JSON.stringify(content));
  const lines = messages.map(({ role, content }) => `${role}: ${toText(content)}\n`);
  return `${lines.join('')}assistant:`;
}

function describeTools(messages: readonly Message[], tools: Tools): readonly Message[] {
  if (!tools) return messages;
  const description = [
    'You can call these tools:',
    ...tools.map((tool) => JSON.stringify(tool)),
    'To call one, write <tool_call>{"name": "its name", "arguments": {...}}</tool_call> and wait for its result.',
  ].join('\n');
  const [first, ...rest] = messages;
  if (first.role !== 'system' || typeof first.content !== 'string') {
    return [{ role: 'system', content: description }, ...messages];
  }
  return [{ ...first, content: `${first.content}\n\n${description}` }, ...rest];
}

/** Text to put before and after the question. */
export interface Frame {
  preface?: string;
  hint?: string;
}

/** Undefined for ids. */
export function findQuestion(prompt: Prompt | undefined): string | undefined {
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
