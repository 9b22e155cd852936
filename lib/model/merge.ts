// Writes a Hugging Face checkpoint with a LoRA adapter merged into its weights.

import { mkdir, readdir, readFile, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { attempt, ifPresent, writeAtomically, writeFolderAtomically } from '../core/files.js';
import { readAdapter, readAdapterConfig } from './adapter.js';
import { type Checkpoint, type DownloadProgress, openCheckpoint } from './checkpoint.js';
import { FILES, invalidModel, readText, TOKENIZER_FILES } from './files.js';
import type { LoraModule } from './lora.js';
import { countOf, mergedChunks, type Rounding, updateOf } from './merge-tensor.js';
import { readHeaders, type StoredTensor, weightFiles } from './safetensors.js';
import { safetensorsHeader } from './write-safetensors.js';

const DTYPES = {
  f32: { stored: 'F32', torch: 'float32', bytes: 4 },
  bf16: { stored: 'BF16', torch: 'bfloat16', bytes: 2 },
  f16: { stored: 'F16', torch: 'float16', bytes: 2 },
} as const;
type Dtype = keyof typeof DTYPES;

const NOTABLE_ROUNDING = 0.05;

/** Copied as they are, where the base has them. */
const COMPANIONS = [
  FILES.generationConfig,
  ...TOKENIZER_FILES,
  ...['vocab.json', 'merges.txt', 'tokenizer.model', 'added_tokens.json', 'LICENSE'],
];

export interface MergeOptions {
  /** A hub id or a folder. Default: the base that the adapter names. */
  model?: string;
  /** Default: the adapter's, if `model` is the base that it names. */
  revision?: string | null;
  /** A PEFT LoRA folder. */
  adapter: string;
  /** A new or empty folder. It appears once it is whole. */
  out: string;
  /** Default 'f32', since 16 bits round much of a small update away. */
  dtype?: Dtype;
  signal?: AbortSignal;
  onDownload?: (progress: DownloadProgress) => void;
  onProgress?: (writtenBytes: number, totalBytes: number) => void;
}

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
  check.options('options', options, [
    'model',
    'revision',
    'adapter',
    'out',
    'dtype',
    'signal',
    'onDownload',
    'onProgress',
  ]);
  const dtype = check.oneOf('dtype', options.dtype ?? 'f32', Object.keys(DTYPES) as Dtype[]);
  const out = await vacantFolder(check.string('out', options.out));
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
  const config = await readAdapterConfig(check.string('adapter', adapter));
  const named = config.get('base_model_name_or_path');
  const name = model ?? named;
  if (typeof name !== 'string' || name === '')
    throw invalid('model', `a hub id or a folder${named ? '' : ', since the adapter names no base'}`, model);
  const isPinned = name === named && config.has('revision') && !(await ifPresent(name, stat));
  return openCheckpoint(name, {
    revision: revision ?? (isPinned ? config.string('revision') : undefined),
    onProgress: onDownload,
  });
}

/** With links resolved. */
async function vacantFolder(out: string): Promise<string> {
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

/** In the base's own shards. What the decoder does not read, such as a saved mask or a tied copy, is left out. */
async function writeWeights(
  { folder: from, config: { layout }, weights }: Checkpoint,
  modules: readonly LoraModule[],
  to: string,
  dtype: Dtype,
  { signal, onProgress }: MergeOptions,
): Promise<Pick<MergeResult, 'bytes' | 'roundingError'>> {
  const files = await weightFiles(from);
  const used = new Set(Object.values(weights).flatMap((sources) => sources.map(({ name }) => name)));
  const tensors = [...(await readHeaders(from, files)).values()].filter(({ name }) => used.has(name));
  // Either side may have been saved without its head, and so without the prefix.
  const bare = (name: string) => (name.startsWith(layout.prefix) ? name.slice(layout.prefix.length) : name);
  const moduleOf = new Map(modules.map((module) => [`${bare(module.name)}.weight`, module]));
  const type = DTYPES[dtype];
  const bytesOf = (tensor: StoredTensor) => countOf(tensor) * type.bytes;
  const bytes = tensors.reduce((sum, tensor) => sum + bytesOf(tensor), 0);
  const rounding: Rounding = { update: 0, error: 0 };
  let written = 0;

  async function* contentOf(shard: StoredTensor[]): AsyncGenerator<Uint8Array> {
    const entryOf = (tensor: StoredTensor) => ({
      dtype: type.stored,
      shape: tensor.shape ?? [],
      byteLength: bytesOf(tensor),
    });
    yield safetensorsHeader(new Map(shard.map((tensor) => [tensor.name, entryOf(tensor)])));
    for (const tensor of shard) {
      const module = moduleOf.get(bare(tensor.name));
      const update = module && updateOf(module, layout.transposed);
      for await (const chunk of mergedChunks(tensor, update, type.stored, rounding)) {
        if (signal?.aborted) throw new CoppiceError('ABORTED', 'the merge was aborted');
        yield chunk;
        written += chunk.length;
        onProgress?.(written, bytes);
      }
    }
  }

  for (const path of new Set(tensors.map((tensor) => tensor.path)))
    await writeAtomically(
      join(to, basename(path)),
      contentOf(tensors.filter((tensor) => tensor.path === path)),
    );
  if (!files.includes(FILES.weights)) {
    const shardOf = Object.fromEntries(tensors.map(({ name, path }) => [name, basename(path)]));
    const index = { metadata: { total_size: bytes }, weight_map: shardOf };
    await writeAtomically(join(to, FILES.weightIndex), `${JSON.stringify(index, null, 2)}\n`);
  }
  return { bytes, roundingError: rounding.update && Math.sqrt(rounding.error / rounding.update) };
}
