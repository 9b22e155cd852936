// Safetensors files: a little-endian 64-bit length, that much JSON, then the tensors' bytes.
import { open, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { nativeFunction } from '../core/addon.js';
import { exists, ifPresent } from '../core/files.js';
import * as s from '../core/schema.js';
import { FILES, invalidModel, parseJson, readJson } from './files.js';
import { widen } from './floats.js';

export interface TensorEntry {
  /** As the format spells it, such as 'BF16'. */
  dtype: string;
  /** A tensor in memory may come without. */
  shape: readonly number[] | undefined;
  byteLength: number;
}

export interface StoredTensor extends TensorEntry {
  name: string;
  path: string;
  /** In bytes from the start of the file. */
  offset: number;
  /** Its bytes, if it is in memory. */
  data?: Uint8Array;
}

/** As the addon takes them. `where` is for messages. */
export type StoredTensors = { where: string; tensors: StoredTensor[] };
export type FloatTensor = { data: Float32Array; shape: readonly number[] };

const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 100_000_000; // the format's own limit

const shardName = s.custom<string>(
  'the name of a .safetensors file beside the index',
  (name) => typeof name === 'string' && name === basename(name) && name.endsWith('.safetensors'),
);
const indexSchema = s.shape({ weight_map: s.nullish(s.record(shardName), {}) });
const sizes = s.custom<number[]>(
  'a list of non-negative integers',
  (list) => Array.isArray(list) && list.every((size) => Number.isSafeInteger(size) && size >= 0),
);
const range = s.pipe(
  sizes,
  s.check(([begin, end]) => begin <= end, '[begin, end]'),
);
const headerSchema = s.pipe(
  s.object,
  s.transform(({ __metadata__, ...tensors }) => tensors),
  s.record(s.shape({ dtype: s.string, shape: sizes, data_offsets: range })),
);

/** The names of the files that hold the weights, sorted. A single file wins over an index. */
export async function weightFiles(folder: string): Promise<string[]> {
  if (await exists(join(folder, FILES.weights))) return [FILES.weights];
  const index = await readJson(join(folder, FILES.weightIndex), indexSchema);
  if (index) return [...new Set(Object.values(index.weight_map))].sort();
  throw invalidModel(folder, `no ${FILES.weights} or ${FILES.weightIndex}; only safetensors are read`);
}

/** Every tensor in `files`, by name, in the order of their bytes. Each lies wholly inside its file. */
export async function readHeaders(folder: string, files: string[]): Promise<Map<string, StoredTensor>> {
  const tensors = new Map<string, StoredTensor>();
  for (const path of files.map((file) => join(folder, file))) {
    const listed = await ifPresent(path, listTensors);
    if (!listed) throw invalidModel(path, `missing, though ${FILES.weightIndex} lists it`);
    for (const tensor of listed) {
      const earlier = tensors.get(tensor.name);
      if (earlier) throw invalidModel(path, `tensor ${tensor.name} is also in ${earlier.path}`);
      tensors.set(tensor.name, tensor);
    }
  }
  return tensors;
}

export async function readMetadata(path: string): Promise<Record<string, unknown>> {
  const schema = s.shape({ __metadata__: s.nullish(s.object, {}) });
  return parseJson(path, (await readHeader(path)).text, schema).__metadata__;
}

async function readHeader(path: string) {
  const { size } = await stat(path);
  const start = await readBytes(path, 0, Math.min(size, 64));
  if (start.includes('version https://git-lfs'))
    throw invalidModel(path, 'a Git LFS pointer instead of the weights; run `git lfs pull`');
  const headerBytes = size < LENGTH_BYTES ? Infinity : Number(start.readBigUInt64LE());
  const dataStart = LENGTH_BYTES + headerBytes;
  if (headerBytes > MAX_HEADER_BYTES || dataStart > size)
    throw invalidModel(path, `truncated or not a safetensors file: its ${size} bytes hold no whole header`);
  return { text: (await readBytes(path, LENGTH_BYTES, headerBytes)).toString(), dataStart, size };
}

async function listTensors(path: string): Promise<StoredTensor[]> {
  const { text, dataStart, size } = await readHeader(path);
  const tensors = Object.entries(parseJson(path, text, headerSchema)).map(([name, entry]) => {
    const [begin, end] = entry.data_offsets;
    const { dtype, shape } = entry;
    return { name, path, dtype, shape, offset: dataStart + begin, byteLength: end - begin };
  });

  let previousEnd = dataStart;
  tensors.sort((a, b) => a.offset - b.offset || a.byteLength - b.byteLength);
  for (const { name, offset, byteLength } of tensors) {
    if (offset < previousEnd) throw invalidModel(path, `tensor ${name} overlaps the one before it`);
    previousEnd = offset + byteLength;
    if (previousEnd > size)
      throw invalidModel(path, `truncated: tensor ${name} ends at byte ${previousEnd}, the file at ${size}`);
  }
  return tensors;
}

/** Throws unless the tensor holds floats of that shape. */
export const checkTensor = nativeFunction<{ tensor: StoredTensor; shape: readonly number[] }>('checkTensor');

export function countValues({ shape = [] }: TensorEntry): number {
  return shape.reduce((a, b) => a * b, 1);
}

/** For small tensors in a file, whose dtype has been checked. */
export async function readFloats({ path, offset, byteLength, dtype }: StoredTensor): Promise<Float32Array> {
  return widen((await readBytes(path, offset, byteLength)).buffer, dtype);
}

async function readBytes(path: string, position: number, length: number): Promise<Buffer> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position);
    if (bytesRead < length) throw invalidModel(path, 'it was truncated while it was being read');
    return buffer;
  } finally {
    await file.close();
  }
}

/** The start of a file whose tensors follow in this order. */
export function safetensorsHeader(
  entries: ReadonlyMap<string, TensorEntry>,
  metadata: Record<string, string> = {},
): Uint8Array {
  let end = 0;
  const fields = [...entries].map(([name, { dtype, shape, byteLength }]) => {
    end += byteLength;
    return [name, { dtype, shape, data_offsets: [end - byteLength, end] }];
  });
  const json = Buffer.from(
    JSON.stringify({ __metadata__: { format: 'pt', ...metadata }, ...Object.fromEntries(fields) }),
  );
  // Padded with spaces, so that the tensors are aligned.
  const header = Buffer.alloc(LENGTH_BYTES + Math.ceil(json.length / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_BYTES));
  json.copy(header, LENGTH_BYTES);
  return header;
}

/** A whole file, in pieces that borrow the tensors. */
export function encodeSafetensors(
  tensors: readonly (readonly [string, FloatTensor])[],
  metadata?: Record<string, string>,
): Uint8Array[] {
  const entries = tensors.map(
    ([name, { data, shape }]) => [name, { dtype: 'F32', shape, byteLength: data.byteLength }] as const,
  );
  const bytes = tensors.map(([, { data }]) => new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  return [safetensorsHeader(new Map(entries), metadata), ...bytes];
}
