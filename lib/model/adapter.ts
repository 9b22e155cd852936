// PEFT's LoRA adapters. native/model/peft.cpp knows where a model can have one, and which configs are plain LoRA.
import { join } from 'node:path';
import { nativeFunction } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import { exists } from '../core/files.js';
import { type ConfigFile, type ModelConfig, readConfigFile } from './config.js';
import { invalidModel } from './files.js';
import { readFloats, readHeaders, type StoredTensor, type StoredTensors } from './safetensors.js';

export const ADAPTER_FILES = { config: 'adapter_config.json', weights: 'adapter_model.safetensors' } as const;
/** kMaxModuleRank in native/model/peft.h. */
export const MAX_RANK = 256;

/** A linear module of the checkpoint: some rows of one of the decoder's stacked layers. */
export interface LoraSite {
  /** As transformers has it, such as 'model.layers.0.self_attn.k_proj'. */
  name: string;
  /** The stacked layer, such as 'layers.0.qkv'. */
  linear: string;
  layer: number;
  firstRow: number;
  rows: number;
  cols: number;
  stackRows: number;
}

/** Adds scale * up * down to the site's weight. `down` is [rank, cols], and `up` is [rows, rank]. */
export type LoraModule<Matrix = Float32Array> = LoraSite & {
  rank: number;
  scale: number;
  down: Matrix;
  up: Matrix;
};

const listSites = nativeFunction<{ config: ModelConfig }, LoraSite[]>('loraSites');
const matchAdapter = nativeFunction<
  StoredTensors & { config: ModelConfig; adapter: ConfigFile; matches: typeof matches },
  LoraModule<string>[]
>('matchAdapter');

export function loraSites(config: ModelConfig): LoraSite[] {
  return listSites({ config });
}

export function tensorName(module: string, kind: 'A' | 'B'): string {
  return `base_model.model.${module}.lora_${kind}.weight`;
}

export async function readAdapterConfig(folder: string): Promise<ConfigFile & { values: object }> {
  const { path, values } = await readConfigFile(folder, ADAPTER_FILES.config);
  if (values) return { path, values: { r: 8, lora_alpha: 8, ...values } }; // PEFT's defaults, for a learner to save
  throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not an adapter: it has no ${ADAPTER_FILES.config}`);
}

/** In the order of `loraSites`. */
export async function readAdapter(folder: string, config: ModelConfig): Promise<LoraModule[]> {
  const adapter = await readAdapterConfig(folder);
  if (!(await exists(join(folder, ADAPTER_FILES.weights))))
    throw invalidModel(folder, `no ${ADAPTER_FILES.weights}; only safetensors are read`);
  const stored = await readHeaders(folder, [ADAPTER_FILES.weights]);
  const read = (name: string) => readFloats(stored.get(name) as StoredTensor);
  const modules: LoraModule[] = [];
  const tensors = [...stored.values()];
  for (const module of matchAdapter({ config, adapter, where: folder, tensors, matches }))
    modules.push({ ...module, down: await read(module.down), up: await read(module.up) });
  return modules;
}

/** Null for a pattern that is no regular expression. */
function matches(pattern: string, text: string): boolean | null {
  try {
    return new RegExp(`^(?:${pattern})$`).test(text);
  } catch {
    return null;
  }
}
