// A model's config files are parsed here and understood in native/model, which has the families.
import { join } from 'node:path';
import { nativeFunction } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
import { FILES, readJson } from './files.js';

/** What a model's head predicts: the next token, or a label for the whole sequence. */
export type Head = 'tokens' | 'labels';

export interface ModelSpec {
  vocabSize: number;
  hiddenSize: number;
  layerCount: number;
  headCount: number;
  kvHeadCount: number;
  headDim: number;
  mlpSize: number;
  contextLength: number;
  norm: 'rms' | 'layer';
  normEpsilon: number;
  /** Only 'gelu' has no gate. */
  activation: 'swiglu' | 'geglu' | 'gelu';
  attentionScale: number;
  /** Tables of [headDim / 2] radians per position. There are none when positions are learned. */
  ropeFrequencies: number[][];
  /** A window of 0 is the whole context. */
  layers: { window: number; ropeTable: number }[];
}

export interface ModelConfig {
  family: string;
  spec: ModelSpec;
  /** What goes before the names of the body's tensors, and whether linear layers are stored as [inputs, outputs]. */
  layout: { prefix: string; transposed: boolean };
  eosTokens: number[];
  /** The fields that win over another, with another value. */
  overrides: string[];
  /** These two are a classifier's. */
  labels: string[];
  padToken: number | null;
  /** The addon's own record of all this. */
  native: unknown;
}

/** A JSON object, and its path for messages. */
export type ConfigFile = { path: string; values: Record<string, unknown> | null };

export async function readConfigFile(folder: string, name: string): Promise<ConfigFile> {
  const path = join(folder, name);
  return { path, values: await readJson(path, s.object) };
}

const interpret = nativeFunction<{ config: ConfigFile; generation: ConfigFile; head: Head }, ModelConfig>(
  'readConfig',
);

/** Refuses, naming the field, any model that the decoder would compute differently from transformers. */
export async function readConfig(folder: string, head: Head = 'tokens'): Promise<ModelConfig> {
  const config = await readConfigFile(folder, FILES.config);
  if (!config.values)
    throw new CoppiceError('MODEL_NOT_FOUND', `${folder}: not a model: it has no ${FILES.config}`);
  return interpret({ config, generation: await readConfigFile(folder, FILES.generationConfig), head });
}
