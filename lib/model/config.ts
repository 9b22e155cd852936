import { join } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { FAMILIES, type Family, type Layout } from './families.js';
import { Fields } from './fields.js';
import { FILES } from './files.js';
import { ropeOverrides } from './rope.js';
import type { ModelSpec } from './spec.js';

/** What a model's head predicts: the next token, or a label for the whole sequence. */
export type Head = 'tokens' | 'labels';

export interface ModelConfig {
  family: string;
  spec: ModelSpec;
  layout: Layout;
  tiedHead: boolean;
  eosTokens: number[];
  /** The fields that win over another, with another value. */
  overrides: string[];
  /** Null in a language model. */
  classifier: { labels: string[]; padToken: number | undefined } | null;
}

/**
 * What transformers reads for a model of any family, and the decoder has only at these values. A field that is in
 * neither this table nor the family's code is one that transformers does not compute with.
 */
const ONLY: Family['only'] = {
  is_encoder_decoder: [false],
  per_layer_config: [{}],
  kv_sharing_modes: [[]],
  configuration_files: [[]],
  transformers_weights: [FILES.weights, FILES.weightIndex],
};
const MAX_LABELS = 65_536;

/** Refuses, naming the field, any model that the decoder would compute differently from transformers. */
export async function readConfig(folder: string, head: Head = 'tokens'): Promise<ModelConfig> {
  const written = await Fields.read(join(folder, FILES.config));
  if (!written)
    throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not a model: it has no ${FILES.config}`);

  const family = written.choose('model_type', FAMILIES);
  const config = written.withDefaults(family.defaults).withAliases(family.aliases ?? {});
  if (head === 'labels' && !config.has('architectures'))
    throw config.refuse('architectures', `['${family.classifier}']`);
  config.allowOnly(
    'architectures',
    (head === 'labels' ? [family.classifier] : family.architectures).map((name) => [name]),
  );
  for (const [field, allowed] of Object.entries({ ...ONLY, ...family.only }))
    config.allowOnly(field, allowed);
  // Null too makes attention go both ways.
  if ('is_causal' in config.values && !config.flag('is_causal')) throw config.refuse('is_causal', 'true');
  if (config.has('quantization_config')) {
    throw config.refuse('quantization_config', 'none (quantized checkpoints are not supported)');
  }

  const spec = family.spec(config);
  checkFullAttention(config, spec, family.windowedLayers?.(config));
  const generation = await Fields.read(join(folder, FILES.generationConfig));
  const aliasOverrides = Object.entries(family.aliases ?? {})
    .filter(([, field]) => config.get(field) !== written.withDefaults(family.defaults).get(field))
    .map(([alias]) => alias);
  return {
    family: config.string('model_type'),
    spec,
    layout: family.layout(config),
    tiedHead: config.flag('tie_word_embeddings'),
    eosTokens: eosTokens(generation?.has('eos_token_id') ? generation : config, spec.vocabSize),
    overrides: [...aliasOverrides, ...ropeOverrides(config)],
    classifier: head === 'labels' ? classifierOf(config) : null,
  };
}

/** A window is harmless when no layer uses it, or when the whole context fits in it. */
function checkFullAttention(
  config: Fields,
  { contextLength }: ModelSpec,
  windowedLayers: number | undefined,
): void {
  const fits = (field: string) => !config.has(field) || config.count(field) >= contextLength;
  if (!fits('attention_chunk_size')) throw config.refuse('attention_chunk_size', 'none');
  const isOn = windowedLayers === undefined || config.flag('use_sliding_window');
  const types = config.get('layer_types');
  if (types !== undefined) {
    const isWide = isOn && config.has('sliding_window') && fits('sliding_window');
    const isFull = (type: unknown) => type === 'full_attention' || (type === 'sliding_attention' && isWide);
    if (Array.isArray(types) && types.every(isFull)) return;
    throw config.refuse('layer_types', "only 'full_attention' (a sliding_window is not supported)");
  }
  if (!isOn || (windowedLayers ?? 1) <= 0 || fits('sliding_window')) return;
  throw windowedLayers
    ? config.refuse('use_sliding_window', 'false')
    : config.refuse('sliding_window', 'none');
}

function classifierOf(config: Fields): ModelConfig['classifier'] {
  const names = config.object('id2label');
  const count = Object.keys(names.values).length || config.count('num_labels', 2);
  if (count > MAX_LABELS) throw config.refuse('num_labels', `at most ${MAX_LABELS}`);
  const padToken = config.get('pad_token_id');
  return {
    labels: Array.from({ length: count }, (_, id) => String(names.get(String(id)) ?? `LABEL_${id}`)),
    padToken: typeof padToken === 'number' ? padToken : undefined,
  };
}

/** Ids outside the vocabulary are dropped: they are never sampled, and small models often inherit one. */
function eosTokens(fields: Fields, vocabSize: number): number[] {
  const ids = [fields.get('eos_token_id') ?? []].flat() as number[];
  if (!ids.every(Number.isInteger)) throw fields.refuse('eos_token_id', 'a token id or a list of them');
  return [...new Set(ids)].filter((id) => id >= 0 && id < vocabSize);
}
