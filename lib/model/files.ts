// The files of a checkpoint folder, and how a missing or broken one is reported.

import { readFile } from 'node:fs/promises';
import { CoppiceError, messageOf } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import * as s from '../core/schema.js';

export const FILES = {
  config: 'config.json',
  generationConfig: 'generation_config.json',
  weights: 'model.safetensors',
  weightIndex: 'model.safetensors.index.json',
  tokenizer: 'tokenizer.json',
  tokenizerConfig: 'tokenizer_config.json',
  specialTokens: 'special_tokens_map.json',
  chatTemplate: 'chat_template.jinja',
  toolTemplate: 'additional_chat_templates/tool_use.jinja',
} as const;

/** All that decides how text and messages become ids. Each is optional. */
export const TOKENIZER_FILES = [
  FILES.tokenizer,
  FILES.tokenizerConfig,
  FILES.specialTokens,
  FILES.chatTemplate,
  FILES.toolTemplate,
];

export function invalidModel(where: string, problem: string, cause?: unknown): CoppiceError {
  return new CoppiceError('INVALID_MODEL', `${where}: ${problem}`, cause ? { cause } : undefined);
}

export function readText(path: string): Promise<string | null> {
  return ifPresent(path, async () => new TextDecoder().decode(await readFile(path))); // drops a BOM
}

/** Null when there is no such file. */
export async function readJson<T>(path: string, schema: s.Schema<unknown, T>): Promise<T | null> {
  const text = await readText(path);
  return text === null ? null : parseJson(path, text, schema);
}

/** A complaint names the file and the field. */
export function parseJson<T>(path: string, text: string, schema: s.Schema<unknown, T>): T {
  try {
    return s.parse('its content', schema, JSON.parse(text));
  } catch (error) {
    throw invalidModel(path, `${error instanceof SyntaxError ? 'not valid JSON: ' : ''}${messageOf(error)}`);
  }
}
