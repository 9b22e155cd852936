// Checks on the typed arrays that kernels borrow.
import { isList, MAX_ROWS, MAX_TOKENS } from '../core/check.js';
import { badOptions, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';

/** Dense and row-major. A Uint16Array holds the bits of bf16 or f16 values, and needs `dtype`. */
export interface Matrix {
  data: Float32Array | Uint16Array;
  rows: number;
  cols: number;
  dtype?: 'f32' | 'bf16' | 'f16';
}

interface ArrayType<T> {
  readonly name: string;
  new (length: number): T;
}

/** Unlike instanceof, this recognises arrays from another realm. */
export function isArrayOf<T>(value: unknown, type: ArrayType<T>): value is T {
  return (
    ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === type.name && isList(value)
  );
}

export function typedArray<T extends ArrayLike<unknown>>(
  name: string,
  value: unknown,
  type: ArrayType<T>,
  length: number,
): T {
  if (isArrayOf(value, type) && value.length === length) return value;
  throw invalid(name, `${type.name}(${length})`, value);
}

/** The option `out`, whose arrays `outputArray` checks. */
export function outputsField<Arrays>(...names: (keyof Arrays & string)[]) {
  return s.optional(s.options(s.unchecked(...names)) as s.Schema as s.Schema<Partial<Arrays>>);
}

/** The caller's array to write into, or a new one. It must be apart from those `taken`, and joins them. */
export function outputArray<T extends ArrayLike<unknown> & ArrayBufferView>(
  name: string,
  value: unknown,
  type: ArrayType<T>,
  length: number,
  taken: ArrayBufferView[] = [],
): T {
  if (value === undefined) return new type(length);
  const array = typedArray(name, value, type, length);
  if (taken.some((other) => overlap(array, other)))
    throw badOptions(`${name}: overlaps an input or another output`);
  taken.push(array);
  return array;
}

export function overlap(a: ArrayBufferView, b: ArrayBufferView): boolean {
  const end = Math.min(a.byteOffset + a.byteLength, b.byteOffset + b.byteLength);
  return a.buffer === b.buffer && Math.max(a.byteOffset, b.byteOffset) < end;
}

const isWithin = (size: number, min: number, max: number) =>
  Number.isInteger(size) && size >= min && size <= max;

/** A plain copy of the description, sharing the data. */
export function matrix(name: string, value: Matrix): Required<Matrix> {
  if (!s.isObject(value)) throw invalid(name, 'a matrix { data, rows, cols }', value);
  const { data, rows, cols, dtype = 'f32' } = value;
  if (!isWithin(rows, 0, s.INT32_MAX)) throw invalid(`${name}.rows`, 'an integer from 0 to 2^31 - 1', rows);
  if (!isWithin(cols, 1, 2 ** 30)) throw invalid(`${name}.cols`, 'an integer from 1 to 2^30', cols);
  const isNarrow = isArrayOf(data, Uint16Array);
  typedArray<Matrix['data']>(`${name}.data`, data, isNarrow ? Uint16Array : Float32Array, rows * cols);
  if (isNarrow ? dtype === 'bf16' || dtype === 'f16' : dtype === 'f32') return { data, rows, cols, dtype };
  const expected = isNarrow ? "'bf16' or 'f16' for a Uint16Array" : "'f32' for a Float32Array";
  throw invalid(`${name}.dtype`, expected, value.dtype);
}

/** A private copy. */
export function checkOffsets(value: unknown): Int32Array {
  if (!isArrayOf(value, Int32Array) || value.length === 0) {
    throw invalid('offsets', 'an Int32Array with one more entry than there are sequences', value);
  }
  if (value.length > MAX_ROWS + 1) throw invalid('offsets', `at most ${MAX_ROWS} sequences`, value);
  const offsets = new Int32Array(value);
  if (offsets[0] !== 0) throw invalid('offsets[0]', '0', offsets[0]);
  const at = offsets.findIndex((offset, i) => offset < offsets[i - 1]);
  if (at >= 0) throw invalid(`offsets[${at}]`, `at least ${offsets[at - 1]}`, offsets[at]);
  const last = offsets.length - 1;
  if (offsets[last] > MAX_TOKENS)
    throw invalid(`offsets[${last}]`, `at most ${MAX_TOKENS} tokens`, offsets[last]);
  return offsets;
}
