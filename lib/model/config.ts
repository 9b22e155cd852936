import { join } from 'node:path';
import { CoppiceError } from '../errors.js';
import { FAMILIES, type Layout } from './families.js';
import { Fields } from './fields.js';
import { FILES } from './files.js';
import type { ModelSpec } from './spec.js';

/** What a model's head predicts: the next token, or a label for the whole sequence. */
export type Head = 'tokens' | 'labels';

export interface ModelConfig {
  family: string;
  spec: ModelSpec;
  layout: Layout;
  tiedHead: boolean;
  eosTokens: number[];
  /** Null in a language model. */
  classifier: { labels: string[]; padToken: number | undefined } | null;
}

/** Refuses, naming the field, any model that the decoder would compute differently from transformers. */
export async function readConfig(folder: string, head: Head = 'tokens'): Promise<ModelConfig> {
  const written = await Fields.read(join(folder, FILES.config));
  if (!written)
    throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not a model: it has no ${FILES.config}`);

  const family = written.choose('model_type', FAMILIES);
  const config = written.withDefaults(family.defaults);
  if (head === 'labels' && !config.has('architectures'))
    throw config.refuse('architectures', `['${family.classifier}']`);
  config.allowOnly(
    'architectures',
    (head === 'labels' ? [family.classifier] : family.architectures).map((name) => [name]),
  );
  for (const [field, allowed] of Object.entries(family.only)) config.allowOnly(field, allowed);
  if (config.has('quantization_config')) {
    throw config.refuse('quantization_config', 'none (quantized checkpoints are not supported)');
  }

  const spec = family.spec(config);
  const generation = await Fields.read(join(folder, FILES.generationConfig));
  return {
    family: config.string('model_type'),
    spec,
    layout: family.layout(config),
    tiedHead: config.flag('tie_word_embeddings'),
    eosTokens: eosTokens(generation?.has('eos_token_id') ? generation : config, spec.vocabSize),
    classifier: head === 'labels' ? classifierOf(config) : null,
  };
}

function classifierOf(config: Fields): ModelConfig['classifier'] {
  const names = config.object('id2label');
  const count = Object.keys(names.values).length || config.count('num_labels', 2);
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
