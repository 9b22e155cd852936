import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import { LOGPROBS_MODES, type LogprobsMode } from './logprob-kinds.js';

export interface RemotePolicyOptions {
  /** One server, or several with the same model. With or without `/v1`. */
  url: string | readonly string[];
  /** As the server lists it, or one of its adapters. Default: its only base model. */
  model?: string;
  apiKey?: string;
  /** Requests in flight on each server. Default 256. */
  concurrency?: number;
  /** A hub id or a folder. Default: the model that the server names. False leaves tokenizing to the server. */
  tokenizer?: string | false;
  /** Of the tokenizer, on the hub. */
  revision?: string;
  /** What the logprobs of a vLLM or SGLang server are. Default: found by a probe. */
  logprobsMode?: LogprobsMode;
  /** Further attempts at a request. Default 8. */
  retries?: number;
  /** The first wait. It doubles up to 30 s. Default 500. */
  retryDelayMs?: number;
  /** For one attempt, the server's queue included. Default: an hour. */
  timeoutMs?: number;
  /** Draw a sample again if the server aborts it. Default false: it comes back with 'abort'. */
  retryAborted?: boolean;
  /** Gets each message once. */
  onWarning?: (message: string) => void;
  /** Called while the tokenizer downloads. */
  onProgress?: (progress: DownloadProgress) => void;
}

export const DEFAULT_RETRIES = 8;
export const DEFAULT_TIMEOUT_MS = 3_600_000;

export type Settings = ReturnType<typeof checkOptions>;

export function checkOptions(options: RemotePolicyOptions) {
  const {
    url,
    model,
    apiKey,
    concurrency = 256,
    tokenizer,
    revision,
    logprobsMode,
    retries = DEFAULT_RETRIES,
    retryDelayMs = 500,
    timeoutMs = DEFAULT_TIMEOUT_MS,
    retryAborted = false,
    onWarning,
    onProgress,
  } = check.options('RemotePolicy', options, [
    'url',
    'model',
    'apiKey',
    'concurrency',
    'tokenizer',
    'revision',
    'logprobsMode',
    'retries',
    'retryDelayMs',
    'timeoutMs',
    'retryAborted',
    'onWarning',
    'onProgress',
  ]);
  const roots = [...new Set([url].flat().map(rootOf))];
  if (roots.length === 0) throw invalid('url', 'at least one URL', url);
  if (apiKey !== undefined && !(typeof apiKey === 'string' && /^[!-~]*$/.test(apiKey))) {
    throw withoutValue('apiKey', 'a string of printable ASCII without spaces');
  }
  for (const [name, value] of Object.entries({ model, revision, tokenizer: tokenizer || undefined })) {
    if (value !== undefined) check.string(name, value);
  }
  for (const [name, value] of Object.entries({ onWarning, onProgress })) {
    if (value !== undefined && typeof value !== 'function') throw invalid(name, 'a function', value);
  }
  if (logprobsMode !== undefined) check.oneOf('logprobsMode', logprobsMode, LOGPROBS_MODES);

  const warned = new Set<string>();
  return {
    ...{ roots, model, apiKey, tokenizer, revision, logprobsMode, onProgress },
    concurrency: check.integer('concurrency', concurrency, 1),
    retries: check.integer('retries', retries, 0),
    retryDelayMs: check.finite('retryDelayMs', retryDelayMs, 0, check.INT32_MAX),
    timeoutMs: Math.ceil(check.finite('timeoutMs', timeoutMs, 1, check.INT32_MAX)),
    retryAborted: check.boolean('retryAborted', retryAborted),
    warn(message: string): void {
      if (warned.has(message)) return;
      warned.add(message);
      onWarning?.(message);
    },
  };
}

/** The address under which /v1 and the server's other routes lie, without a final slash. */
function rootOf(text: unknown): string {
  if (typeof text !== 'string' || !/^https?:\/\//i.test(text) || !URL.canParse(text)) {
    throw withoutValue('url', 'an http:// or https:// URL');
  }
  const { origin, pathname, username, password, search, hash } = new URL(text);
  if (username || password || search || hash) {
    throw withoutValue('url', 'no user, password, query or fragment; a key is given apart from it');
  }
  return origin + pathname.replace(/(\/v1)?\/*$/, '');
}

/** For a value that may hold a secret. */
function withoutValue(name: string, expected: string): CoppiceError {
  return new CoppiceError('INVALID_ARGUMENT', `${name}: expected ${expected}`);
}
