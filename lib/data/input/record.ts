/** One row of input, as parsed. */
export type Row = Record<string, unknown>;

/** What a reader of any format yields: a row, or why there is none. Lines count from 1. */
export type InputRecord = { line: number; row: Row } | { line: number; problem: string };

export function isRow(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
