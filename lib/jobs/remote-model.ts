import { CoppiceError } from '../core/errors.js';
import { hashOf } from '../core/hash.js';
import type { SamplingOptions } from '../core/policy.js';
import { isRefusal } from '../remote/http.js';
import type { ServedModel } from '../remote/model-card.js';
import type { LogprobsMode } from '../remote/options.js';
import { TRIAL_PROMPT } from '../remote/protocol.js';
import { RemotePolicy } from '../remote/remote-policy.js';
import { SGLANG_MARGIN } from '../remote/sglang.js';
import type { JobPolicy, PolicyObserver } from './models.js';

/** The timeout is in seconds. */
export interface RemoteOptions {
  endpoint: string[];
  model?: string;
  revision?: string;
  apiKeyEnv?: string;
  tokenizer?: string;
  endpointLogprobs?: LogprobsMode;
  endpointRetries?: number;
  endpointTimeout?: number;
  concurrency: number;
}

export async function openRemote(
  job: RemoteOptions,
  sampling: SamplingOptions,
  observer: PolicyObserver,
): Promise<JobPolicy> {
  const { model, revision, concurrency } = job;
  const remote = new RemotePolicy({
    ...{ url: job.endpoint, model, apiKey: apiKeyOf(job), concurrency, tokenizer: job.tokenizer, revision },
    logprobsMode: job.endpointLogprobs,
    retries: job.endpointRetries,
    timeoutMs: job.endpointTimeout && job.endpointTimeout * 1000,
    retryAborted: true,
    onWarning: observer.onWarning,
    onProgress: observer.onDownload,
  });
  try {
    const served = await remote.connect();
    // A setting that the server refuses must not get into the manifest, where it could no longer be changed.
    await remote.generate({ ...sampling, prompt: TRIAL_PROMPT, maxTokens: 1 });
    const tokenizer = await remote.tokenizerSource();
    let generatedTokens = 0;
    return {
      policy: {
        async generate(request) {
          const completions = await remote.generate(request);
          for (const { tokens } of completions) generatedTokens += tokens.length;
          return completions;
        },
        score: (request) => remote.score(request),
        decode: (ids) => remote.decode(ids),
      },
      tokenizer: (await remote.loadTokenizer()) ?? undefined,
      hasChatTemplate: () => remote.hasChatTemplate().catch(askForTokenizer),
      sources: { ...sourcesOf(served), ...(tokenizer && { tokenizer }) },
      instructionSet: `a ${served.server} server`,
      contextLength: served.contextLength - (served.server === 'sglang' ? SGLANG_MARGIN : 0),
      cacheFlag: 'cache on the server',
      tokenCounts: () => ({ generatedTokens, prefilledTokens: 0, cachedTokens: 0 }),
      close: () => remote.close(),
    };
  } catch (error) {
    await remote.close();
    throw error;
  }
}

function apiKeyOf({ apiKeyEnv }: RemoteOptions): string | undefined {
  const key = process.env[apiKeyEnv ?? 'COPPICE_API_KEY']?.trim();
  if (key || apiKeyEnv === undefined) return key;
  // The name is left out, since it may be the key itself.
  throw new CoppiceError('INVALID_ARGUMENT', '--api-key-env: expected the name of a variable that is set');
}

/** A Coppice server's fingerprint is that of a local job, until its weights are updated. Others tell only names. */
function sourcesOf(served: ServedModel): JobPolicy['sources'] {
  const { root, adapter, label, fingerprint, adapterFingerprint, version, startedAt } = served;
  const ours = fingerprint && version ? hashOf([fingerprint, version, startedAt]) : fingerprint;
  return {
    model: { name: root, fingerprint: ours ?? hashOf(['served', root, ...(label === null ? [] : [label])]) },
    adapter:
      adapter === null
        ? null
        : { name: adapter, fingerprint: adapterFingerprint ?? hashOf(['served', adapter]) },
  };
}

function askForTokenizer(cause: unknown): never {
  if (!isRefusal(cause)) throw cause;
  throw new CoppiceError(
    'INVALID_ARGUMENT',
    `the server cannot apply a chat template; pass --tokenizer, or --no-chat for raw text: ${cause.message}`,
    { cause },
  );
}
