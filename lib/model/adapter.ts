// A PEFT LoRA adapter, as the decoder takes it: one pair of matrices for each of its stacked linear layers.
import { join } from 'node:path';
import { CoppiceError } from '../errors.js';
import type { ModelConfig } from './config.js';
import { Fields } from './fields.js';
import { exists, invalidModel } from './files.js';
import { readFloats, readHeaders, type StoredTensor } from './safetensors.js';
import type { TensorSource, WeightSources } from './spec.js';
import { layerShapes, partSizes, toSource } from './weights.js';

export const ADAPTER_FILES = { config: 'adapter_config.json', weights: 'adapter_model.safetensors' } as const;

/** A stacked layer has up to three parts, and native/model/weights.h has room for them all. */
const MAX_RANK = 256;
const ADAPTED = ['qkv', 'attentionOut', 'mlpIn', 'mlpOut'] as const;

/** Variants that compute something else than x + scale * B A x. Those with tensors of their own also show by these. */
const SWITCHED_OFF = [
  'use_dora',
  'use_qalora',
  'lora_bias',
  'alora_invocation_tokens',
  'layer_replication',
  'arrow_config',
];
/** These change the base weights too, so the adapter does not fit the checkpoint unless PEFT has converted it. */
const CHANGES_THE_BASE = /^(pissa|olora|corda|loftq|lora_ga)/;

interface Part {
  down: Float32Array;
  up: Float32Array;
  rank: number;
  scale: number;
  firstRow: number;
}

export async function readAdapter(folder: string, { spec, layout }: ModelConfig): Promise<WeightSources> {
  const config = await readAdapterConfig(folder);
  if (!(await exists(join(folder, ADAPTER_FILES.weights)))) {
    throw invalidModel(folder, `no ${ADAPTER_FILES.weights}; only safetensors are read`);
  }
  const unused = await readHeaders(folder, [ADAPTER_FILES.weights]);
  const take = (module: string, kind: 'A' | 'B'): StoredTensor | undefined => {
    const tensor = unused.get(`base_model.model.${module}.lora_${kind}.weight`);
    if (tensor) unused.delete(tensor.name);
    return tensor;
  };

  async function partOf(name: string, rows: number, cols: number, firstRow: number): Promise<Part[]> {
    const hasPrefix = [...unused.keys()].some((key) =>
      key.startsWith(`base_model.model.${layout.prefix}${name}.`),
    );
    const module = hasPrefix ? layout.prefix + name : name;
    const [down, up] = [take(module, 'A'), take(module, 'B')];
    if (!down && !up) return [];
    if (!down || !up) throw invalidModel(folder, `${module} has only one of lora_A and lora_B`);
    const rank = settingFor(module, config, 'r', 'rank_pattern');
    if (rank > MAX_RANK)
      throw invalidModel(folder, `${module}: expected a rank of at most ${MAX_RANK}, got ${rank}`);
    toSource(down, [rank, cols], false);
    toSource(up, [rows, rank], false);
    const scale =
      settingFor(module, config, 'lora_alpha', 'alpha_pattern') /
      (config.flag('use_rslora') ? Math.sqrt(rank) : rank);
    return [{ down: await readFloats(down), up: await readFloats(up), rank, scale, firstRow }];
  }

  const shapes = layerShapes(spec);
  const weights: WeightSources = {};
  for (let layer = 0; layer < spec.layerCount; layer++) {
    for (const key of ADAPTED) {
      const { names } = layout.layer[key];
      const { outputs, inputs = 0 } = shapes[key];
      const parts: Part[] = [];
      let rows = 0;
      for (const [i, size] of partSizes(names, outputs).entries()) {
        parts.push(...(await partOf(`${layout.layers}.${layer}.${names[i]}`, size, inputs, rows)));
        rows += size;
      }
      if (parts.length > 0) Object.assign(weights, stacked(`layers.${layer}.${key}`, parts, rows, inputs));
    }
  }
  for (const name of unused.keys()) {
    throw invalidModel(
      folder,
      `tensor ${name} is no LoRA matrix of this model's attention or MLP; merge such an adapter`,
    );
  }
  if (Object.keys(weights).length === 0) throw invalidModel(folder, 'no tensors');
  return weights;
}

async function readAdapterConfig(folder: string): Promise<Fields> {
  const config = await Fields.read(join(folder, ADAPTER_FILES.config));
  if (!config)
    throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not an adapter: it has no ${ADAPTER_FILES.config}`);
  config.allowOnly('peft_type', ['LORA']);
  config.allowOnly('bias', ['none']);
  for (const field of SWITCHED_OFF) config.allowOnly(field, [false]);
  if (CHANGES_THE_BASE.test(String(config.get('init_lora_weights')))) {
    throw config.refuse('init_lora_weights', 'a method that leaves the base weights as they are');
  }
  return config.withDefaults({ r: 8, lora_alpha: 8 });
}

/** As in PEFT, the first pattern that matches the end of the module's name, from a dot on, overrides the field. */
function settingFor(module: string, config: Fields, field: string, patternField: string): number {
  const patterns = config.object(patternField);
  const match = Object.keys(patterns.values).find((pattern) => {
    try {
      return new RegExp(`^(.*\\.)?(${pattern})$`).test(module);
    } catch {
      throw config.refuse(patternField, 'regular expressions as its keys');
    }
  });
  return match === undefined ? config.positive(field) : patterns.positive(match);
}

/** The parts' down matrices go on top of each other, and their up matrices along a diagonal. */
function stacked(name: string, parts: readonly Part[], rows: number, cols: number): WeightSources {
  const ranks = parts.reduce((sum, { rank }) => sum + rank, 0);
  const [downs, ups] = [new Float32Array(ranks * cols), new Float32Array(rows * ranks)];
  let firstRank = 0;
  for (const { down, up, rank, scale, firstRow } of parts) {
    downs.set(down, firstRank * cols);
    for (let i = 0; i < up.length; i++)
      ups[(firstRow + Math.floor(i / rank)) * ranks + firstRank + (i % rank)] = scale * up[i];
    firstRank += rank;
  }
  const source = (values: Float32Array, height: number): TensorSource[] => [
    {
      name,
      data: new Uint8Array(values.buffer),
      dtype: 'f32',
      rows: height,
      cols: values.length / height,
      transposed: false,
    },
  ];
  return { [`${name}.down`]: source(downs, ranks), [`${name}.up`]: source(ups, rows) };
}
