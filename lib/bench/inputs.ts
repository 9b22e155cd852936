// Inputs from fixed seeds, so that every run times the same values.
import { seededUniforms } from '../core/random.js';
import type { Matrix } from '../kernels/arrays.js';
import { type FloatType, narrow, widen } from '../model/floats.js';

export type Dtype = Required<Matrix>['dtype'];

export function normals(count: number, deviation: number, seed = 1): Float32Array {
  const at = seededUniforms(seed);
  const normal = (i: number) =>
    Math.sqrt(-2 * Math.log(1 - at(2 * i))) * Math.cos(2 * Math.PI * at(2 * i + 1));
  return new Float32Array(count).map((_, i) => deviation * normal(i));
}

/** Uniform about 0: much quicker to make than `normals`. */
export function noise(count: number, deviation: number, seed: number): Float32Array {
  const at = seededUniforms(seed);
  const values = new Float32Array(count);
  for (let i = 0; i < count; i++) values[i] = (at(i) - 0.5) * deviation * Math.sqrt(12);
  return values;
}

/** From 0 to `end` - 1. */
export function integers(count: number, end: number, seed: number): Int32Array {
  const at = seededUniforms(seed);
  return new Int32Array(count).map((_, i) => at(i) * end);
}

/** Of sequences of `length` tokens. The last may be shorter. */
export function evenOffsets(tokens: number, length: number): Int32Array {
  return new Int32Array(Math.ceil(tokens / length) + 1).map((_, i) => Math.min(i * length, tokens));
}

export const BYTES_PER_VALUE = { f32: 4, bf16: 2, f16: 2, 'bf16-products': 2, int8: 1 };

/** Rounded to `dtype`. `values` fills its buffer. */
export function toMatrix(values: Float32Array, cols: number, dtype: Dtype = 'f32'): Required<Matrix> {
  const data = dtype === 'f32' ? values : new Uint16Array(narrow(values, dtype.toUpperCase() as FloatType));
  return { data, rows: values.length / cols, cols, dtype };
}

export function toFloats({ data, dtype }: Pick<Matrix, 'data' | 'dtype'>): Float32Array {
  return data instanceof Float32Array ? data : widen(data.slice().buffer, `${dtype}`.toUpperCase());
}
