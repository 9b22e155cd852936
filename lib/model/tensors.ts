// Tensors that a trainer hands over in memory.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { invalidModel } from './files.js';
import type { StoredTensor } from './safetensors.js';

/** As transformers lays it out. A Uint16Array holds the bits of bf16 or f16 values, and needs `dtype`. */
export interface Tensor {
  data: Float32Array | Uint16Array;
  dtype?: 'f32' | 'bf16' | 'f16';
  /** Or `rows` and `cols`. Without either, only the number of values is checked. */
  shape?: readonly number[];
  rows?: number;
  cols?: number;
}

/** By their names in the checkpoint. */
export type Tensors =
  Readonly<Record<string, Tensor | Float32Array>> | ReadonlyMap<string, Tensor | Float32Array>;

export const IN_MEMORY = 'the tensors';

/** Copies each bucket as it comes, the first before anything is awaited, so the caller may use its memory again. */
export async function collectTensors(
  source: Tensors | Iterable<Tensors> | AsyncIterable<Tensors>,
  signal: AbortSignal,
): Promise<Map<string, StoredTensor>> {
  const tensors = new Map<string, StoredTensor>();
  const add = (bucket: unknown) => {
    if (typeof bucket !== 'object' || bucket === null || check.isList(bucket)) {
      throw invalid('weights', 'a folder, or tensors by name', bucket);
    }
    for (const [name, tensor] of bucket instanceof Map ? bucket : Object.entries(bucket)) {
      if (tensors.has(name)) throw invalidModel(IN_MEMORY, `tensor ${name} comes twice`);
      tensors.set(name, copyOf(name, tensor));
    }
  };
  if (Symbol.asyncIterator in Object(source)) {
    for await (const bucket of source as AsyncIterable<Tensors>) {
      if (signal.aborted) break;
      add(bucket);
    }
  } else if (Symbol.iterator in Object(source) && !(source instanceof Map)) {
    for (const bucket of source as Iterable<Tensors>) add(bucket);
  } else {
    add(source);
  }
  return tensors;
}

function copyOf(name: string, given: Tensor | Float32Array): StoredTensor {
  const tensor = given instanceof Float32Array ? { data: given } : given;
  const { data, dtype, shape, rows, cols } = check.options(name, tensor, [
    'data',
    'dtype',
    'shape',
    'rows',
    'cols',
  ]);
  if (!(data instanceof Float32Array || data instanceof Uint16Array)) {
    throw invalid(`${name}.data`, 'a Float32Array or a Uint16Array', data);
  }
  const type =
    data instanceof Float32Array
      ? check.oneOf(`${name}.dtype (of a Float32Array)`, dtype ?? 'f32', ['f32'])
      : check.oneOf(`${name}.dtype (of a Uint16Array)`, dtype, ['bf16', 'f16']);
  const sizes = shape ?? (rows === undefined ? undefined : rows === 1 ? [cols] : [rows, cols]);
  if (sizes !== undefined && !check.isList(sizes)) throw invalid(`${name}.shape`, 'a list of sizes', sizes);
  return {
    name,
    path: IN_MEMORY,
    offset: 0,
    data: new Uint8Array(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)),
    byteLength: data.byteLength,
    dtype: type.toUpperCase(),
    shape: sizes && Array.from(sizes, Number),
  };
}
