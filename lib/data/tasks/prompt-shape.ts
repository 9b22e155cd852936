// What a row's other columns, --system, --prompt-template and --few-shot make of its prompt.

import { CoppiceError, invalid } from '../../core/errors.js';
import { hashOf } from '../../core/hash.js';
import type { Message, Prompt } from '../../core/policy.js';
import type { Row } from '../../text/record.js';
import type { ColumnMap } from '../columns.js';
import type { Manifest, Source } from '../run/manifest.js';
import type { Example } from './prompt-options.js';
import { partColumns, type Reader, systemOf, withParts } from './prompt-parts.js';
import { compileTemplate, type Template } from './prompt-template.js';
import { isConversation } from './task.js';

/** The setting `rowRules`. Under version 1, a prompt was its column alone. */
export const ROW_RULES = 2;

export interface PromptShape {
  /** For the manifest's settings. */
  settings: {
    system: string | null;
    promptTemplate: string | null;
    shots: number | null;
    choicesColumn?: string;
  };
  /** For the manifest's `sources.fewShot`. With the examples, a run can be exported without their file. */
  source: (Source & { examples: readonly Example[] }) | null;
  /** There is a template, so a row needs no prompt column. */
  makesPrompt: boolean;
  /** No flag was given. */
  isPlain: boolean;
  /** False under --no-chat. */
  allowsChat: boolean;
  /** Whether the row itself makes more of its prompt. */
  addsTo(prompt: Prompt, row: Row): boolean;
  /** Those beside the prompt's that may go into it. */
  columnsOf(row: Row): string[];
  /** Throws INVALID_INPUT. The caller adds where the row came from. */
  apply(prompt: Prompt | undefined, row: Row, reader?: Reader): Prompt;
  /** Where the row alone turned its text into the conversation `shaped`, the text for a model without a template. */
  plainText(prompt: Prompt | undefined, row: Row, shaped: Prompt | undefined): string | undefined;
}

/** What a row is without any flag but --no-chat. */
export function plainShape(map: ColumnMap, chat?: boolean): PromptShape {
  return shapeOf({ system: null, promptTemplate: null, examples: [] }, { map, chat });
}

/** The shape that a run was made with. */
export function storedPromptShape({ settings, sources, chat }: Manifest): PromptShape {
  const {
    system = null,
    promptTemplate = null,
    choicesColumn,
  } = settings as Partial<PromptShape['settings']>;
  const examples = (sources.fewShot as PromptShape['source'])?.examples ?? [];
  return shapeOf(
    { system, promptTemplate, choicesColumn, examples },
    {
      chat: chat ?? !settings.noChat,
      fewShot: sources.fewShot?.name,
      map: (settings.map ?? {}) as ColumnMap,
    },
    settings.rowRules !== undefined,
  );
}

