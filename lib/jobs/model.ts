// One model of a job: loaded here, or on servers.

import { join } from 'node:path';
import { badOptions, CoppiceError } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import { fileFingerprint, hashOf } from '../core/hash.js';
import type { Policy, SamplingOptions } from '../core/policy.js';
import type { Source } from '../data/run/manifest.js';
import { Engine, engineFingerprint } from '../engine/engine.js';
import { fingerprintAt, numericsOf } from '../engine/numerics.js';
import { nameArithmetic } from '../kernels/device.js';
import { ADAPTER_FILES } from '../model/adapter.js';
import { openCheckpoint } from '../model/checkpoint.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { TokenCounts } from '../queue/protocol.js';
import { isRefusal } from '../remote/http.js';
import type { ServedModel } from '../remote/model-card.js';
import { TRIAL_PROMPT } from '../remote/protocol.js';
import { RemotePolicy } from '../remote/remote-policy.js';
import { SGLANG_MARGIN } from '../remote/sglang.js';
import { ownTokenizer } from '../rollout/dialogue.js';
import type { Context } from './context.js';
import { engineOptions, type ModelOptions } from './model-options.js';

const ADAPTER_NAME = 'adapter';

/** What a job must know of a model, even if only its workers run it. */
export interface ModelIdentity {
  sources: { model: Source; adapter: Source | null; tokenizer?: Source };
  tokenizer: Tokenizer | undefined;
  hasChatTemplate(): Promise<boolean>;
}

export interface Model extends ModelIdentity {
  policy: Policy;
  /** Of a local model: the weights without the adapter. */
  engine?: Engine;
  /** Names the arithmetic, or the kind of server. */
  instructionSet: string;
  /** A sample that ends short of this was cut by the cache. */
  contextLength: number;
  tokenCounts(): TokenCounts;
}

export async function loadModel(options: ModelOptions, context: Context): Promise<Model> {
  const { model: name = '' } = options;
  const adapter = await identifyAdapter(options);
  const how = { ...engineOptions(options), onProgress: context.onDownload };
  const engine = context.own(await Engine.load(name, how));
  if (adapter) await engine.loadAdapter(ADAPTER_NAME, adapter.name);
  const fingerprint = await engineFingerprint(engine);
  const model = { name, revision: engine.model.revision, fingerprint, ...numericsOf(engine) };
  return {
    ...localIdentity({ model, adapter }, ownTokenizer(engine)),
    policy: adapter ? engine.withAdapter(ADAPTER_NAME) : engine,
    engine,
    instructionSet: nameArithmetic(engine.device, engine.precision),
    contextLength: engine.model.contextLength,
    tokenCounts: () => engine.stats(),
  };
}

/** Loads no weights. */
export async function identifyModel(options: ModelOptions, context: Context): Promise<ModelIdentity> {
  const { model: name = '', revision } = options;
  const numerics = numericsOf(options);
  const adapter = await identifyAdapter(options);
  const checkpoint = await openCheckpoint(name, { revision, onProgress: context.onDownload });
  const fingerprint = fingerprintAt(numerics, await checkpoint.fingerprint());
  const model = { name, revision: checkpoint.revision, fingerprint, ...numerics };
  return localIdentity({ model, adapter }, (await checkpoint.tokenizer()) ?? undefined);
}

function localIdentity(sources: Model['sources'], tokenizer: Tokenizer | undefined): ModelIdentity {
  return { sources, tokenizer, hasChatTemplate: async () => tokenizer?.hasChatTemplate ?? false };
}

export async function identifyAdapter({ adapter }: ModelOptions): Promise<Source | null> {
  return adapter === undefined ? null : adapterSource(adapter);
}

export async function adapterSource(folder: string): Promise<Source> {
  const files = [ADAPTER_FILES.config, ADAPTER_FILES.weights];
  const hashes = await Promise.all(files.map((file) => ifPresent(join(folder, file), fileFingerprint)));
  const missing = files[hashes.indexOf(null)];
  if (missing) throw new CoppiceError('MODEL_NOT_FOUND', `\`adapter\`: ${folder} has no ${missing}`);
  return { name: folder, fingerprint: hashOf(hashes) };
}

export async function connectModel(
  options: ModelOptions,
  sampling: SamplingOptions | undefined,
  context: Context,
): Promise<Model> {
  const { endpoint: url = [], model, revision, concurrency, endpointTimeout } = options;
  const remote = new RemotePolicy({
    url,
    model,
    revision,
    concurrency,
    apiKey: readApiKey(options),
    tokenizer: options.tokenizer,
    logprobsMode: options.endpointLogprobs,
    retries: options.endpointRetries,
    timeoutMs: endpointTimeout && endpointTimeout * 1000,
    retryAborted: true,
    onWarning: context.onWarning,
    onProgress: context.onDownload,
  });
  const served = await context.own(remote).connect();
  // A setting that the server refuses must not get into the manifest, where it could no longer be changed.
  await remote.generate({ ...sampling, prompt: TRIAL_PROMPT, maxTokens: 1 });
  const tokenizer = await remote.tokenizerSource();
  let generatedTokens = 0;
  return {
    sources: { ...identifyServed(served), ...(tokenizer && { tokenizer }) },
    tokenizer: (await remote.loadTokenizer()) ?? undefined,
    hasChatTemplate: () => remote.hasChatTemplate().catch(askForTokenizer),
    policy: {
      async generate(request) {
        const completions = await remote.generate(request);
        for (const { tokens } of completions) generatedTokens += tokens.length;
        return completions;
      },
      score: (request) => remote.score(request),
      decode: (ids) => remote.decode(ids),
    },
    instructionSet: `a ${served.server} server`,
    contextLength: served.contextLength - (served.server === 'sglang' ? SGLANG_MARGIN : 0),
    tokenCounts: () => ({ generatedTokens, prefilledTokens: 0, cachedTokens: 0 }),
  };
}

function readApiKey({ apiKeyEnv }: ModelOptions): string | undefined {
  const key = process.env[apiKeyEnv ?? 'COPPICE_API_KEY']?.trim();
  if (key || apiKeyEnv === undefined) return key;
  // The name is left out, since it may be the key itself.
  throw badOptions('`apiKeyEnv`: expected the name of a variable that is set');
}

/** A Coppice server's fingerprint is that of a local job, until its weights are updated. Others tell only names. */
function identifyServed(served: ServedModel): Model['sources'] {
  const { root, adapter, label, fingerprint, adapterFingerprint, version, startedAt } = served;
  const ours = fingerprint && version ? hashOf([fingerprint, version, startedAt]) : fingerprint;
  const byName = (...names: (string | null)[]) =>
    hashOf(['served', ...names.filter((name) => name !== null)]);
  return {
    model: { name: root, fingerprint: ours ?? byName(root, label), ...served.numerics },
    adapter: adapter === null ? null : { name: adapter, fingerprint: adapterFingerprint ?? byName(adapter) },
  };
}

function askForTokenizer(cause: unknown): never {
  if (!isRefusal(cause)) throw cause;
  const remedy = 'pass `tokenizer`, or `chat: false` for raw text';
  throw badOptions(`the server cannot apply a chat template; ${remedy}: ${cause.message}`, { cause });
}
