import { join } from 'node:path';
import { badOptions, invalid, messageOf } from '../core/errors.js';
import type { Message } from '../core/policy.js';
import * as s from '../core/schema.js';
import { normalizeMessages, normalizeTools, withArgumentsAsText } from '../text/messages.js';
import { FILES, invalidModel, readText } from './files.js';
import { compile, type Render } from './jinja/render.js';

/** `bos_token` and its like. */
export type SpecialTokens = Readonly<Record<string, string>>;

export interface ChatOptions {
  /** JSON schemas of the functions that the model may call. */
  tools?: readonly object[];
  /** Further variables for the template, such as `enable_thinking`. */
  templateArgs?: Readonly<Record<string, unknown>>;
  /** End with the opening of the assistant's turn. Default true. */
  addGenerationPrompt?: boolean;
}

interface Compiled {
  render: Render;
  /** It drops content that is a string, as some templates of vision models do. */
  readsOnlyParts: boolean;
}

const CHAT_OPTIONS = s.options({
  tools: s.nullish(s.unknown()),
  templateArgs: s.optional(s.object, {}),
  addGenerationPrompt: s.optional(s.boolean, true),
});

/** `chat_template` in the tokenizer's config. */
export const INLINE_TEMPLATES = s.nullish(
  s.union(
    [s.string, s.list(s.shape({ name: s.string, template: s.string }))],
    'a string or a list of { name, template }',
  ),
);

const TEMPLATE_FILES = { default: FILES.chatTemplate, tool_use: FILES.toolTemplate };
const PROBE = 'coppice-probe';

/** Turns messages into text, as transformers' `apply_chat_template` does. */
export class ChatTemplate {
  /** Filled on first use, so that a template we cannot parse does not stop work on raw text. */
  private readonly compiled = new Map<string, Compiled>();

  private constructor(
    private readonly folder: string,
    /** By name. 'default' and 'tool_use' are the ones used. */
    private readonly sources: ReadonlyMap<string, string>,
    private readonly specialTokens: SpecialTokens,
  ) {}

  get readsClock(): boolean {
    return [...this.sources.values()].some((source) => source.includes('strftime_now'));
  }

  /** Null when the model has none. Files win over the config. */
  static async read(
    folder: string,
    inline: s.Output<typeof INLINE_TEMPLATES>,
    specialTokens: SpecialTokens,
  ): Promise<ChatTemplate | null> {
    const sources = new Map<string, string>();
    for (const [name, file] of Object.entries(TEMPLATE_FILES)) {
      const source = await readText(join(folder, file));
      if (source !== null) sources.set(name, source);
    }
    const listed = typeof inline === 'string' ? [{ name: 'default', template: inline }] : (inline ?? []);
    if (sources.size === 0) for (const { name, template } of listed) sources.set(name, template);
    return sources.size === 0 ? null : new ChatTemplate(folder, sources, specialTokens);
  }

  get source(): string | undefined {
    return this.sources.get('default');
  }

  /**
   * A few templates read content only as parts, or a call's arguments only as JSON text. They get these where the
   * caller gave them, as in transformers, and with `adapts` always. With it, null content and a tool's data are text too.
   */
  render(given: readonly Message[], options: ChatOptions, now?: Date, adapts = false): string {
    const messages = normalizeMessages(given, 'messages', { keepsNull: !adapts });
    if (messages.length === 0) throw invalid('messages', 'a non-empty array', given);
    const variables = { ...this.specialTokens, ...templateVariables(options) };
    const { render, readsOnlyParts } = this.compile(options);
    const shaped = messages.map((message, i): Message => {
      const content = message.content ?? undefined;
      const isParts = readsOnlyParts && (adapts || Array.isArray(given[i].content));
      return { ...withReasoningAliases(message), content: isParts ? asParts(content) : content };
    });
    const attempt = (conversation: Message[]) => {
      const data = asJson({ ...variables, messages: conversation });
      try {
        return render(data, now);
      } catch (cause) {
        throw badOptions(`messages: the chat template refused them: ${messageOf(cause)}`, { cause });
      }
    };
    try {
      return attempt(shaped);
    } catch (error) {
      if (!shaped.some((message) => message.tool_calls)) throw error;
      const asGiven = (each: Message, i: number) =>
        adapts ? withArgumentsAsText(each) : { ...each, tool_calls: given[i].tool_calls };
      try {
        return attempt(shaped.map((each, i) => (each.tool_calls ? asGiven(each, i) : each)));
      } catch {
        throw error;
      }
    }
  }

  private compile({ tools }: ChatOptions): Compiled {
    const name = tools && this.sources.has('tool_use') ? 'tool_use' : 'default';
    const [known, source] = [this.compiled.get(name), this.sources.get(name)];
    if (known) return known;
    if (source === undefined) throw invalidModel(this.folder, `no chat template is named '${name}'`);
    let render: Render;
    try {
      render = compile(source);
    } catch (error) {
      throw invalidModel(this.folder, `cannot parse the chat template: ${messageOf(error)}`, error);
    }
    const shows = (content: unknown) => {
      try {
        return render({ ...this.specialTokens, messages: [{ role: 'user', content }] }).includes(PROBE);
      } catch {
        return false;
      }
    };
    const compiled = { render, readsOnlyParts: !shows(PROBE) && shows(asParts(PROBE)) };
    this.compiled.set(name, compiled);
    return compiled;
  }
}

function templateVariables(options: ChatOptions): Record<string, unknown> {
  const { tools, templateArgs, addGenerationPrompt } = s.parse('options', CHAT_OPTIONS, options);
  return {
    // A template can tell an empty list from none.
    tools: tools == null ? null : (normalizeTools(tools, 'tools') ?? []),
    documents: null,
    add_generation_prompt: addGenerationPrompt,
    ...templateArgs,
  };
}

/** A copy in JSON's types: a field that is undefined is absent, as it would be in Python. */
function asJson(variables: Record<string, unknown>): Record<string, unknown> {
  try {
    return JSON.parse(JSON.stringify(variables));
  } catch (cause) {
    throw badOptions(`messages, tools and templateArgs: expected JSON data: ${messageOf(cause)}`, { cause });
  }
}

function asParts(content: unknown): unknown {
  return typeof content === 'string' ? [{ type: 'text', text: content }] : content;
}

/** Clients and templates know a message's reasoning by three names. */
function withReasoningAliases(message: Message): Message {
  const reasoning = message.reasoning_content ?? message.thinking ?? message.reasoning ?? null;
  return reasoning === null ? message : { thinking: reasoning, ...message, reasoning_content: reasoning };
}
