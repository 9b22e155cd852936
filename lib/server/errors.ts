import type { Context } from 'hono';
import type { ContentfulStatusCode as Status } from 'hono/utils/http-status';
import { CoppiceError, type ErrorCode } from '../core/errors.js';
import { snakeCase } from '../text/names.js';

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

export function describeError(thrown: unknown) {
  const isKnown = thrown instanceof CoppiceError;
  if (!isKnown) console.error(thrown);
  const { code, message } = isKnown ? thrown : { code: 'INTERNAL' as const, message: "see the server's log" };
  const status = thrown instanceof HttpError ? thrown.status : (STATUSES[code] ?? 500);
  // The engine opens a complaint with its own name for the field.
  const translated = message
    .slice(0, MAX_MESSAGE_LENGTH)
    .replace(/^[a-z][a-zA-Z]*(?=(\[\w+\]|\.\w+)*: expected)/, snakeCase);
  return { status, error: { message: translated, type: TYPES[status] ?? 'invalid_request_error', code } };
}

export function errorReply(thrown: unknown, c: Context, extra?: (message: string) => object): Response {
  const { status, error } = describeError(thrown);
  if (status === 503) c.header('Retry-After', '1');
  if (status === 401) c.header('WWW-Authenticate', 'Bearer');
  return c.json({ error, ...extra?.(error.message) }, status);
}
