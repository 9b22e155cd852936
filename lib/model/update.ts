// New values for a model that is already loaded, from files or from a trainer's memory.
import { stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { isList } from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { exists, ifPresent } from '../core/files.js';
import * as s from '../core/schema.js';
import { type ModelConfig, readConfig } from './config.js';
import { FILES, invalidModel } from './files.js';
import { readHeaders, type StoredTensor, type StoredTensors, weightFiles } from './safetensors.js';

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

export interface Update extends StoredTensors {
  /** A folder's own, which must describe the loaded model. */
  ownConfig?: ModelConfig;
  /** Throws if a file was written or replaced since its header was read. */
  checkUnchanged?(): Promise<void>;
}

/** A folder or one safetensors file. */
export async function readUpdate(path: string): Promise<Update> {
  const where = resolve(path);
  const entry = await ifPresent(where, stat);
  if (!entry) throw new CoppiceError('MODEL_NOT_FOUND', `${where}: no such folder or file`);
  const ownConfig = (await exists(join(where, FILES.config))) ? await readConfig(where) : undefined;
  const folder = entry.isDirectory() ? where : dirname(where);
  const files = entry.isDirectory() ? await weightFiles(where) : [basename(where)];

  // A trainer may save its next checkpoint over the one that is being read, and a mix of the two must never serve.
  const stamp = (file: string) =>
    stat(file, { bigint: true }).then(({ ino, size, mtimeNs }) => [ino, size, mtimeNs].join());
  const stamps = () => Promise.all(files.map((file) => ifPresent(join(folder, file), stamp)));
  const before = await stamps();
  return {
    where,
    ownConfig,
    tensors: [...(await readHeaders(folder, files)).values()],
    async checkUnchanged() {
      const changed = (await stamps()).findIndex((now, i) => now !== before[i]);
      if (changed >= 0)
        throw invalidModel(join(folder, files[changed]), 'it changed while it was being read');
    },
  };
}

const IN_MEMORY = 'the tensors';
const MAX_AXES = 64;
const size = s.optional(s.integer(0));
const tensorSchema = s.options({
  data: s.custom<Tensor['data']>(
    'a Float32Array or a Uint16Array',
    (data) => (data instanceof Float32Array || data instanceof Uint16Array) && isList(data),
  ),
  dtype: s.optional(s.unknown()),
  shape: s.optional(
    s.custom<ArrayLike<number>>('a list of sizes', (list) => isList(list) && list.length <= MAX_AXES),
  ),
  rows: size,
  cols: size,
});

/** Copies each bucket as it comes, the first before anything is awaited, so the caller may use its memory again. */
export async function collectTensors(
  source: Tensors | Iterable<Tensors> | AsyncIterable<Tensors>,
  signal: AbortSignal,
): Promise<Update> {
  const tensors = new Map<string, StoredTensor>();
  const add = (bucket: unknown) => {
    if (!s.isObject(bucket)) throw invalid('weights', 'a folder, or tensors by name', bucket);
    for (const [name, tensor] of bucket instanceof Map ? bucket : Object.entries(bucket)) {
      if (tensors.has(name)) throw invalidModel(IN_MEMORY, `tensor ${name} comes twice`);
      tensors.set(name, copyTensor(String(name), tensor));
    }
  };
  if (Symbol.asyncIterator in Object(source)) {
    for await (const bucket of source as AsyncIterable<Tensors>) {
      if (signal.aborted) break;
      add(bucket);
    }
  } else {
    const isBuckets = Symbol.iterator in Object(source) && !(source instanceof Map);
    for (const bucket of isBuckets ? (source as Iterable<Tensors>) : [source]) add(bucket);
  }
  return { where: IN_MEMORY, tensors: [...tensors.values()] };
}

function copyTensor(name: string, given: unknown): StoredTensor {
  const tensor = given instanceof Float32Array ? { data: given } : given;
  const { data, dtype, shape, rows, cols } = s.parse(name, tensorSchema, tensor, { qualified: true });
  const type =
    data instanceof Float32Array
      ? s.parse(`${name}.dtype (of a Float32Array)`, s.oneOf(['f32']), dtype ?? 'f32')
      : s.parse(`${name}.dtype (of a Uint16Array)`, s.oneOf(['bf16', 'f16']), dtype);
  const sizes = shape ?? (rows === undefined ? undefined : rows === 1 ? [cols] : [rows, cols]);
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
