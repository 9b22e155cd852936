// Errors, floats and server-sent events, as replies have them.
import type { ServerResponse } from 'node:http';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import type { Context } from 'hono';
import type { ContentfulStatusCode as Status } from 'hono/utils/http-status';
import { CoppiceError, type ErrorCode } from '../core/errors.js';
import { MINUS_INFINITY } from '../remote/wire.js';
import { snakeCase } from '../text/names.js';
import type { Settings } from './options.js';

export function float(value: number): number {
  return Number.isFinite(value) ? value : MINUS_INFINITY;
}

export function floats(values: Float32Array): number[] {
  return Array.from(values, float);
}

/** For JSON that was put together in pieces, since writing all at once would hold up the other requests. */
export function jsonText(c: Context, json: string): Response {
  return c.body(json, 200, { 'Content-Type': 'application/json' });
}

/** For where the code alone does not tell the status. */
export class HttpError extends CoppiceError {
  constructor(
    readonly status: Status,
    code: ErrorCode,
    message: string,
  ) {
    super(code, message);
  }
}

const STATUSES: Partial<Record<ErrorCode, Status>> = {
  INVALID_ARGUMENT: 400,
  INVALID_MODEL: 400,
  INVALID_PROMPT: 400,
  CONTEXT_LENGTH: 400,
  LIMIT_EXCEEDED: 400,
  MODEL_NOT_FOUND: 404,
  ABORTED: 503,
  CLOSED: 503,
};

const TYPES: Partial<Record<Status, string>> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  500: 'server_error',
  503: 'unavailable_error',
};

/** A message may quote the request. */
const MAX_MESSAGE_LENGTH = 2000;

function describeError(thrown: unknown, { formatMessage }: Settings) {
  const isKnown = thrown instanceof CoppiceError;
  if (!isKnown) console.error(thrown);
  const { code, message } = isKnown ? thrown : { code: 'INTERNAL' as const, message: "see the server's log" };
  const status = thrown instanceof HttpError ? thrown.status : (STATUSES[code] ?? 500);
  // The engine opens a complaint with its own name for the field.
  const translated = formatMessage(message.slice(0, MAX_MESSAGE_LENGTH)).replace(
    /^[a-z][a-zA-Z]*(?=(\[\w+\]|\.\w+)*: expected)/,
    snakeCase,
  );
  return { status, error: { message: translated, type: TYPES[status] ?? 'invalid_request_error', code } };
}

export function errorReply(
  thrown: unknown,
  c: Context,
  settings: Settings,
  extra?: (message: string) => object,
): Response {
  const { status, error } = describeError(thrown, settings);
  if (status === 503) c.header('Retry-After', '1');
  if (status === 401) c.header('WWW-Authenticate', 'Bearer');
  return c.json({ error, ...extra?.(error.message) }, status);
}

const EVENT_HEADERS = { 'Content-Type': 'text/event-stream', 'Cache-Control': 'no-cache' };

/**
 * Server-sent events. The reply waits for the first, so that a refusal still gets its status; a later error is an event.
 * Nothing waits for a slow reader, who would hold up the whole batch. At most its own output is buffered.
 */
export async function eventStream(
  response: ServerResponse,
  settings: Settings,
  produce: (send: (event: object) => void) => Promise<void>,
): Promise<Response> {
  // The events of one step go out in one write: a write costs more than making an event.
  let unsent = '';
  function flush(): void {
    if (!response.writableEnded) response.write(unsent);
    unsent = '';
  }
  function write(data: string): void {
    if (!response.headersSent) response.writeHead(200, EVENT_HEADERS);
    if (unsent === '') setImmediate(flush);
    unsent += `data: ${data}\n\n`;
  }

  let hasFailed = false;
  try {
    await produce((event) => hasFailed || write(JSON.stringify(event)));
    write('[DONE]');
  } catch (thrown) {
    hasFailed = true; // the other samples take a moment to end
    if (!response.headersSent) throw thrown;
    write(JSON.stringify({ error: describeError(thrown, settings).error }));
  }
  response.end(unsent);
  return RESPONSE_ALREADY_SENT;
}
