// Writes a Hugging Face checkpoint with a LoRA adapter merged into its weights.

import { mkdir, readdir, readFile, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { badOptions, CoppiceError, invalid } from '../core/errors.js';
import { attempt, ifPresent, writeAtomically, writeFolderAtomically } from '../core/files.js';
import { groupBy, sumBy } from '../core/lists.js';
import * as s from '../core/schema.js';
import { type LoraModule, readAdapter, readAdapterConfig } from './adapter.js';
import { type Checkpoint, type DownloadProgress, openCheckpoint } from './checkpoint.js';
import { FILES, invalidModel, readText, TOKENIZER_FILES } from './files.js';
import { type FloatType, narrow, widen } from './floats.js';
import { countValues, readFloats, type StoredTensor, safetensorsHeader } from './safetensors.js';

const DTYPES = {
  f32: { stored: 'F32', torch: 'float32', bytes: 4 },
  bf16: { stored: 'BF16', torch: 'bfloat16', bytes: 2 },
  f16: { stored: 'F16', torch: 'float16', bytes: 2 },
} as const;
type Dtype = keyof typeof DTYPES;

const CHUNK_VALUES = 2 ** 18;
const NOTABLE_ROUNDING = 0.05;

/** Copied as they are, where the base has them. */
const COMPANIONS = [
  FILES.generationConfig,
  ...TOKENIZER_FILES,
  ...['vocab.json', 'merges.txt', 'tokenizer.model', 'added_tokens.json', 'LICENSE'],
];

export const mergeFields = {
  /** A hub id or a folder. Default: the base that the adapter names. */
  model: s.option(s.string, 'a Hugging Face hub id or a folder', {
    argument: 'id',
    shown: 'the base that the adapter names',
  }),
  /** Default: the adapter's, if `model` is the base that it names. */
  revision: s.option(s.nullable(s.string), 'a branch, tag or commit on the hub', { shown: "the adapter's" }),
  /** A PEFT LoRA folder. */
  adapter: s.described(s.string, 'a PEFT LoRA adapter', { argument: 'folder' }),
  /** A new or empty folder. It appears once it is whole. */
  out: s.described(s.string, 'new or empty', { argument: 'folder' }),
  /** Default 'f32', since 16 bits round much of a small update away. */
  dtype: s.option(
    s.oneOf(['f32', 'bf16', 'f16']),
    'of the weights; 16 bits round much of a small update away',
    { argument: 'type', default: 'f32' as const },
  ),
};
const optionsSchema = s.options({
  ...mergeFields,
  signal: s.optional(s.abortSignal),
  onDownload: s.optional(s.callback<(progress: DownloadProgress) => void>()),
  onProgress: s.optional(s.callback<(writtenBytes: number, totalBytes: number) => void>()),
});
export type MergeOptions = s.Input<typeof optionsSchema>;

export interface MergeResult {
  model: string;
  revision: string | null;
  out: string;
  dtype: Dtype;
  /** How many weights the adapter changed. */
  modules: number;
  /** Of all tensors. */
  bytes: number;
  /** The norm of what rounding to `dtype` changed in those weights, over the norm of the update. */
  roundingError: number;
}

export async function mergeAdapter(options: MergeOptions): Promise<MergeResult> {
  const { dtype } = s.parse('options', optionsSchema, options);
  const out = await resolveVacantFolder(options.out);
  const base = await openBase(options);
  const modules = await readAdapter(options.adapter, base.config);
  for (const { name, up, down } of modules) {
    if (!up.every(Number.isFinite) || !down.every(Number.isFinite))
      throw invalidModel(options.adapter, `${name} holds NaN or infinity`);
  }

  const written = await writeFolderAtomically(out, async (folder) => {
    await writeCompanions(base.folder, folder, dtype);
    return writeWeights(base, modules, folder, dtype, options);
  });
  return { model: base.name, revision: base.revision, out, dtype, modules: modules.length, ...written };
}

export function roundingWarning({ dtype, roundingError }: MergeResult): string | undefined {
  if (dtype === 'f32' || roundingError < NOTABLE_ROUNDING) return undefined;
  return `rounding to ${dtype} left an error of ${Math.round(roundingError * 100)}% of the adapter's update; f32 keeps it whole`;
}

async function openBase({ model, revision, adapter, onDownload }: MergeOptions): Promise<Checkpoint> {
  const { base_model_name_or_path: named, revision: pinned } = (await readAdapterConfig(adapter)).values;
  const name = model ?? named;
  if (typeof name !== 'string' || name === '')
    throw invalid('model', `a hub id or a folder${named ? '' : ', since the adapter names no base'}`, model);
  const isPinned = name === named && typeof pinned === 'string' && !(await ifPresent(name, stat));
  return openCheckpoint(name, {
    revision: revision ?? (isPinned ? pinned : undefined),
    onProgress: onDownload,
  });
}

/** With links resolved. */
async function resolveVacantFolder(out: string): Promise<string> {
  const entry = await ifPresent(out, stat);
  if (!entry && out !== '') return resolve(out);
  if (entry?.isDirectory() && (await attempt('list', out, () => readdir(out))).length === 0)
    return realpath(out);
  throw invalid('out', 'a new or empty folder', out);
}

async function writeCompanions(from: string, to: string, dtype: Dtype): Promise<void> {
  for (const name of COMPANIONS) {
    const bytes = await ifPresent(join(from, name), (path) => readFile(path));
    if (!bytes) continue;
    if (dirname(name) !== '.') await mkdir(join(to, dirname(name)));
    await writeAtomically(join(to, name), [bytes]);
  }
  // Edited as text: parsing would turn 1.0 into 1, which transformers refuses where it expects a float.
  let config = (await readText(join(from, FILES.config))) ?? '';
  for (const field of ['torch_dtype', 'dtype']) {
    const pattern = new RegExp(`(?<!\\\\)"${field}"\\s*:\\s*("[^"]*"|null)`, 'g');
    const entry = `"${field}": "${DTYPES[dtype].torch}"`;
    config = pattern.test(config) ? config.replace(pattern, entry) : config.replace('{', `{\n  ${entry},`);
  }
  await writeAtomically(join(to, FILES.config), config);
}

/** In the base's own shards. */
async function writeWeights(
  { config: { layout }, tensors }: Checkpoint,
  modules: readonly LoraModule[],
  to: string,
  dtype: Dtype,
  { signal, onProgress }: MergeOptions,
): Promise<Pick<MergeResult, 'bytes' | 'roundingError'>> {
  // Either side may have been saved without its head, and so without the prefix.
  const bare = (name: string) => (name.startsWith(layout.prefix) ? name.slice(layout.prefix.length) : name);
  const modulesByWeight = new Map(modules.map((module) => [`${bare(module.name)}.weight`, module]));
  const type = DTYPES[dtype];
  const countBytes = (tensor: StoredTensor) => countValues(tensor) * type.bytes;
  const converted = (each: StoredTensor) => ({ ...each, dtype: type.stored, byteLength: countBytes(each) });
  const bytes = sumBy(tensors, countBytes);
  const rounding: Rounding = { update: 0, error: 0 };
  let written = 0;

  async function* encodeShard(shard: StoredTensor[]): AsyncGenerator<Uint8Array> {
    yield safetensorsHeader(new Map(shard.map((tensor) => [tensor.name, converted(tensor)])));
    for (const tensor of shard) {
      const module = modulesByWeight.get(bare(tensor.name));
      const update = module && orientUpdate(module, layout.transposed);
      for await (const chunk of mergedChunks(tensor, update, type.stored, rounding)) {
        if (signal?.aborted) throw new CoppiceError('ABORTED', 'the merge was aborted');
        yield chunk;
        written += chunk.length;
        onProgress?.(written, bytes);
      }
    }
  }

  for (const [path, shard] of groupBy(tensors, (tensor) => tensor.path))
    await writeAtomically(join(to, basename(path)), encodeShard(shard));
  if (basename(tensors[0].path) !== FILES.weights) {
    const shardOf = Object.fromEntries(tensors.map(({ name, path }) => [name, basename(path)]));
    const index = { metadata: { total_size: bytes }, weight_map: shardOf };
    await writeAtomically(join(to, FILES.weightIndex), `${JSON.stringify(index, null, 2)}\n`);
  }
  return { bytes, roundingError: rounding.update && Math.sqrt(rounding.error / rounding.update) };
}

/** What a module adds to its weight as that is stored: left [rows, rank] times right [rank, cols]. */
interface Update {
  left: Float32Array;
  right: Float32Array;
  rank: number;
  scale: number;
}

/** Sums of squares over the updated weights: of the update, and of what rounding changed. */
interface Rounding {
  update: number;
  error: number;
}

function orientUpdate({ up, down, rank, scale, rows }: LoraModule, transposed: boolean): Update {
  return transposed
    ? { left: transpose(down, rank), right: transpose(up, rows), rank, scale }
    : { left: up, right: down, rank, scale };
}

/** The bytes of `tensor` plus `update` in `dtype`. Adds to `rounding`. */
export async function* mergedChunks(
  tensor: StoredTensor,
  update: Update | undefined,
  dtype: FloatType,
  rounding: Rounding,
): AsyncGenerator<Uint8Array> {
  const [count, cols] = [countValues(tensor), tensor.shape?.at(-1) ?? 1];
  const valueBytes = tensor.byteLength / count;
  const chunkValues = Math.ceil(CHUNK_VALUES / cols) * cols;
  for (let first = 0; first < count; first += chunkValues) {
    const values = await readFloats({
      ...tensor,
      offset: tensor.offset + first * valueBytes,
      byteLength: Math.min(chunkValues, count - first) * valueBytes,
    });
    const exact = update ? addUpdate(values, update, first / cols, rounding) : values;
    const bytes = narrow(update ? new Float32Array(exact) : values, dtype);
    const stored = widen(bytes, dtype);
    const error = squaredDistance(stored, exact);
    if (!Number.isFinite(error)) throw notFinite(tensor, exact, dtype);
    if (update) rounding.error += error;
    yield new Uint8Array(bytes);
  }
}

/** In float64, so that the sum is rounded once. */
function addUpdate(values: Float32Array, update: Update, firstRow: number, rounding: Rounding): Float64Array {
  const { left, right, rank, scale } = update;
  const cols = right.length / rank;
  const sums = new Float64Array(values.length);
  for (let start = 0, at = firstRow * rank; start < sums.length; start += cols, at += rank) {
    let k = 0;
    for (; k + 4 <= rank; k += 4) {
      const [a, b, c, d] = [left[at + k], left[at + k + 1], left[at + k + 2], left[at + k + 3]];
      for (let col = 0, i = k * cols; col < cols; col++, i++)
        sums[start + col] +=
          a * right[i] + b * right[i + cols] + c * right[i + 2 * cols] + d * right[i + 3 * cols];
    }
    for (; k < rank; k++)
      for (let col = 0; col < cols; col++) sums[start + col] += left[at + k] * right[k * cols + col];
  }
  let squares = 0;
  for (let i = 0; i < sums.length; i++) {
    const change = scale * sums[i];
    squares += change * change;
    sums[i] = values[i] + change;
  }
  rounding.update += squares;
  return sums;
}

function squaredDistance(a: Float32Array, b: Float32Array | Float64Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

function notFinite({ path, name }: StoredTensor, exact: Float32Array | Float64Array, dtype: string): Error {
  if (!exact.every(Number.isFinite)) return invalidModel(path, `tensor ${name} holds NaN or infinity`);
  return badOptions(`dtype: tensor ${name} has values too large for ${dtype.toLowerCase()}`);
}

function transpose(matrix: Float32Array, rows: number): Float32Array {
  const cols = matrix.length / rows;
  return matrix.map((_, i) => matrix[(i % rows) * cols + Math.floor(i / rows)]);
}