export function shapeOf(
  { examples, ...settings }: Omit<PromptShape['settings'], 'shots'> & { examples: readonly Example[] },
  flags: { map: ColumnMap; chat?: boolean; fewShot?: string },
  addsParts = true,
): PromptShape & { exampleOf(prompt: Prompt | undefined, row: Row): Example['prompt'] } {
  const { system, promptTemplate, choicesColumn } = settings;
  const template = promptTemplate === null ? undefined : compileTemplate(promptTemplate);
  const isPlain = system === null && examples.length === 0 && !template;
  const allowsChat = flags.chat !== false;
  const usual: Reader = allowsChat ? 'chat' : 'text';
  const rulesFor = (reader: Reader) => ({ map: flags.map, choicesColumn, placed: template?.columns, reader });
  // A template that does not ask for the row's prompt says all that the model is to read.
  const completed = (given: Prompt | undefined, row: Row, reader: Reader = usual) =>
    addsParts && template?.columns.includes('prompt') !== false
      ? withParts(given, row, rulesFor(reader))
      : given;
  const ownSystem = (given: Prompt | undefined, row: Row, reader: Reader = usual) =>
    addsParts && !template ? systemOf(given, row, rulesFor(reader)) : undefined;

  function apply(given: Prompt | undefined, row: Row, reader: Reader = usual): Prompt {
    const whole = completed(given, row, reader);
    const lead = system ?? ownSystem(whole, row, reader) ?? null;
    if (isPlain && lead === null) return whole as Prompt;
    const prompt = filled(template, whole, row);
    if (lead === null && examples.length === 0) return prompt;
    return typeof prompt === 'string' && (!allowsChat || reader === 'text')
      ? asText(lead, examples, prompt)
      : asChat(lead, examples, prompt);
  }

  return {
    settings: {
      system,
      promptTemplate,
      shots: examples.length || null,
      ...(choicesColumn && { choicesColumn }),
    },
    source:
      flags.fewShot === undefined ? null : { name: flags.fewShot, fingerprint: hashOf(examples), examples },
    makesPrompt: template !== undefined,
    isPlain,
    allowsChat,
    addsTo: (prompt, row) => completed(prompt, row) !== prompt || (!system && !!ownSystem(prompt, row)),
    columnsOf: (row) => partColumns(row, settings),
    exampleOf: (prompt, row) => filled(template, completed(prompt, row), row),
    apply,
    plainText(given, row, shaped) {
      if (typeof given !== 'string' || !isConversation(shaped) || system !== null || examples.length > 0)
        return undefined;
      const text = apply(given, row, 'text');
      return typeof text === 'string' ? text : undefined;
    },
  };
}

/** In a conversation, the template rewrites the last user message. */
function filled(template: Template | undefined, prompt: Prompt | undefined, row: Row): Example['prompt'] {
  if (typeof prompt === 'string') return template?.fill(row, prompt) ?? prompt;
  if (prompt === undefined && template) return template.fill(row, undefined);
  if (!isConversation(prompt)) {
    const flags = '--system, --prompt-template and --few-shot';
    const got = prompt ? 'token ids' : 'no prompt';
    throw new CoppiceError('INVALID_INPUT', `${flags} need a prompt of text or messages, got ${got}`);
  }
  if (!template) return prompt;
  const at = prompt.map(({ role }) => role).lastIndexOf('user');
  const content = prompt[at]?.content;
  if (typeof content !== 'string') {
    throw invalid('--prompt-template', 'a user message of text to rewrite', prompt, 'INVALID_INPUT');
  }
  return prompt.map((message, i) =>
    i === at ? { ...message, content: template.fill(row, content) } : message,
  );
}

function asChat(system: string | null, examples: readonly Example[], prompt: Example['prompt']): Message[] {
  const turnsOf = (given: Example['prompt']): Message[] =>
    typeof given === 'string' ? [{ role: 'user', content: given }] : [...given];
  const turns = turnsOf(prompt);
  const own = turns[0].role === 'system' ? turns.splice(0, 1) : [];
  const shots = examples.flatMap((example): Message[] => [
    ...turnsOf(example.prompt).filter(({ role }) => role !== 'system'),
    { role: 'assistant', content: example.reply },
  ]);
  return [...(system === null ? own : [{ role: 'system', content: system }]), ...shots, ...turns];
}

function asText(system: string | null, examples: readonly Example[], prompt: string): string {
  // A reply goes on from a cue such as 'Answer:', and otherwise starts a line.
  const cued = (text: string) => (/[\s:]$/.test(text) ? text : `${text}\n`);
  const shots = examples.map(({ prompt: given, reply }) => {
    const turns = typeof given === 'string' ? [{ role: 'user', content: given }] : given;
    const text = turns.flatMap(({ role, content }) => (role === 'system' ? [] : content)).join('\n');
    return `${cued(text)}${text.endsWith(':') && !/^\s/.test(reply) ? ' ' : ''}${reply}`;
  });
  return [...(system === null ? [] : [system]), ...shots, shots.length > 0 ? cued(prompt) : prompt].join(
    '\n\n',
  );
}
