// The model of a job: loaded here, or on servers.

import { CoppiceError } from '../core/errors.js';
import type { Policy, SamplingOptions } from '../core/policy.js';
import type { Source, Work } from '../data/run/manifest.js';
import type { Engine } from '../engine/engine.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { flagOf } from '../text/names.js';
import { identifyLocal, type LocalOptions, openLocal } from './local-model.js';
import { openRemote, type RemoteOptions } from './remote-model.js';

export type PolicyOptions = LocalOptions & RemoteOptions;

export interface PolicyObserver {
  onWarning(message: string): void;
  onDownload(progress: DownloadProgress): void;
}

export interface JobPolicy {
  policy: Policy;
  /** Of a local model: the weights without the adapter. */
  engine?: Engine;
  tokenizer: Tokenizer | undefined;
  hasChatTemplate(): Promise<boolean>;
  /** For the manifest. */
  sources: { model: Source; adapter: Source | null; tokenizer?: Source };
  /** Names the arithmetic, or the kind of server. */
  instructionSet: string;
  /** A sample that ends short of this was cut by the cache, which `cacheFlag` sets. */
  contextLength: number;
  cacheFlag: string;
  tokenCounts(): Omit<Work, 'seconds'>;
  close(): Promise<void>;
}

/** What a job must know of a model that only its workers run. */
export type PolicyIdentity = Pick<JobPolicy, 'sources' | 'tokenizer' | 'hasChatTemplate'>;

const LOCAL_ONLY = ['adapter', 'device', 'precision', 'threads', 'cacheSize'] as const;
const REMOTE_ONLY = [
  'apiKeyEnv',
  'tokenizer',
  'endpointLogprobs',
  'endpointRetries',
  'endpointTimeout',
] as const;

export function checkPolicyFlags(job: PolicyOptions): void {
  const refusal = (message: string) => new CoppiceError('INVALID_ARGUMENT', message);
  const isRemote = job.endpoint.length > 0;
  if (!isRemote && job.model === undefined)
    throw refusal('--model is required, unless there is an --endpoint');
  const stray = (isRemote ? LOCAL_ONLY : REMOTE_ONLY).find((name) => job[name] !== undefined);
  if (!stray) return;
  if (!isRemote) throw refusal(`${flagOf(stray)} needs an --endpoint`);
  const hint = stray === 'adapter' ? ', and give its name there as --model' : '';
  throw refusal(`${flagOf(stray)} does not go with --endpoint: set it on the server${hint}`);
}

export function openPolicy(
  job: PolicyOptions,
  sampling: SamplingOptions,
  observer: PolicyObserver,
): Promise<JobPolicy> {
  return job.endpoint.length > 0 ? openRemote(job, sampling, observer) : openLocal(job, observer);
}

/** Loads no weights. */
export async function identifyPolicy(
  job: PolicyOptions,
  sampling: SamplingOptions,
  observer: PolicyObserver,
): Promise<PolicyIdentity> {
  if (job.endpoint.length === 0) return identifyLocal(job, observer);
  const { sources, tokenizer, hasChatTemplate, close } = await openRemote(job, sampling, observer);
  // A server that cannot tell is a fault only for a job that asks.
  const answer = hasChatTemplate();
  await answer.then(close, close);
  return { sources, tokenizer, hasChatTemplate: () => answer };
}
