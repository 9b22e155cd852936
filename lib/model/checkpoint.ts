import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { nativeFunction } from '../core/addon.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import * as s from '../core/schema.js';
import { type Head, type ModelConfig, readConfig } from './config.js';
import { EOS_OVERRIDE, fingerprint } from './fingerprint.js';
import { type DownloadProgress, fetchSnapshot, isHubId } from './hub/snapshot.js';
import { readHeaders, type StoredTensor, type StoredTensors, weightFiles } from './safetensors.js';
import { loadTokenizer, type Tokenizer } from './tokenizer.js';

export type { DownloadProgress };

export const checkpointFields = {
  /** A branch, tag or commit on the hub. Default 'main'. */
  revision: s.optional(s.string),
  /** Called while files download. */
  onProgress: s.optional(s.callback<(progress: DownloadProgress) => void>()),
};
const optionsSchema = s.options(checkpointFields);
export type CheckpointOptions = s.Input<typeof optionsSchema>;

/** `eosTokens` are those of the configs. The tokenizer may name one more. */
export interface Checkpoint extends Pick<ModelConfig, 'family' | 'spec' | 'eosTokens'> {
  /** The hub id, or the folder's full path. */
  name: string;
  folder: string;
  /** The hub commit. Null for a plain folder. */
  revision: string | null;
  config: ModelConfig;
  /** Those that the decoder reads: no saved mask, and no second copy of a tied head. */
  tensors: StoredTensor[];
  /** Loaded once. Null if the model has none. */
  tokenizer(): Promise<Tokenizer | null>;
  /** Changes with the weights, config, EOS ids, tokenizer or chat template, and not with the location. */
  fingerprint(): Promise<string>;
}

const findUsedTensors = nativeFunction<StoredTensors & { config: ModelConfig }, Promise<string[]>>(
  'findUsedTensors',
);

/** Finds or downloads a model and checks that the decoder can run it. Weights stay on disk. */
export async function openCheckpoint(
  model: string,
  options: CheckpointOptions = {},
  head: Head = 'tokens',
): Promise<Checkpoint> {
  const { folder, revision } = await locate(s.parse('model', s.string, model), options, head);
  const config = await readConfig(folder, head);
  const files = await weightFiles(folder);
  const tensors = [...(await readHeaders(folder, files)).values()];
  const used = new Set(await findUsedTensors({ config, where: folder, tensors }));
  const { family, spec, eosTokens } = config;
  let loading: Promise<Tokenizer | null> | undefined;
  const tokenizer = () => (loading ??= loadTokenizer(folder, spec.vocabSize, spec.contextLength));
  return {
    name: revision === null ? folder : model,
    folder,
    revision,
    family,
    spec,
    eosTokens,
    config,
    tensors: tensors.filter(({ name }) => used.has(name)),
    tokenizer,
    async fingerprint() {
      const { eosToken, overrides = [] } = (await tokenizer()) ?? {};
      const eos = eosToken === undefined || eosTokens.includes(eosToken) ? [] : [EOS_OVERRIDE];
      return fingerprint(folder, files, eosTokens, [...eos, ...overrides, ...config.overrides]);
    },
  };
}

async function locate(model: string, options: CheckpointOptions, head: Head) {
  const { revision, onProgress } = s.parse('options', optionsSchema, options);
  const entry = await ifPresent(model, stat);
  if (entry?.isDirectory()) {
    if (revision !== undefined) throw invalid('revision', `none, since ${model} is a folder`, revision);
    return { folder: resolve(model), revision: null };
  }
  if (!entry && isHubId(model))
    return fetchSnapshot(model, revision ?? 'main', onProgress, head === 'labels' ? 'classifier' : 'model');
  throw new CoppiceError('MODEL_NOT_FOUND', `'${model}' is neither a folder nor a hub id like 'owner/name'`);
}
