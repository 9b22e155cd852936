// The options that name a job's model, and say where it runs.
import * as s from '../core/schema.js';
import { type EngineOptions, maxSequencesSchema, maxStepTokensSchema } from '../engine/load.js';
import { KV_DTYPES, type Numerics, numericsOf, PRECISIONS } from '../engine/numerics.js';
import { DEVICE_OPTIONS } from '../kernels/device.js';
import { DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS, LOGPROBS_MODES } from '../remote/options.js';

export const ID = { argument: 'id' };

/** How an engine runs. They change no result, so a resume or a worker may have others. */
export const resourceFields = {
  threads: s.option(s.count, 'threads for the model (default: one a physical core)'),
  cacheSize: s.option(s.size, 'the most memory for the KV cache, such as 2G'),
  maxRunning: s.option(maxSequencesSchema, 'sequences at once; the others wait (default: by the device)'),
  maxStepTokens: s.option(maxStepTokensSchema, 'in one forward pass (default: by the device)'),
  speculation: s.option(s.boolean, 'never verify guessed tokens, which changes only the speed', {
    default: true,
  }),
};

export const numericsFlags = {
  precision: s.option(
    s.oneOf(PRECISIONS),
    'of the products; each is another model, close to the exact one (default: exact)',
  ),
  kvDtype: s.option(s.oneOf(KV_DTYPES), 'of cached keys and values (default: f32 if exact, else f16)'),
};

export const modelFields = {
  model: s.option(
    s.string,
    "a Hugging Face hub id or a folder; with `endpoint`, one of the server's models",
    ID,
  ),
  adapter: s.option(s.string, 'a PEFT LoRA adapter for the model', { argument: 'folder' }),
  revision: s.option(s.string, 'a branch, tag or commit on the hub'),
  device: s.option(s.oneOf(DEVICE_OPTIONS), 'where the model runs'),
  ...numericsFlags,
  ...resourceFields,
};

export const endpointFields = {
  endpoint: s.option(s.list(s.string), 'a vLLM, SGLang or Coppice server; may be repeated', {
    argument: 'url',
    default: [],
    shown: 'none',
  }),
  apiKeyEnv: s.option(s.string, 'the environment variable that holds its key (default: COPPICE_API_KEY)'),
  tokenizer: s.option(s.string, 'a hub id or a folder (default: the model that the server names)', ID),
  endpointLogprobs: s.option(
    s.oneOf(LOGPROBS_MODES),
    'what vLLM or SGLang returns (default: found by a probe)',
    { argument: 'mode' },
  ),
  endpointRetries: s.option(s.integer(0), `after a failed request (default: ${DEFAULT_RETRIES})`),
  endpointTimeout: s.option(s.seconds, `for one request (default: ${DEFAULT_TIMEOUT_MS / 1000})`),
};

/** The models whose logprobs a scoring job stores beside the policy's. */
export const otherModelFields = {
  refModel: s.option(s.string, 'a reference model, for ref_logprobs', ID),
  refRevision: s.option(s.string, 'its branch, tag or commit'),
  behaviorModel: s.option(s.string, 'the model that wrote the log, for behavior_logprobs', ID),
  behaviorRevision: s.option(s.string, 'its branch, tag or commit'),
};

export type ModelOptions = Partial<
  s.OutputOf<typeof modelFields & typeof endpointFields & typeof otherModelFields>
> & { concurrency?: number; queue?: string | true };

export const OTHER_MODELS = [
  { name: 'refModel', revision: 'refRevision', column: 'ref_logprobs' },
  { name: 'behaviorModel', revision: 'behaviorRevision', column: 'behavior_logprobs' },
] as const;

export const isRemote = ({ endpoint = [] }: ModelOptions): boolean => endpoint.length > 0;
export const hasPolicy = (options: ModelOptions): boolean => options.model !== undefined || isRemote(options);
export const hasModels = (options: ModelOptions): boolean =>
  hasPolicy(options) || OTHER_MODELS.some(({ name }) => options[name] !== undefined);

export function engineOptions(options: Omit<ModelOptions, 'adapter'>): EngineOptions {
  const { revision, device, precision, kvDtype, threads, maxStepTokens, speculation } = options;
  const renamed = { cacheBytes: options.cacheSize, maxSequences: options.maxRunning };
  return { revision, device, precision, kvDtype, threads, maxStepTokens, speculation, ...renamed };
}

/**
 * Those of a job's own models: none if it has none, or a server decides. A folder that records no KV type has float32
 * at every precision, and goes on with it.
 */
export function settleNumerics(
  options: ModelOptions,
  stored: { settings: Record<string, unknown> } | undefined,
): Partial<Numerics> {
  if (isRemote(options) || !hasModels(options)) return {};
  const implied = stored && stored.settings.kvDtype === undefined ? 'f32' : undefined;
  return numericsOf({ precision: options.precision, kvDtype: options.kvDtype ?? implied });
}
