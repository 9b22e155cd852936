import { CoppiceError } from '../core/errors.js';
import { raw } from './terminal.js';

/** Rows of data, whose bytes only a terminal gets escaped. Waits for the reader. False once it has left, as `head` does. */
export async function write(content: string | Uint8Array): Promise<boolean> {
  const error = await new Promise<NodeJS.ErrnoException | null | undefined>((resolve) =>
    (process.stdout.isTTY ? process : raw).stdout.write(content, resolve),
  );
  if (!error || error.code === 'EPIPE') return !error;
  throw new CoppiceError('IO_ERROR', `cannot write to standard output: ${error.message}`, { cause: error });
}
