import { CommanderError } from 'commander';
import { CoppiceError, type ErrorCode } from '../core/errors.js';

export const FAILURE = 1;
const BAD_USAGE = 2;

/** Errors that the same command will always meet again. */
const USAGE_ERRORS: readonly ErrorCode[] = [
  'INVALID_ARGUMENT',
  'INVALID_INPUT',
  'INVALID_MODEL',
  'INVALID_ENVIRONMENT',
  'LIMIT_EXCEEDED',
  'MODEL_NOT_FOUND',
  'RUN_MISMATCH',
];

export function exitStatus(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : BAD_USAGE;
  return error instanceof CoppiceError && USAGE_ERRORS.includes(error.code) ? BAD_USAGE : FAILURE;
}
