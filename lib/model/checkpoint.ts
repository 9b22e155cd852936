import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import { type Head, type ModelConfig, readConfig } from './config.js';
import { EOS_OVERRIDE, fingerprint } from './fingerprint.js';
import { type DownloadProgress, fetchSnapshot, isHubId } from './hub/snapshot.js';
import { readHeaders, weightFiles } from './safetensors.js';
import type { ModelSpec, WeightSources } from './spec.js';
import { loadTokenizer, type Tokenizer } from './tokenizer.js';
import { locateWeights } from './weights.js';

export type { DownloadProgress };

export interface CheckpointOptions {
  /** A branch, tag or commit on the hub. Default 'main'. */
  revision?: string;
  onProgress?: (progress: DownloadProgress) => void;
}

export interface Checkpoint {
  /** The hub id, or the folder's full path. */
  name: string;
  folder: string;
  /** The hub commit. Null for a plain folder. */
  revision: string | null;
  family: string;
  spec: ModelSpec;
  config: ModelConfig;
  weights: WeightSources;
  /** Those of the configs. The tokenizer may name one more. */
  eosTokens: number[];
  /** Loaded once. Null if the model has none. */
  tokenizer(): Promise<Tokenizer | null>;
  /** Changes with the weights, config, EOS ids, tokenizer or chat template, and not with the location. */
  fingerprint(): Promise<string>;
}

/** Finds or downloads a model and checks that the decoder can run it. Weights stay on disk. */
export async function openCheckpoint(
  hubIdOrFolder: string,
  options: CheckpointOptions = {},
  head: Head = 'tokens',
): Promise<Checkpoint> {
  const { folder, revision } = await locate(check.string('model', hubIdOrFolder), options, head);
  const config = await readConfig(folder, head);
  const files = await weightFiles(folder);
  const weights = await locateWeights(folder, config, await readHeaders(folder, files));
  const { family, spec, eosTokens } = config;
  let loading: Promise<Tokenizer | null> | undefined;
  const tokenizer = () => (loading ??= loadTokenizer(folder, spec.vocabSize, spec.contextLength));
  return {
    name: revision === null ? folder : hubIdOrFolder,
    folder,
    revision,
    family,
    spec,
    config,
    weights,
    eosTokens,
    tokenizer,
    async fingerprint() {
      const { eosToken, overrides = [] } = (await tokenizer()) ?? {};
      const eos = eosToken === undefined || eosTokens.includes(eosToken) ? [] : [EOS_OVERRIDE];
      return fingerprint(folder, files, eosTokens, [...eos, ...overrides, ...config.overrides]);
    },
  };
}

async function locate(
  model: string,
  options: CheckpointOptions,
  head: Head,
): Promise<Pick<Checkpoint, 'folder' | 'revision'>> {
  const { revision, onProgress } = check.options('options', options, ['revision', 'onProgress']);
  if (onProgress !== undefined && typeof onProgress !== 'function') {
    throw invalid('onProgress', 'a function', onProgress);
  }

  const entry = await ifPresent(model, stat);
  if (entry?.isDirectory()) {
    if (revision !== undefined) throw invalid('revision', `none, since ${model} is a folder`, revision);
    return { folder: resolve(model), revision: null };
  }
  if (entry || !isHubId(model)) {
    throw new CoppiceError(
      'MODEL_NOT_FOUND',
      `'${model}' is neither a folder nor a hub id like 'owner/name'`,
    );
  }
  return fetchSnapshot(model, revision ?? 'main', onProgress, head === 'labels' ? 'classifier' : 'model');
}
