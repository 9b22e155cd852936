import { badOptions } from '../core/errors.js';
import * as s from '../core/schema.js';
import type { DownloadProgress } from '../model/checkpoint.js';

export const LOGPROBS_MODES = ['raw', 'tempered', 'processed'] as const;
export type LogprobsMode = (typeof LOGPROBS_MODES)[number];

export const DEFAULT_RETRIES = 8;
export const DEFAULT_TIMEOUT_MS = 3_600_000;

/** A value that may hold a secret is checked without being quoted. */
const secret = <T>() => s.custom<T>('a value', () => true);

const fields = {
  /** One server, or several with the same model. With or without `/v1`. */
  url: secret<string | readonly string[]>(),
  /** As the server lists it, or one of its adapters. Default: its only base model. */
  model: s.optional(s.string),
  apiKey: s.optional(secret<string>()),
  /** Requests in flight on each server. Default 256. */
  concurrency: s.optional(s.count, 256),
  /** A hub id or a folder. Default: the model that the server names. False leaves tokenizing to the server. */
  tokenizer: s.optional(s.custom<string | false>('a string or false', (x) => !x || typeof x === 'string')),
  /** Of the tokenizer, on the hub. */
  revision: s.optional(s.string),
  /** What the logprobs of a vLLM or SGLang server are. Default: found by a probe. */
  logprobsMode: s.optional(s.oneOf(LOGPROBS_MODES)),
  /** Further attempts at a request. Default 8. */
  retries: s.optional(s.integer(0), DEFAULT_RETRIES),
  /** The first wait. It doubles up to 30 s. Default 500. */
  retryDelayMs: s.optional(s.number(0, s.INT32_MAX), 500),
  /** For one attempt, the server's queue included. Default: an hour. */
  timeoutMs: s.optional(s.number(1, s.INT32_MAX), DEFAULT_TIMEOUT_MS),
  /** Draw a sample again if the server aborts it. Default false: it comes back with 'abort'. */
  retryAborted: s.optional(s.boolean, false),
  /** Gets each message once. */
  onWarning: s.optional(s.callback<(message: string) => void>()),
  /** Called while the tokenizer downloads. */
  onProgress: s.optional(s.callback<(progress: DownloadProgress) => void>()),
};

export type RemotePolicyOptions = s.InputOf<typeof fields>;
export type Settings = ReturnType<typeof checkOptions>;

export function checkOptions(options: RemotePolicyOptions) {
  const { url, onWarning, ...settings } = s.parse('RemotePolicy', s.options(fields), options);
  const { apiKey = '' } = settings;
  const roots = [...new Set([url].flat().map(parseRoot))];
  if (roots.length === 0) throw badOptions('url: expected at least one URL');
  if (typeof apiKey !== 'string' || !/^[!-~]*$/.test(apiKey))
    throw badOptions('apiKey: expected a string of printable ASCII without spaces');
  const warned = new Set<string>();
  function warn(message: string): void {
    if (warned.has(message)) return;
    warned.add(message);
    onWarning?.(message);
  }
  return { ...settings, timeoutMs: Math.ceil(settings.timeoutMs), roots, warn };
}

/** The address under which /v1 and the server's other routes lie, without a final slash. */
function parseRoot(text: unknown): string {
  if (typeof text !== 'string' || !/^https?:\/\//i.test(text) || !URL.canParse(text))
    throw badOptions('url: expected an http:// or https:// URL');
  const { origin, pathname, username, password, search, hash } = new URL(text);
  if (username || password || search || hash)
    throw badOptions('url: expected no user, password, query or fragment; a key is given apart from it');
  return origin + pathname.replace(/(\/v1)?\/*$/, '');
}
