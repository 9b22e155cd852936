// From a row's own prompt to the one that the model reads, in three steps: the row's other columns complete it, the
// template rewrites it, and the system prompt and the examples go before it.
import { invalid } from '../../core/errors.js';
import { hashOf } from '../../core/hash.js';
import type { Message, Prompt } from '../../core/policy.js';
import { isConversation } from '../../text/messages.js';
import { badInput, type Row } from '../../text/record.js';
import type { ColumnMap } from '../columns.js';
import type { Manifest, Source } from '../run/manifest.js';
import { type Audience, findSystem, partColumns, type TextPrompt, withParts } from './prompt-parts.js';
import { compileTemplate, type Template } from './prompt-template.js';

/** The setting `rowRules`. Under version 1, a prompt was its column alone. */
export const ROW_RULES = 2;

export interface Example {
  prompt: TextPrompt;
  reply: string;
}

interface ShapeOptions {
  map: ColumnMap;
  chat?: boolean;
  system?: string | null;
  promptTemplate?: string | null;
  /** The multiple-choice reward's option of this name. */
  choicesColumn?: string;
  examples?: readonly Example[];
  /** The name of the examples' source. */
  fewShot?: string;
  /** False under version 1 of `rowRules`. */
  addsParts?: boolean;
}

/** Its methods throw INVALID_INPUT. The caller adds where the row came from. */
export class PromptShape {
  /** For the manifest's settings. */
  readonly settings: Pick<ShapeOptions, 'system' | 'promptTemplate' | 'choicesColumn'> & {
    shots: number | null;
  };
  /** For the manifest's `sources.fewShot`. With the examples, a run can be exported without their file. */
  readonly source: (Source & { examples: readonly Example[] }) | null;
  /** There is a template, so a row needs no prompt column. */
  readonly makesPrompt: boolean;
  /** There is no template, system prompt or example. */
  readonly isPlain: boolean;
  readonly allowsChat: boolean;
  readonly #template: Template | undefined;
  readonly #audience: Audience;

  constructor(private readonly options: ShapeOptions) {
    const { system = null, promptTemplate = null, choicesColumn, examples = [], fewShot } = options;
    const shots = examples.length || null;
    this.settings = { system, promptTemplate, shots, ...(choicesColumn && { choicesColumn }) };
    this.source = fewShot === undefined ? null : { name: fewShot, fingerprint: hashOf(examples), examples };
    this.#template = promptTemplate === null ? undefined : compileTemplate(promptTemplate);
    this.makesPrompt = promptTemplate !== null;
    this.isPlain = system === null && examples.length === 0 && !this.makesPrompt;
    this.allowsChat = options.chat !== false;
    this.#audience = this.allowsChat ? 'chat' : 'text';
  }

