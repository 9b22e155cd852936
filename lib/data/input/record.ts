import { CoppiceError } from '../../errors.js';

/** One row of input, as parsed. */
export type Row = Record<string, unknown>;

/** What a reader of any format yields: a row, or why there is none. Lines count from 1. */
export type InputRecord = { line: number; row: Row } | { line: number; problem: string };

export function isRow(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** A record of a source. `where` is its place for messages, such as 'tasks.csv, line 3'. */
export type SourceRecord = { where: string; row: Row } | { where: string; problem: string };

/** Runs `use` on the record's row. The record's problem, or a complaint of `use`, is thrown with its place. */
export function atPlace<T>(record: SourceRecord, use: (row: Row) => T): T {
  if ('problem' in record) throw new CoppiceError('INVALID_INPUT', `${record.where}: ${record.problem}`);
  try {
    return use(record.row);
  } catch (error) {
    if (!(error instanceof CoppiceError)) throw error;
    throw new CoppiceError('INVALID_INPUT', `${record.where}: ${error.message}`);
  }
}
