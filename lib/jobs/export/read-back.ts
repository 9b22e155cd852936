// From a prompt's ids back to messages or text. A reading counts only if it gives the same ids again.

import { CoppiceError } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { encodeChat } from '../../rollout/dialogue.js';
import { isRow } from '../../text/record.js';

/** A prompt as a trainer takes it. */
export interface TrainerPrompt {
  prompt: string | readonly Message[];
  tools?: readonly object[];
}

const MARK = 'coppice0content0mark';

/** Short conversations that show what a template writes between each two roles. Some templates refuse some. */
const PROBES = [
  ['user'],
  ['system', 'user'],
  ['user', 'assistant', 'user'],
  ['system'],
  ['user', 'user'],
  ['user', 'assistant'],
  ['user', 'assistant', 'tool'],
  ['user', 'assistant', 'tool', 'tool', 'assistant', 'user'],
];

/** What a template writes from the content of one role to that of the next. Null is the start or the end. */
interface Separator {
  from: string | null;
  to: string | null;
  text: string;
}

export class ReadBack {
  /** By the tools' JSON. Most runs have one set of tools. */
  #separators = new Map<string, Separator[]>();

  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly templateArgs: Record<string, unknown> | undefined,
  ) {}

  async gives({ prompt, tools }: TrainerPrompt, ids: readonly number[]): Promise<boolean> {
    const { tokenizer, templateArgs } = this;
    const isText = typeof prompt === 'string';
    const encoding = isText ? tokenizer.encode(prompt) : tokenizer.chatInput(prompt, { tools, templateArgs });
    const made = await unlessRefused(encoding);
    return made?.length === ids.length && made.every((id, i) => id === ids[i]);
  }

  /** Without the BOS, if encoding adds it. */
  async asText(ids: readonly number[]): Promise<TrainerPrompt | undefined> {
    for (const start of [0, 1]) {
      const found = { prompt: await this.tokenizer.decode(ids.slice(start)) };
      if (await this.gives(found, ids)) return found;
    }
    return undefined;
  }

  /** With `inlinesTools`, their description stays in the message that holds it, wherever that gives the ids. */
  async asMessages(ids: readonly number[], inlinesTools: boolean): Promise<TrainerPrompt | undefined> {
    if (!this.tokenizer.hasChatTemplate) return undefined;
    const text = await this.tokenizer.decode(ids);
    const schemas = toolSchemasIn(text);
    const toolSets = schemas.length === 0 ? [undefined] : [schemas, undefined];
    for (const tools of inlinesTools ? toolSets.reverse() : toolSets) {
      const separators = await this.#separatorsWith(tools);
      const isIgnored =
        tools && JSON.stringify(separators) === JSON.stringify(await this.#separatorsWith(undefined));
      if (isIgnored) continue;
      for (const head of separators.filter(({ from }) => from === null)) {
        const prompt = split(text, head, separators);
        if (prompt && (await this.gives({ prompt, tools }, ids))) return { prompt, tools };
      }
    }
    return undefined;
  }

  /** Plain messages that the template writes as it writes these, with their tools and calls. */
  async inlined(messages: readonly Message[], tools: TrainerPrompt['tools']) {
    const { tokenizer, templateArgs } = this;
    const ids = await unlessRefused(encodeChat(tokenizer, messages, { tools, templateArgs }));
    const plain = ids && (await this.asMessages(ids, true));
    return plain && !plain.tools && typeof plain.prompt !== 'string' ? plain.prompt : undefined;
  }

  async #separatorsWith(tools: object[] | undefined): Promise<Separator[]> {
    const { tokenizer, templateArgs } = this;
    const key = JSON.stringify(tools ?? null);
    const known = this.#separators.get(key);
    if (known) return known;

    const separators: Separator[] = [];
    for (const roles of PROBES) {
      const messages = roles.map((role) => ({ role, content: MARK }));
      const ids = await unlessRefused(tokenizer.chatInput(messages, { tools, templateArgs }));
      // Decoded like the prompt, since SentencePiece may not give back the template's spaces.
      const pieces = ids ? (await tokenizer.decode(ids)).split(MARK) : [];
      if (pieces.length !== roles.length + 1) continue;
      for (const [i, text] of pieces.entries()) {
        const [from, to] = [roles[i - 1] ?? null, roles[i] ?? null];
        if (!separators.some((each) => each.from === from && each.to === to))
          separators.push({ from, to, text });
      }
    }
    if (this.#separators.size >= 16) this.#separators.clear();
    this.#separators.set(key, separators);
    return separators;
  }
}

/** Cuts at the nearest separator each time, and at the longest where two start together. */
function split(text: string, head: Separator, separators: readonly Separator[]): Message[] | undefined {
  if (!text.startsWith(head.text)) return undefined;
  const messages: Message[] = [];
  for (let role = head.to, at = head.text.length; role !== null; ) {
    const [next] = separators
      .filter(({ from }) => from === role)
      .map((each) => ({ ...each, start: findSeparator(text, each, at) }))
      .filter(({ start }) => start >= at)
      .sort((a, b) => a.start - b.start || b.text.length - a.text.length);
    if (!next) return undefined;
    messages.push({ role, content: text.slice(at, next.start) });
    role = next.to;
    at = next.start + next.text.length;
  }
  return messages;
}

/** Where it starts, or -1. Only the last separator may reach the end of the text. */
function findSeparator(within: string, { to, text }: Separator, from: number): number {
  if (to === null) return within.endsWith(text) ? within.length - text.length : -1;
  const start = text === '' ? -1 : within.indexOf(text, from);
  return start + text.length < within.length ? start : -1;
}

/** Every template that shows tools writes them as JSON. */
function toolSchemasIn(text: string): object[] {
  const schemas: object[] = [];
  let end = 0;
  for (const { index } of text.matchAll(/\{\s*"(?:type|name|function|description)"/g)) {
    if (index < end) continue;
    const json = objectAt(text, index);
    try {
      const value = JSON.parse(json);
      const tool = value.function ?? value;
      end = index + json.length;
      if (typeof tool.name === 'string' && (isRow(tool.parameters) || 'description' in tool))
        schemas.push(value);
    } catch {} // prose that looks like JSON
  }
  return schemas;
}

/** From the brace at `start` to the one that closes it. */
function objectAt(text: string, start: number): string {
  let depth = 0;
  for (const { 0: token, index } of text.slice(start).matchAll(/"(?:[^"\\\n]|\\.)*"|[{}]/g)) {
    if (token === '{') depth++;
    if (token === '}' && --depth === 0) return text.slice(start, start + index + 1);
  }
  return '';
}

function unlessRefused<T>(work: Promise<T>): Promise<T | undefined> {
  return work.catch((error) => {
    if (error instanceof CoppiceError) return undefined;
    throw error;
  });
}
