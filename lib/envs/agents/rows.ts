import { CoppiceError } from '../../core/errors.js';
import { sameName } from '../../text/names.js';
import { isRow } from '../../text/record.js';

/** The value under the first of the names that has one, in any letter case. */
export function rowField(row: unknown, ...names: string[]): unknown {
  const entries = isRow(row) ? Object.entries(row) : [];
  for (const name of names) {
    const entry = entries.find(([key, value]) => value != null && sameName(key, name));
    if (entry) return entry[1];
  }
  return undefined;
}

/** A built-in's `checkRow`, from the function that reads its rows. */
export function problemOf(read: () => unknown): string | undefined {
  try {
    read();
    return undefined;
  } catch (error) {
    if (error instanceof CoppiceError) return error.message;
    throw error;
  }
}
