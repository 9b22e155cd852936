import { join } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import { fileFingerprint, hashOf } from '../core/hash.js';
import type { Source } from '../data/run/manifest.js';
import { Engine, fingerprintAt } from '../engine/engine.js';
import type { Precision } from '../engine/native.js';
import { type DeviceOption, instructionSetOf } from '../kernels/device.js';
import { ADAPTER_FILES } from '../model/adapter.js';
import { openCheckpoint } from '../model/checkpoint.js';
import { tokenizerOf } from '../rollout/dialogue.js';
import type { JobPolicy, PolicyIdentity, PolicyObserver } from './models.js';

export interface LocalOptions {
  model?: string;
  revision?: string;
  adapter?: string;
  device?: DeviceOption;
  precision?: Precision;
  threads?: number;
  cacheSize?: number;
}

const ADAPTER_NAME = 'adapter';

export async function openLocal(job: LocalOptions, { onDownload }: PolicyObserver): Promise<JobPolicy> {
  const { model: name = '', revision, device, precision, threads, cacheSize: cacheBytes } = job;
  const adapter = job.adapter === undefined ? null : await adapterSource(job.adapter);
  const engine = await Engine.load(name, {
    revision,
    device,
    precision,
    threads,
    cacheBytes,
    onProgress: onDownload,
  });
  try {
    if (adapter) await engine.loadAdapter(ADAPTER_NAME, adapter.name);
    const model = { name, revision: engine.model.revision, fingerprint: await engine.fingerprint() };
    const tokenizer = tokenizerOf(engine);
    return {
      policy: adapter ? engine.withAdapter(ADAPTER_NAME) : engine,
      engine,
      tokenizer,
      hasChatTemplate: async () => tokenizer?.hasChatTemplate ?? false,
      sources: { model, adapter },
      instructionSet: instructionSetOf(engine.device),
      contextLength: engine.model.contextLength,
      cacheFlag: '--cache-size',
      tokenCounts() {
        const { generatedTokens, prefilledTokens, cachedTokens } = engine.stats();
        return { generatedTokens, prefilledTokens, cachedTokens };
      },
      close: () => engine.close(),
    };
  } catch (error) {
    await engine.close();
    throw error;
  }
}

export async function identifyLocal(
  job: LocalOptions,
  { onDownload }: PolicyObserver,
): Promise<PolicyIdentity> {
  const { model: name = '', revision, precision = 'exact' } = job;
  const adapter = job.adapter === undefined ? null : await adapterSource(job.adapter);
  const checkpoint = await openCheckpoint(name, { revision, onProgress: onDownload });
  const model = {
    name,
    revision: checkpoint.revision,
    fingerprint: fingerprintAt(precision, await checkpoint.fingerprint()),
  };
  const tokenizer = (await checkpoint.tokenizer()) ?? undefined;
  return {
    sources: { model, adapter },
    tokenizer,
    hasChatTemplate: async () => tokenizer?.hasChatTemplate ?? false,
  };
}

export async function adapterSource(folder: string): Promise<Source> {
  const files = [ADAPTER_FILES.config, ADAPTER_FILES.weights];
  const hashes = await Promise.all(files.map((file) => ifPresent(join(folder, file), fileFingerprint)));
  const missing = files[hashes.indexOf(null)];
  if (missing) throw new CoppiceError('MODEL_NOT_FOUND', `--adapter: ${folder} has no ${missing}`);
  return { name: folder, fingerprint: hashOf(hashes) };
}
