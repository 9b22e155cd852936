import { CoppiceError } from '../core/errors.js';

/** One row of input, as parsed. */
export type Row = Record<string, unknown>;

export function isRow(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function badInput(message: string): CoppiceError {
  return new CoppiceError('INVALID_INPUT', message);
}

/** Undefined for a name that only the prototype has, such as `constructor`. */
export function ownField(value: object, name: string): unknown {
  return Object.hasOwn(value, name) ? (value as Record<string, unknown>)[name] : undefined;
}

/** Sets a cell, even one called __proto__. */
export function withCell(row: Row, name: string, value: unknown): Row {
  if (name !== '__proto__') row[name] = value;
  else Object.defineProperty(row, name, { value, enumerable: true, writable: true, configurable: true });
  return row;
}

/** Gives what `compute` makes of a row's keys. It runs only when they differ from the last row's, which is seldom. */
export function byKeys<T>(compute: (keys: string[]) => T): (row: object) => T {
  let keys: string[] = [];
  let result = compute(keys);
  return (row) => {
    if (hasKeys(row, keys)) return result;
    keys = Object.keys(row);
    result = compute(keys);
    return result;
  };
}

function hasKeys(row: object, keys: readonly string[]): boolean {
  let count = 0;
  for (const key in row) if (count === keys.length || key !== keys[count++]) return false;
  return count === keys.length;
}

/** A record of a source. `where` is its place for messages, such as 'tasks.csv, line 3'. */
export type SourceRecord = { where: string; row: Row } | { where: string; problem: string };

/** The row that `make` gives, or its complaint as the record's problem. */
export function toRecord(where: string, make: () => Row): SourceRecord {
  try {
    return { where, row: make() };
  } catch (error) {
    if (error instanceof CoppiceError) return { where, problem: error.message };
    throw error;
  }
}

/** Runs `use` on the record's row. The record's problem, or a complaint of `use`, is thrown with its place. */
export function atPlace<T>(record: SourceRecord, use: (row: Row) => T): T {
  if ('problem' in record) throw badInput(`${record.where}: ${record.problem}`);
  try {
    return use(record.row);
  } catch (error) {
    if (!(error instanceof CoppiceError)) throw error;
    throw badInput(`${record.where}: ${error.message}`);
  }
}

/** One pass over a file, some hundreds of records at a time: an await for each row would cost more than its parsing. */
export type Reader = () => AsyncIterable<SourceRecord[]>;

export function tooLarge(maxRowBytes: number): string {
  return `the row is larger than ${maxRowBytes} bytes (\`maxRowSize\`)`;
}

const MARKER = /^\s*(nan|n\/a|<na>|#(n\/a|div\/0!|value!|ref!|name\?|num!|null!))\s*$/i;

/** Whether a cell holds what pandas or a spreadsheet writes for a missing value. */
export function isMissingMarker(value: unknown): value is string {
  return typeof value === 'string' && MARKER.test(value);
}
