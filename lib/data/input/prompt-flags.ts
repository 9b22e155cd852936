// Reads the files that --system, --prompt-template and --few-shot name.
import { isUtf8 } from 'node:buffer';
import { buffer } from 'node:stream/consumers';
import { invalid } from '../../core/errors.js';
import { NOT_UTF8, utf8Chunks } from '../../text/bytes.js';
import { unreadable } from '../../text/file.js';
import type { ColumnMap } from './columns.js';
import { readExamples } from './few-shot.js';
import { type PromptShape, shapeOf } from './prompt-shape.js';
import type { ReaderOptions } from './reader-options.js';

export interface PromptFlags extends Pick<ReaderOptions, 'encoding' | 'decimalMark'> {
  /** Text, or @file. */
  system?: string;
  /** Text, or @file. */
  promptTemplate?: string;
  fewShot?: string;
  shots?: number;
  chat?: boolean;
  map: ColumnMap;
  maxRowSize: number;
  /** Of the rewards. The multiple-choice reward's may name the column of options. */
  envOptions?: Record<string, unknown>;
  rewardOptions?: Record<string, unknown>;
}

export async function openPromptShape(flags: PromptFlags): Promise<PromptShape> {
  const system = await textOf('--system', flags.system, flags.encoding);
  const promptTemplate = await textOf('--prompt-template', flags.promptTemplate, flags.encoding);
  const choicesColumn = [flags.envOptions, flags.rewardOptions?.['multiple-choice']]
    .map((options) => Object(options).choicesColumn)
    .find((column) => typeof column === 'string');
  const bare = shapeOf({ system: null, promptTemplate, choicesColumn, examples: [] }, flags);
  const examples = await readExamples(flags, bare.exampleOf);
  return shapeOf({ system, promptTemplate, choicesColumn, examples }, flags);
}

async function textOf(flag: string, value: string | undefined, encoding?: string): Promise<string | null> {
  if (value === undefined) return null;
  if (value.startsWith('@@')) return value.slice(1);
  // An editor's last newline, and Windows' line ends, are no part of what was meant.
  const text = value.startsWith('@')
    ? (await fileText(value.slice(1), encoding)).replaceAll('\r\n', '\n').replace(/\n$/, '')
    : value;
  if (text.trim() === '') throw invalid(flag, 'text, or @FILE with text in it', value);
  return text;
}

async function fileText(path: string, encoding: string | undefined): Promise<string> {
  const bytes = await buffer(utf8Chunks(path, encoding));
  if (!isUtf8(bytes)) throw unreadable(path, NOT_UTF8);
  return new TextDecoder().decode(bytes); // without its byte-order mark
}
