import { inspect } from 'node:util';

/** Stable across releases. Messages are for people and may change. */
export type ErrorCode =
  | 'INVALID_ARGUMENT' // an argument, option or flag
  | 'INVALID_INPUT' // a data file or one of its rows
  | 'INVALID_MODEL' // a checkpoint, its config, tokenizer or chat template
  | 'INVALID_ENVIRONMENT' // an environment that cannot be found or loaded, or a vector environment that fails
  | 'INVALID_PROMPT' // one prompt that the chat template, the tokenizer or the vocabulary refuses
  | 'CONTEXT_LENGTH' // a prompt longer than the context or the cache
  | 'NON_FINITE' // NaN or infinity where a number is needed
  | 'LIMIT_EXCEEDED' // a configurable limit; the message names the setting
  | 'MODEL_NOT_FOUND'
  | 'DOWNLOAD_FAILED'
  | 'RUN_MISMATCH' // a run folder made with other settings, or by a newer release
  | 'RUN_LOCKED' // a run folder that another process is writing
  | 'TOO_MANY_FAILURES'
  | 'IO_ERROR'
  | 'OUT_OF_MEMORY'
  | 'ABORTED'
  | 'CLOSED'
  | 'UNAVAILABLE' // an addon, device or instruction set that this machine lacks, or a server that fails
  | 'INTERNAL';

export class CoppiceError extends Error {
  override readonly name = 'CoppiceError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A short rendering of any value, for messages. */
export function describe(value: unknown): string {
  if (ArrayBuffer.isView(value) && 'length' in value) return `${value.constructor.name}(${value.length})`;
  return inspect(value, { depth: 1, maxArrayLength: 4, maxStringLength: 60, breakLength: Infinity });
}

/** The standard complaint: which argument, what was expected and what came. */
export function invalid(
  name: string,
  expected: string,
  received: unknown,
  code: ErrorCode = 'INVALID_ARGUMENT',
): CoppiceError {
  return new CoppiceError(code, `${name}: expected ${expected}, got ${describe(received)}`);
}

/** Options that do not go together, or with the input. */
export function badOptions(message: string, options?: ErrorOptions): CoppiceError {
  return new CoppiceError('INVALID_ARGUMENT', message, options);
}

/** A failure to connect to any of several addresses has a code and no message. */
export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.message || ('code' in error ? String(error.code) : '');
}
