// Reads a PEFT LoRA adapter.

import { join } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { exists } from '../core/files.js';
import type { ModelConfig } from './config.js';
import { Fields } from './fields.js';
import { invalidModel } from './files.js';
import { type LoraModule, type LoraSite, loraSites, MAX_RANK, tensorName } from './lora.js';
import { readFloats, readHeaders, type StoredTensor } from './safetensors.js';
import { toSource } from './weights.js';

export const ADAPTER_FILES = { config: 'adapter_config.json', weights: 'adapter_model.safetensors' } as const;

/** Any other field must be off: PEFT keeps gaining variants that compute something else than x + scale * B A x. */
const KNOWN_FIELDS = new Set([
  // Read here.
  ...['peft_type', 'r', 'lora_alpha', 'use_rslora', 'rank_pattern', 'alpha_pattern', 'bias'],
  ...['init_lora_weights', 'target_modules', 'exclude_modules', 'layers_to_transform', 'layers_pattern'],
  // Records, and settings of training or of a variant that another field turns on.
  ...['base_model_name_or_path', 'revision', 'task_type', 'auto_mapping', 'peft_version', 'inference_mode'],
  ...['lora_dropout', 'fan_in_fan_out', 'ensure_weight_tying', 'runtime_config', 'megatron_core'],
  ...['qalora_group_size', 'loftq_config', 'eva_config', 'corda_config', 'astra_config', 'lora_ga_config'],
]);
/** The others change the base weights too, so the adapter does not fit the checkpoint unless PEFT has converted it. */
const KEEPS_THE_BASE = /^(true|false|gaussian|eva|orthogonal|mica|nora)$/i;

export async function readAdapter(folder: string, model: ModelConfig): Promise<LoraModule[]> {
  const config = await readAdapterConfig(folder);
  if (!(await exists(join(folder, ADAPTER_FILES.weights)))) {
    throw invalidModel(folder, `no ${ADAPTER_FILES.weights}; only safetensors are read`);
  }
  const unused = await readHeaders(folder, [ADAPTER_FILES.weights]);
  const take = (module: string, kind: 'A' | 'B'): StoredTensor | undefined => {
    const tensor = unused.get(tensorName(module, kind));
    if (tensor) unused.delete(tensor.name);
    return tensor;
  };

  async function moduleAt(site: LoraSite): Promise<LoraModule[]> {
    const { name, rows, cols } = site;
    // A model that was saved without its head has no prefix.
    const hasPrefix = [...unused.keys()].some((key) => key.startsWith(`base_model.model.${name}.`));
    const module = hasPrefix ? name : name.slice(model.layout.prefix.length);
    const [down, up] = [take(module, 'A'), take(module, 'B')];
    if (!down && !up) return [];
    if (!down || !up) throw invalidModel(folder, `${module} has only one of lora_A and lora_B`);
    if (!isTarget(module, site.layer, config)) {
      throw invalidModel(
        folder,
        `${module} has tensors that PEFT would ignore: target_modules, exclude_modules or layers_to_transform leaves it out`,
      );
    }
    const rank = settingFor(module, config, 'r', 'rank_pattern');
    if (rank > MAX_RANK)
      throw invalidModel(folder, `${module}: expected a rank of at most ${MAX_RANK}, got ${rank}`);
    toSource(down, [rank, cols], false);
    toSource(up, [rows, rank], false);
    const scale =
      settingFor(module, config, 'lora_alpha', 'alpha_pattern') /
      (config.flag('use_rslora') ? Math.sqrt(rank) : rank);
    return [{ ...site, name: module, rank, scale, down: await readFloats(down), up: await readFloats(up) }];
  }

  const modules: LoraModule[] = [];
  for (const site of loraSites(model)) modules.push(...(await moduleAt(site)));
  for (const name of unused.keys()) {
    throw invalidModel(
      folder,
      `tensor ${name} is no LoRA matrix of this model's attention or MLP; merge such an adapter`,
    );
  }
  if (modules.length === 0) throw invalidModel(folder, 'no tensors');
  return modules;
}

export async function readAdapterConfig(folder: string): Promise<Fields> {
  const config = await Fields.read(join(folder, ADAPTER_FILES.config));
  if (!config)
    throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not an adapter: it has no ${ADAPTER_FILES.config}`);
  config.allowOnly('peft_type', ['LORA']);
  config.allowOnly('bias', ['none']);
  for (const [field, value] of Object.entries(config.values)) {
    if (!KNOWN_FIELDS.has(field) && !isOff(value))
      throw config.refuse(field, 'false or null, as in plain LoRA');
  }
  if (!KEEPS_THE_BASE.test(String(config.get('init_lora_weights') ?? true))) {
    throw config.refuse('init_lora_weights', 'a method that leaves the base weights as they are');
  }
  return config.withDefaults({ r: 8, lora_alpha: 8 });
}

/** An empty object turns a variant on, with its defaults. */
function isOff(value: unknown): boolean {
  return value === null || value === false || (Array.isArray(value) && value.length === 0);
}

function matches(module: string, pattern: string, config: Fields, field: string): boolean {
  try {
    return new RegExp(`^(?:${pattern})$`).test(module);
  } catch {
    throw config.refuse(field, 'regular expressions');
  }
}

/** Each of PEFT's two fields is a pattern for the whole name, or a list of its possible ends. */
function isTarget(module: string, layer: number, config: Fields): boolean {
  const names = (field: string, value = config.get(field)) =>
    Array.isArray(value)
      ? value.some((end) => `.${module}`.endsWith(`.${end}`))
      : typeof value === 'string' && matches(module, value, config, field);
  const targets = config.get('target_modules') ?? 'all-linear';
  const layers = [config.get('layers_to_transform') ?? []].flat();
  if (names('exclude_modules')) return false;
  if (!Array.isArray(targets)) return targets === 'all-linear' || names('target_modules');
  if (targets.includes(module)) return true;
  const lists = [config.get('layers_pattern') || []].flat();
  const isInList =
    lists.length === 0 ||
    matches(module, `(.*\\.)?(${lists.join('|')})\\.\\d+\\..*`, config, 'layers_pattern');
  return names('target_modules') && (layers.length === 0 || (isInList && layers.includes(layer)));
}

/** As in PEFT, the first pattern that matches the end of the module's name, from a dot on, overrides the field. */
function settingFor(module: string, config: Fields, field: string, patternField: string): number {
  const patterns = config.object(patternField);
  const match = Object.keys(patterns.values).find((pattern) =>
    matches(module, `(.*\\.)?(${pattern})`, config, patternField),
  );
  return match === undefined ? config.positive(field) : patterns.positive(match);
}
