// Inputs from fixed seeds, so that every run times the same values.
import type { Matrix } from '../kernels/arrays.js';
import { type FloatType, narrow, widen } from '../model/floats.js';

export type Dtype = Required<Matrix>['dtype'];

/** In (0, 1), by xorshift. */
function uniformStream(seed: number): () => number {
  let state = Math.imul(seed, 0x9e3779b9) | 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

export function normals(count: number, deviation: number, seed = 1): Float32Array {
  const uniform = uniformStream(seed);
  return new Float32Array(count).map(
    () => deviation * Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform()),
  );
}

/** Uniform about 0: much quicker to make than `normals`. */
export function noise(count: number, deviation: number, seed: number): Float32Array {
  const uniform = uniformStream(seed);
  const width = deviation * Math.sqrt(12);
  const values = new Float32Array(count);
  for (let i = 0; i < count; i++) values[i] = (uniform() - 0.5) * width;
  return values;
}

/** From 0 to `end` - 1. */
export function integers(count: number, end: number, seed: number): Int32Array {
  const uniform = uniformStream(seed);
  return new Int32Array(count).map(() => uniform() * end);
}

export const bytesPerValue = (dtype: Dtype) => (dtype === 'f32' ? 4 : 2);

/** Rounded to `dtype`. `values` fills its buffer. */
export function matrixOf(values: Float32Array, cols: number, dtype: Dtype): Required<Matrix> {
  const data = dtype === 'f32' ? values : new Uint16Array(narrow(values, dtype.toUpperCase() as FloatType));
  return { data, rows: values.length / cols, cols, dtype };
}

export function valuesOf({ data, dtype }: Pick<Matrix, 'data' | 'dtype'>): Float32Array {
  return data instanceof Float32Array ? data : widen(data.slice().buffer, `${dtype}`.toUpperCase());
}
