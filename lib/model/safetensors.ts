// Safetensors headers: a little-endian 64-bit length, that much JSON, then the tensors' bytes.

import { type FileHandle, open } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { exists, ifPresent } from '../core/files.js';
import { Fields } from './fields.js';
import { FILES, invalidModel } from './files.js';
import { widen } from './floats.js';

export interface StoredTensor {
  name: string;
  path: string;
  /** In bytes from the start of the file. */
  offset: number;
  byteLength: number;
  /** Its bytes, if it is in memory. */
  data?: Uint8Array;
  /** As the file spells it, such as 'BF16'. */
  dtype: string;
  /** A tensor in memory may come without. */
  shape: number[] | undefined;
}

const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 100_000_000; // the format's own limit

/** The names of the files that hold the weights, sorted. A single file wins over an index. */
export async function weightFiles(folder: string): Promise<string[]> {
  if (await exists(join(folder, FILES.weights))) return [FILES.weights];
  const index = await Fields.read(join(folder, FILES.weightIndex));
  if (!index) {
    throw invalidModel(folder, `no ${FILES.weights} or ${FILES.weightIndex}; only safetensors are read`);
  }
  const shardOf = index.object('weight_map');
  const shards = Object.keys(shardOf.values).map((tensor) => {
    const shard = shardOf.string(tensor);
    if (shard === basename(shard) && shard.endsWith('.safetensors')) return shard;
    throw shardOf.refuse(tensor, 'the name of a .safetensors file beside the index');
  });
  return [...new Set(shards)].sort();
}

/** Every tensor in `files`, by name. Each lies wholly inside its file. */
export async function readHeaders(folder: string, files: string[]): Promise<Map<string, StoredTensor>> {
  const tensors = new Map<string, StoredTensor>();
  for (const file of files) {
    const path = join(folder, file);
    const header = await ifPresent(path, () => withFile(path, (handle) => readHeader(handle, path)));
    if (!header) throw invalidModel(path, `missing, though ${FILES.weightIndex} lists it`);
    for (const tensor of header) {
      const earlier = tensors.get(tensor.name);
      if (earlier) throw invalidModel(path, `tensor ${tensor.name} is also in ${earlier.path}`);
      tensors.set(tensor.name, tensor);
    }
  }
  return tensors;
}

export async function readMetadata(path: string): Promise<Fields['values']> {
  const { header } = await withFile(path, (file) => parseHeader(file, path));
  return header.object('__metadata__').values;
}

async function parseHeader(file: FileHandle, path: string) {
  const { size } = await file.stat();
  const start = await readAt(file, 0, Buffer.alloc(Math.min(size, 64)));
  if (start.includes('version https://git-lfs')) {
    throw invalidModel(path, 'a Git LFS pointer instead of the weights; run `git lfs pull`');
  }
  const headerBytes = size < LENGTH_BYTES ? Infinity : Number(start.readBigUInt64LE());
  const dataStart = LENGTH_BYTES + headerBytes;
  if (headerBytes > MAX_HEADER_BYTES || dataStart > size) {
    throw invalidModel(path, `truncated or not a safetensors file: its ${size} bytes hold no whole header`);
  }
  const header = Fields.parse((await readAt(file, LENGTH_BYTES, Buffer.alloc(headerBytes))).toString(), path);
  return { header, dataStart, size };
}

async function readHeader(file: FileHandle, path: string): Promise<StoredTensor[]> {
  const { header, dataStart, size } = await parseHeader(file, path);
  const names = Object.keys(header.values).filter((name) => name !== '__metadata__');
  const tensors = names.map((name): StoredTensor => {
    const entry = header.object(name);
    const [begin, end] = sizes(entry, 'data_offsets');
    if (!(begin <= end)) throw entry.refuse('data_offsets', '[begin, end]');
    const shape = sizes(entry, 'shape');
    return {
      name,
      path,
      offset: dataStart + begin,
      byteLength: end - begin,
      dtype: entry.string('dtype'),
      shape,
    };
  });

  let previousEnd = dataStart;
  tensors.sort((a, b) => a.offset - b.offset || a.byteLength - b.byteLength);
  for (const { name, offset, byteLength } of tensors) {
    if (offset < previousEnd) throw invalidModel(path, `tensor ${name} overlaps the one before it`);
    previousEnd = offset + byteLength;
    if (previousEnd > size) {
      throw invalidModel(path, `truncated: tensor ${name} ends at byte ${previousEnd}, the file at ${size}`);
    }
  }
  return tensors;
}

function sizes(entry: Fields, field: string): number[] {
  const value = entry.get(field);
  if (Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0)) return value;
  throw entry.refuse(field, 'a list of non-negative integers');
}

/** Whether two tensors are copies of each other. Reads up to the first difference. */
export async function areCopies(a: StoredTensor, b: StoredTensor): Promise<boolean> {
  if (a.dtype !== b.dtype || a.byteLength !== b.byteLength) return false;
  if (a.data && b.data) return Buffer.compare(a.data, b.data) === 0;
  const chunkBytes = 2 ** 22;
  const buffers = [Buffer.alloc(chunkBytes), Buffer.alloc(chunkBytes)];
  for (let done = 0; done < a.byteLength; done += chunkBytes) {
    const [left, right] = await Promise.all(
      [a, b].map(({ path, offset, byteLength }, i) =>
        withFile(path, (file) => readAt(file, offset + done, buffers[i].subarray(0, byteLength - done))),
      ),
    );
    if (!left.equals(right)) return false;
  }
  return true;
}

/** For small tensors in a file, whose dtype has been checked. */
export async function readFloats({ path, offset, byteLength, dtype }: StoredTensor): Promise<Float32Array> {
  const { buffer } = await withFile(path, (file) =>
    readAt(file, offset, Buffer.from(new ArrayBuffer(byteLength))),
  );
  return widen(buffer, dtype);
}

async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

async function readAt(file: FileHandle, position: number, into: Buffer): Promise<Buffer> {
  const { bytesRead } = await file.read(into, 0, into.length, position);
  return into.subarray(0, bytesRead);
}
