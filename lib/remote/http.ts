// JSON over HTTP to one server, and what its failures mean.
import type { Dispatcher } from 'undici';
import { badOptions, CoppiceError, type ErrorCode, messageOf } from '../core/errors.js';
import type { Settings } from './options.js';
import { Reply } from './reply.js';

/** A failure that another attempt may not meet. */
export class Transient extends CoppiceError {
  constructor(
    message: string,
    /** Whose fault it is: the server's, that of either the server or the request, or of neither. */
    readonly blames: 'server' | 'either' | 'neither',
    readonly retryAfterMs = 0,
  ) {
    super('UNAVAILABLE', message);
  }

  /** The server is there, and has said when to come back. */
  get isOverload(): boolean {
    return this.retryAfterMs > 0;
  }
}

const BUSY_OR_GONE = [408, 429, 502, 503, 504];
const MAX_RETRY_AFTER_MS = 600_000;
/** For what takes a server no work. */
const GET_TIMEOUT_MS = 30_000;
const MAX_MESSAGE_LENGTH = 400;

/** vLLM and SGLang give no codes, so these go by their messages. */
const ERRORS_OF_ONE_PROMPT: [ErrorCode, RegExp][] = [
  ['CONTEXT_LENGTH', /context length|maximum (model|allowed) length/i],
  ['INVALID_PROMPT', /token id \d+ is out of vocab|input_ids.*vocab/i],
  ['NON_FINITE', /not JSON compliant/i],
];

export class Http {
  #agent: Promise<Dispatcher> | undefined;

  constructor(
    readonly root: string,
    private readonly settings: Settings,
  ) {}

  get(path: string, signal: AbortSignal): Promise<Reply> {
    return this.#send(path, undefined, Math.min(this.settings.timeoutMs, GET_TIMEOUT_MS), signal);
  }

  /** The reply of the first of these routes that the server has. */
  async getAny(paths: readonly string[], signal: AbortSignal): Promise<Reply | undefined> {
    for (const path of paths) {
      try {
        return await this.get(path, signal);
      } catch (error) {
        if (!isRefusal(error)) throw error;
      }
    }
  }

  post(path: string, body: object, signal: AbortSignal): Promise<Reply> {
    return this.#send(path, JSON.stringify(body), this.settings.timeoutMs, signal);
  }

  async close(): Promise<void> {
    await (await this.#agent)?.destroy();
  }

  /** Follows no redirect, which would take the key elsewhere. */
  async #send(path: string, body: string | undefined, timeoutMs: number, signal: AbortSignal) {
    signal.throwIfAborted();
    const { apiKey } = this.settings;
    const url = new URL(this.root + path);
    this.#agent ??= import('undici').then(({ Agent }) => new Agent());
    let response: Dispatcher.ResponseData;
    let text: string;
    try {
      response = await (await this.#agent).request({
        origin: url.origin,
        path: url.pathname,
        method: body === undefined ? 'GET' : 'POST',
        headers: { 'content-type': 'application/json', ...(apiKey && { authorization: `Bearer ${apiKey}` }) },
        ...{ body, signal, headersTimeout: timeoutMs, bodyTimeout: timeoutMs },
      });
      text = await response.body.text();
    } catch (error) {
      signal.throwIfAborted();
      throw new Transient(`${url}: ${messageOf(error)}`, 'server');
    }

    // A server may quote the request's headers, as they are or in JSON.
    const secrets = apiKey ? [JSON.stringify(apiKey).slice(1, -1), apiKey] : [];
    const redact = (words: string) => secrets.reduce((rest, key) => rest.replaceAll(key, '[API key]'), words);
    const json = parse(text);
    if (response.statusCode === 200) return new Reply(json ?? text, `${url}: reply`, redact);
    const detail = json?.error?.message ?? json?.message ?? json?.error ?? json?.detail ?? text;
    const words = redact(typeof detail === 'string' ? detail : JSON.stringify(detail));
    const message = `${url} answered ${response.statusCode}: ${words.slice(0, MAX_MESSAGE_LENGTH)}`;
    throw classifyFailure(response, json?.error?.code, message, Boolean(apiKey));
  }
}

function classifyFailure(response: Dispatcher.ResponseData, code: unknown, message: string, hasKey: boolean) {
  const { statusCode: status, headers } = response;
  const retryAfterMs = parseRetryAfter(headers['retry-after']);
  if (BUSY_OR_GONE.includes(status)) return new Transient(message, 'server', retryAfterMs);
  if (status === 401 || status === 403)
    return badOptions(`${hasKey ? 'wrong' : 'missing'} API key: ${message}`);
  const isCoded = typeof code === 'string' && /^[A-Z_]+$/.test(code);
  const known = ERRORS_OF_ONE_PROMPT.find(([name, words]) => (isCoded ? name === code : words.test(message)));
  if (known) return new CoppiceError(known[0], message);
  if (status === 413) return new CoppiceError('INVALID_PROMPT', message);
  if (status === 404) return new CoppiceError('MODEL_NOT_FOUND', message);
  if (status >= 500) return new Transient(message, 'either', retryAfterMs);
  return badOptions(message);
}

/** Retry-After holds seconds or a date. */
function parseRetryAfter(header: string | string[] = ''): number {
  const text = String(header);
  const ms = /^[\d.]+$/.test(text) ? 1000 * Number(text) : Date.parse(text) - Date.now();
  return ms > 0 ? Math.min(ms, MAX_RETRY_AFTER_MS) : 0;
}

function parse(text: string) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The server understood, and said no: it lacks the route, or will not take the request. */
export function isRefusal(error: unknown): error is CoppiceError {
  return error instanceof CoppiceError && !['UNAVAILABLE', 'ABORTED', 'CLOSED'].includes(error.code);
}
