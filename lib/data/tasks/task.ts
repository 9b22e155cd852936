import { isList } from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { shortHashOf } from '../../core/hash.js';
import type { Message, Prompt } from '../../core/policy.js';
import { INT32_MAX } from '../../core/schema.js';
import { isConversation, isMessage, normalizeMessages } from '../../text/messages.js';
import { sameName } from '../../text/names.js';
import { isRow, type Row } from '../../text/record.js';
import { badCell } from '../cells.js';
import { type Cell, type ColumnMap, findCell, finder, missingCell } from '../columns.js';
import type { PromptShape } from './prompt-shape.js';
import { messagesIn, refuseMedia, toolsIn } from './row-messages.js';

/** An input row, understood. */
export interface Task<R extends object = Row> {
  /** The row's id, else its number from 0. */
  id: string;
  /** The row's id, else a hash of its prompt, else of the row. */
  group: string;
  /** From 0. Malformed rows count too. */
  rowNumber: number;
  /** Undefined only where the environment makes the prompt. */
  prompt: Prompt | undefined;
  /** What stands for `prompt` where no chat template is used, if the row held text. */
  plainText?: string;
  /** The row's own, as JSON schemas. */
  tools?: readonly object[];
  answer: unknown;
  row: R;
}

export interface TaskRules {
  map: ColumnMap;
  /** False if the environment has `reset`. */
  needsPrompt: boolean;
  /** What an assistant turn at the end of `messages` is. Default: context, after which the policy goes on. */
  lastTurn?: LastTurn;
  shape: PromptShape;
  /** The row was kept by a run, which has accepted its prompt. */
  isStored?: boolean;
}

export const LAST_TURNS = ['reference', 'context'] as const;
export type LastTurn = (typeof LAST_TURNS)[number];

/** Throws INVALID_INPUT naming the field. The caller adds where the row came from. */
export function toTask<R extends object>(row: R, rowNumber: number, rules: TaskRules): Task<R> {
  if (!isRow(row)) throw invalid('row', 'an object', row, 'INVALID_INPUT');
  const { map, shape } = rules;
  const { prompt: given, reference } = findPrompt(row, rules);
  const prompt = shape.apply(given, row, rules.needsPrompt ? undefined : 'reset');
  const plainText = shape.plainText(given, row, prompt);
  refuseMedia(prompt, row, rules.needsPrompt && !shape.makesPrompt);
  // Text that is sent as it is has said all that the model is to know.
  const tools = shape.allowsChat || isConversation(prompt) ? toolsIn(row) : undefined;

  const find = (role: 'id' | 'answer') => {
    const cell = findCell(row, role, map);
    if (cell || map[role] === undefined) return cell;
    throw missingCell(row, role, map);
  };
  const idCell = find('id');
  const id = idCell && toId(idCell);
  return {
    id: id ?? String(rowNumber),
    group: id ?? shortHashOf(tools && prompt ? [prompt, tools] : (prompt ?? row)),
    rowNumber,
    prompt,
    ...(plainText && { plainText }),
    ...(tools && { tools }),
    answer: find('answer')?.value ?? reference,
    row,
  };
}

/** The row's own prompt, and the text of the assistant turn that was taken off its end, if any. */
export function findPrompt(
  row: Row,
  { map, needsPrompt, lastTurn, shape, isStored }: Omit<TaskRules, 'shape'> & Partial<TaskRules>,
): { prompt: Prompt | undefined; reference?: string } {
  const cell = findCell(row, 'prompt', map);
  if (!cell && ((needsPrompt && !shape?.makesPrompt) || map.prompt !== undefined))
    throw missingCell(row, 'prompt', map);
  const prompt = cell && toPrompt(cell, row, isStored);
  if (lastTurn !== 'reference' || !cell || !isConversation(prompt)) return { prompt };
  // In a column called prompt, a last assistant turn was put there to be read.
  if (prompt.length < 2 || prompt.at(-1)?.role !== 'assistant' || sameName(cell.path.join('.'), 'prompt'))
    return { prompt };
  return { prompt: prompt.slice(0, -1), reference: replyText(prompt) ?? '' };
}

/** The text of a reply: a plain value, or the last of a list of messages. */
export function replyText(value: unknown): string | undefined {
  const isReply = Array.isArray(value) && isMessage(value.at(-1));
  const last = isReply ? normalizeMessages(value.slice(-1), 'reply', { keepsMedia: true })[0].content : value;
  return last === undefined || typeof last === 'object' ? undefined : String(last);
}

const COMPLETION = finder(['completion']);
const STAND_INS = finder(['output', 'response', 'target', 'label']);

/** What serves a reward that needs an answer, in an input without a column for one. Of several, none is chosen. */
export function standInAnswer(row: Row): Cell | undefined {
  const others = STAND_INS(row);
  return COMPLETION(row)[0] ?? (others.length === 1 ? others[0] : undefined);
}

export function toId({ path, value }: Cell): string {
  if (typeof value === 'string' && value.trim() !== '') return value;
  if (typeof value === 'bigint' || (typeof value === 'number' && Math.abs(value) < 2 ** 53))
    return String(value);
  throw badCell({ path, value }, 'a string or an exact number as the id');
}

function toPrompt({ path, value }: Cell, row: Row, isStored = false): Prompt {
  if (typeof value === 'string' && value.trim() !== '') return value;
  // The first releases of ARC and CommonsenseQA keep the options beside the stem.
  if (isRow(value) && typeof value.stem === 'string') return value.stem;
  if (!isList(value) || value.length === 0)
    throw badCell({ path, value }, 'text, a list of messages or a list of token ids');
  const items = Array.from(value);
  if (typeof items[0] === 'number') {
    const at = items.findIndex((item) => !isTokenId(item));
    if (at >= 0) throw badCell({ path: [`${path.join('.')}[${at}]`], value: items[at] }, 'a token id');
    return items as number[];
  }
  try {
    return messagesIn({ path, value }, row);
  } catch (error) {
    if (isStored && error instanceof CoppiceError && items.every(isMessage)) return items as Message[];
    throw error;
  }
}

function isTokenId(item: unknown): boolean {
  return typeof item === 'number' && Number.isInteger(item) && item >= 0 && item <= INT32_MAX;
}
