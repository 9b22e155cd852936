// The columns of a run folder. Their names and types are part of the format.
/// <reference lib="es2024.string" />
import { badOptions } from '../../core/errors.js';
import { sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';

/** `json` holds any JSON value. Every column may hold null. */
export const COLUMN_TYPES = [
  'string',
  'bool',
  'int32',
  'int64',
  'float32',
  'float64',
  'json',
  'list<int8>',
  'list<int32>',
  'list<float32>',
] as const;

export type ColumnType = (typeof COLUMN_TYPES)[number];
export type ScalarType = Exclude<ColumnType, `list<${string}>`>;

export interface Column {
  name: string;
  type: ColumnType;
}

/** The type of a list's items; undefined for any other type. */
export function itemType(type: ColumnType): 'int8' | 'int32' | 'float32' | undefined {
  return /^list<(.+)>$/.exec(type)?.[1] as ReturnType<typeof itemType>;
}

/** One sample, as `readRun` gives it. Per-token lists align with `completion_ids`. */
export interface RunRow extends StandardRow {
  /** Columns kept from the input. */
  [column: string]: unknown;
}

interface StandardRow {
  task_id: string;
  group: string;
  sample: number;
  parent: number | null;
  fork_at: number | null;
  prompt_ids: number[] | null;
  completion_ids: number[];
  loss_mask: number[];
  logprobs: number[] | null;
  sampling_logprobs: number[] | null;
  entropy: number[] | null;
  versions: number[] | null;
  turns: unknown[] | null;
  text: string;
  finish_reason: string;
  reward: number | null;
  reward_parts: Record<string, number | null> | null;
  advantage: number | null;
  token_advantages: number[] | null;
  error: string | null;
}

/** A row to write: its lists may be typed arrays, which take far less memory while they wait. */
export type NewRow = Record<keyof StandardRow, unknown> & Record<string, unknown>;

const STANDARD_TYPES: Record<keyof StandardRow, ColumnType> = {
  task_id: 'string',
  group: 'string',
  sample: 'int32',
  parent: 'int32',
  fork_at: 'int32',
  prompt_ids: 'list<int32>',
  completion_ids: 'list<int32>',
  loss_mask: 'list<int8>',
  logprobs: 'list<float32>',
  sampling_logprobs: 'list<float32>',
  entropy: 'list<float32>',
  versions: 'list<int32>',
  turns: 'json',
  text: 'string',
  finish_reason: 'string',
  reward: 'float64',
  reward_parts: 'json',
  advantage: 'float32',
  token_advantages: 'list<float32>',
  error: 'string',
};

export const STANDARD_COLUMNS: readonly Column[] = Object.entries(STANDARD_TYPES).map(([name, type]) => ({
  name,
  type,
}));

/** What each token's logprobs are at, in a run whose strategy is a module, which may set temperatures of its own. */
export const TEMPERATURES = { name: 'token_temperatures', type: 'list<float32>' } as const satisfies Column;

/** An input's column may have the name of one that only some runs have. */
export function hasColumn(run: { columns: readonly Column[] } | undefined, name: string): boolean {
  return run?.columns.some((column) => column.name === name && !('source' in column)) ?? false;
}

/**
 * A value as both formats store it. Adding 0 turns -0 into 0: JSON and Parquet dictionaries drop the sign
 * anyway, the latter depending on the neighbouring rows.
 */
export function storedValue(value: unknown, type: ColumnType): unknown {
  if (value === null || value === undefined) return null;
  if (type === 'string') return String(value).toWellFormed();
  if (type.startsWith('list')) {
    const items = value as ArrayLike<number>;
    const list = new Array<number>(items.length);
    for (let i = 0; i < list.length; i++)
      list[i] = type === 'list<float32>' ? Math.fround(items[i]) + 0 : items[i] + 0;
    return list;
  }
  return typeof value === 'number' ? value + 0 : value;
}

/** The row's object and the headers of its typed arrays, which outweigh a short completion. */
const ROW_OVERHEAD_BYTES = 2048;

/** Roughly what a row takes in memory. Text and objects that `previous` has too count for nothing. */
export function estimateBytes(row: NewRow, previous?: NewRow): number {
  let bytes = ROW_OVERHEAD_BYTES;
  for (const name in row) {
    const value = row[name];
    if (ArrayBuffer.isView(value)) bytes += value.byteLength;
    else if (value === previous?.[name]) continue;
    else if (typeof value === 'string') bytes += value.length;
    else bytes += typeof value === 'object' && value !== null ? JSON.stringify(value).length : 8;
  }
  return bytes;
}

/** A column copied from the input. */
export interface KeptColumn extends Column {
  /** Its name in the input. */
  source: string;
}

/** The kept cells of a run's row, under their names in the input. */
export function keptInput(columns: readonly (Column | KeptColumn)[], row: Row): Row {
  return Object.fromEntries(
    columns.flatMap((column) => ('source' in column ? [[column.source, row[column.name]]] : [])),
  );
}

/** Learns the types of columns from the whole input, so that all parts agree however the run is split. */
export class ColumnSurvey {
  readonly #types = new Map<string, ScalarType | undefined>();

  add(row: Row): void {
    for (const key of Object.keys(row)) {
      const known = this.#types.get(key);
      const type = widen(known, inferType(row[key]));
      if (type !== known || known === undefined) this.#types.set(key, type);
    }
  }

  kept(wanted: 'all' | readonly string[]): KeptColumn[] {
    const present = [...this.#types.keys()];
    const named = wanted === 'all' ? present : wanted.flatMap((name) => findSpellings(name, present));
    const chosen = new Set(named);
    // DuckDB compares column names without regard to case.
    const taken = new Set(STANDARD_COLUMNS.map(({ name }) => name));
    const type = (source: string) => this.#types.get(source) ?? 'string';
    return present
      .filter((source) => chosen.has(source))
      .map((source) => ({ name: claimName(source, taken), type: type(source), source }));
  }
}

/** The name of an input's column in an output. It joins `taken`, which is in lower case. */
export function claimName(source: string, taken: Set<string>): string {
  let name = source.replaceAll('.', '_'); // Arrow reads a dot as a step into a struct
  while (name === '' || taken.has(name.toLowerCase())) name = `input_${name}`;
  taken.add(name.toLowerCase());
  return name;
}

function findSpellings(name: string, present: string[]): string[] {
  const matches = present.filter((key) => sameName(key, name));
  if (matches.length > 0) return matches;
  throw badOptions(`\`keep\`: no column '${name}'; the input has ${present.join(', ')}`);
}

function inferType(value: unknown): ScalarType | undefined {
  if (value === null) return undefined;
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'int64' : 'float64';
  if (typeof value === 'boolean') return 'bool';
  return typeof value === 'string' ? 'string' : 'json';
}

/** The narrowest type that holds both. */
function widen(a: ScalarType | undefined, b: ScalarType | undefined): ScalarType | undefined {
  if (a === undefined || b === undefined || a === b) return a ?? b;
  if (a === 'json' || b === 'json') return 'json';
  return [a, b].every((type) => type === 'int64' || type === 'float64') ? 'float64' : 'string';
}

/** Also the parts' file extensions. */
export const FORMATS = ['parquet', 'jsonl'] as const;
export type Format = (typeof FORMATS)[number];
