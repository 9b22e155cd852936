// Checks of arrays, which may be typed, huge, shared or detached. Everything else is checked by a schema.
import { invalid } from './errors.js';

/** In one call: sequences or ids, and packed tokens. They keep a wrong size from costing gigabytes. */
export const MAX_ROWS = 2 ** 26;
export const MAX_TOKENS = 2 ** 28;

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
