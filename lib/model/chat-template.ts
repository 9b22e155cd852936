import { join } from 'node:path';
import * as check from '../core/check.js';
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import type { Message } from '../core/policy.js';
import { normalizeMessages, normalizeTools, withArgumentsAsText } from '../text/messages.js';
import { isRow } from '../text/record.js';
import type { Fields } from './fields.js';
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

  /** Null when the model has no template. */
  static async read(
    folder: string,
    tokenizerConfig: Fields,
    specialTokens: SpecialTokens,
  ): Promise<ChatTemplate | null> {
    const sources = (await templateFiles(folder)) ?? inlineTemplates(tokenizerConfig);
    if (sources.size === 0) return null;
    return new ChatTemplate(folder, sources, specialTokens);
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
        const message = `messages: the chat template refused them: ${messageOf(cause)}`;
        throw new CoppiceError('INVALID_ARGUMENT', message, { cause });
      }
    };
    try {
      return attempt(shaped);
    } catch (error) {
      if (!shaped.some((message) => message.tool_calls)) throw error;
      const callsOf = (i: number) => (adapts ? withArgumentsAsText(shaped[i]) : given[i]).tool_calls;
      try {
        return attempt(
          shaped.map((each, i) => (each.tool_calls ? { ...each, tool_calls: callsOf(i) } : each)),
        );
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

async function templateFiles(folder: string): Promise<Map<string, string> | null> {
  const sources = new Map<string, string>();
  for (const [name, file] of Object.entries({ default: FILES.chatTemplate, tool_use: FILES.toolTemplate })) {
    const source = await readText(join(folder, file));
    if (source !== null) sources.set(name, source);
  }
  return sources.size > 0 ? sources : null;
}

function inlineTemplates(config: Fields): Map<string, string> {
  const value = config.get('chat_template') ?? [];
  const list = typeof value === 'string' ? [{ name: 'default', template: value }] : value;
  if (!Array.isArray(list) || !list.every((entry) => typeof entry?.template === 'string')) {
    throw config.refuse('chat_template', 'a string or a list of { name, template }');
  }
  return new Map(list.map(({ name, template }) => [name, template]));
}

function templateVariables(options: ChatOptions): Record<string, unknown> {
  check.options('options', options, ['tools', 'templateArgs', 'addGenerationPrompt']);
  const { tools = null, templateArgs = {}, addGenerationPrompt = true } = options;
  if (!isRow(templateArgs)) throw invalid('templateArgs', 'an object', templateArgs);
  return {
    // A template can tell an empty list from none.
    tools: tools === null ? null : (normalizeTools(tools, 'tools') ?? []),
    documents: null,
    add_generation_prompt: check.boolean('addGenerationPrompt', addGenerationPrompt),
    ...templateArgs,
  };
}

/** A copy in JSON's types: a field that is undefined is absent, as it would be in Python. */
function asJson(variables: Record<string, unknown>): Record<string, unknown> {
  try {
    return JSON.parse(JSON.stringify(variables));
  } catch (error) {
    const message = `messages, tools and templateArgs: expected JSON data: ${messageOf(error)}`;
    throw new CoppiceError('INVALID_ARGUMENT', message, { cause: error });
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