  apply(given: Prompt | undefined, row: Row, audience = this.#audience): Prompt {
    const whole = this.#complete(given, row, audience);
    const system = this.settings.system ?? this.#ownSystem(whole, row, audience);
    if (this.isPlain && system === undefined) return whole as Prompt;
    const [prompt, { examples = [] }] = [this.#rewrite(whole, row), this.options];
    if (system === undefined && examples.length === 0) return prompt;
    const isText = typeof prompt === 'string' && (!this.allowsChat || audience === 'text');
    return isText ? joinAsText(system, examples, prompt) : joinAsChat(system, examples, prompt);
  }

  /** The first two steps, which are all that an example goes through. */
  applyToExample(given: Prompt | undefined, row: Row): TextPrompt {
    return this.#rewrite(this.#complete(given, row), row);
  }

  /** Where the row alone turned its text into the conversation `shaped`, the text for a model without a template. */
  plainText(given: Prompt | undefined, row: Row, shaped: Prompt | undefined): string | undefined {
    const { system, shots } = this.settings;
    if (typeof given !== 'string' || !isConversation(shaped) || system !== null || shots) return undefined;
    const text = this.apply(given, row, 'text');
    return typeof text === 'string' ? text : undefined;
  }

  /** Whether the row itself makes more of its prompt. */
  addsTo(prompt: Prompt, row: Row): boolean {
    if (this.#complete(prompt, row) !== prompt) return true;
    return !this.settings.system && !!this.#ownSystem(prompt, row);
  }

  /** Those beside the prompt's that may go into it. */
  partColumns(row: Row): string[] {
    return partColumns(row, this.options);
  }

  #complete(given: Prompt | undefined, row: Row, audience = this.#audience): Prompt | undefined {
    const { map, choicesColumn, addsParts = true } = this.options;
    const placed = this.#template?.columns;
    // A template that does not ask for the row's prompt says all that the model is to read.
    if (!addsParts || placed?.includes('prompt') === false || !isTextPrompt(given)) return given;
    return withParts(given, row, { map, choicesColumn, placed, audience });
  }

  #ownSystem(prompt: Prompt | undefined, row: Row, audience = this.#audience): string | undefined {
    const { map, addsParts = true } = this.options;
    if (!addsParts || this.#template || audience === 'reset' || !isTextPrompt(prompt)) return undefined;
    return typeof prompt !== 'string' && prompt[0].role === 'system' ? undefined : findSystem(row, map);
  }

  /** In a conversation, the template rewrites the last user message. */
  #rewrite(prompt: Prompt | undefined, row: Row): TextPrompt {
    const template = this.#template;
    if (template && typeof prompt !== 'object') return template.fill(row, prompt);
    if (!isTextPrompt(prompt)) {
      const got = prompt ? 'token ids' : 'no prompt';
      const names = '`system`, `promptTemplate` and `fewShot`';
      throw badInput(`${names} need a prompt of text or messages, got ${got}`);
    }
    if (!template || typeof prompt === 'string') return prompt;
    const at = prompt.findLastIndex(({ role }) => role === 'user');
    const content = prompt[at]?.content;
    if (typeof content === 'string')
      return prompt.with(at, { ...prompt[at], content: template.fill(row, content) });
    throw invalid('`promptTemplate`', 'a user message of text to rewrite', prompt, 'INVALID_INPUT');
  }
}

/** The shape that a run was made with. */
export function storedPromptShape({ settings, sources, chat }: Manifest): PromptShape {
  const { system, promptTemplate, choicesColumn, map } = settings as Partial<ShapeOptions>;
  const { name: fewShot, examples } = (sources.fewShot as PromptShape['source']) ?? {};
  const addsParts = settings.rowRules !== undefined;
  const rules = { map: map ?? {}, chat: chat ?? !settings.noChat, addsParts };
  return new PromptShape({ system, promptTemplate, choicesColumn, fewShot, examples, ...rules });
}

function isTextPrompt(prompt: Prompt | undefined): prompt is TextPrompt {
  return typeof prompt === 'string' || isConversation(prompt);
}

function toTurns(prompt: TextPrompt): Message[] {
  return typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : [...prompt];
}

const exampleTurns = ({ prompt }: Example) => toTurns(prompt).filter(({ role }) => role !== 'system');

function joinAsChat(system: string | undefined, examples: readonly Example[], prompt: TextPrompt): Message[] {
  const turns = toTurns(prompt);
  const own = turns[0].role === 'system' ? turns.splice(0, 1) : [];
  const shots = examples.flatMap((each) => [
    ...exampleTurns(each),
    { role: 'assistant', content: each.reply },
  ]);
  return [...(system === undefined ? own : [{ role: 'system', content: system }]), ...shots, ...turns];
}

function joinAsText(system: string | undefined, examples: readonly Example[], prompt: string): string {
  // A reply goes on from a cue such as 'Answer:', and otherwise starts a line.
  const cued = (text: string) => (/[\s:]$/.test(text) ? text : `${text}\n`);
  const shots = examples.map((example) => {
    const text = exampleTurns(example)
      .flatMap(({ content }) => content)
      .join('\n');
    return `${cued(text)}${text.endsWith(':') && !/^\s/.test(example.reply) ? ' ' : ''}${example.reply}`;
  });
  return [system ?? [], shots, shots.length > 0 ? cued(prompt) : prompt].flat().join('\n\n');
}
