// Argument checks. Each returns its value, narrowed, or throws INVALID_ARGUMENT.
import { CoppiceError, invalid } from './errors.js';

export const INT32_MAX = 2 ** 31 - 1;
export const UINT32_MAX = 2 ** 32 - 1;
/** In one call: sequences or ids, and packed tokens. They keep a wrong size from costing gigabytes. */
export const MAX_ROWS = 2 ** 26;
export const MAX_TOKENS = 2 ** 28;

function rangeText(min: number, max: number): string {
  if (max >= Number.MAX_SAFE_INTEGER) return min === -Infinity ? '' : ` of at least ${min}`;
  return ` from ${min} to ${max}`;
}

export function integer(name: string, value: unknown, min: number, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max) return value;
  throw invalid(name, `an integer${rangeText(min, max)}`, value);
}

export function finite(name: string, value: unknown, min = -Infinity, max = Infinity): number {
  if (typeof value === 'number' && Number.isFinite(value) && value >= min && value <= max) return value;
  throw invalid(name, `a finite number${rangeText(min, max)}`, value);
}

export function boolean(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw invalid(name, 'true or false', value);
}

export function string(name: string, value: unknown): string {
  if (typeof value === 'string') return value;
  throw invalid(name, 'a string', value);
}

export function oneOf<const T extends string>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw invalid(name, `one of ${choices.map((choice) => `'${choice}'`).join(', ')}`, value);
}

/** An object without unknown keys: a misspelt option must not be ignored. */
export function options<T extends object>(name: string, value: T, known: readonly (keyof T & string)[]): T {
  if (typeof value !== 'object' || value === null || isList(value)) throw invalid(name, 'an object', value);
  for (const [key, entry] of Object.entries(value)) {
    if (entry === undefined || known.includes(key as keyof T & string)) continue;
    const expected = known.length > 0 ? `one of ${known.join(', ')}` : 'none';
    throw new CoppiceError('INVALID_ARGUMENT', `${name}: unknown option '${key}', expected ${expected}`);
  }
  return value;
}

/** Its buffer was transferred or has shrunk. It looks empty, but its methods throw. */
function isDetached(array: ArrayBufferView): boolean {
  if (array.byteLength > 0) return false;
  try {
    (array as Uint8Array).at(0);
    return false;
  } catch {
    return true;
  }
}

/** An array, or a typed array that still has its buffer. */
export function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && 'length' in value && !isDetached(value));
}

/** A private copy of token ids, each checked as it is read: shared memory can change under us. */
export function tokenIds(name: string, value: unknown, vocabSize: number): Int32Array {
  if (!isList(value)) throw invalid(name, 'an array of token ids', value);
  if (value.length > MAX_ROWS) throw invalid(name, `at most ${MAX_ROWS} token ids`, value);
  const ids = new Int32Array(value.length);
  for (let i = 0; i < ids.length; i++) {
    const id = value[i];
    if (typeof id !== 'number' || !Number.isInteger(id) || id < 0 || id >= vocabSize) {
      throw invalid(`${name}[${i}]`, `a token id from 0 to ${vocabSize - 1}`, id);
    }
    ids[i] = id;
  }
  return ids;
}
