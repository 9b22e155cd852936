// Reading the row that an environment is given.

import { isList } from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { sameName } from '../text/names.js';
import { isRow } from '../text/record.js';

/** The error for a row that cannot be graded. */
export function badField(name: string, expected: string, value: unknown): CoppiceError {
  return invalid(name, expected, value, 'INVALID_INPUT');
}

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
export function findProblem(read: () => unknown): string | undefined {
  try {
    read();
    return undefined;
  } catch (error) {
    if (error instanceof CoppiceError) return error.message;
    throw error;
  }
}

/** A task's answer, or each of its list. SQuAD keeps the list under `text`, Search-R1 `target` and TriviaQA `aliases`. */
export function acceptedAnswers(answer: unknown): string[] | undefined {
  const { text, target, aliases } = (answer ?? {}) as Record<string, unknown>;
  const given = text ?? target ?? aliases ?? answer;
  const answers: unknown[] = isList(given) ? Array.from(given) : [given];
  const isUsable = (each: unknown) =>
    typeof each === 'string' || typeof each === 'bigint' || Number.isFinite(each);
  // A blank one would pay an empty completion.
  const written = answers.every(isUsable) ? answers.map(String).filter((each) => each.trim() !== '') : [];
  return written.length > 0 ? written : undefined;
}

/** Undefined if the text is not JSON. */
export function tryParseJson(text: string, parse: (text: string) => unknown = JSON.parse): unknown {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}
