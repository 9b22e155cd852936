import { type FileHandle, open } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { CoppiceError, messageOf } from '../errors.js';
import { openNameless } from '../files.js';

/** The file at the path `name` or, with `copy`, a temporary copy of what is called `name`. */
export interface InputFile {
  name: string;
  copy?: FileHandle;
}

const CHUNK_BYTES = 2 ** 16;

export async function* chunksOf({ name, copy }: InputFile, chunkBytes = CHUNK_BYTES): AsyncGenerator<Buffer> {
  const handle = copy ?? (await open(name));
  try {
    // Passes over a copy share its handle, so each keeps its own position. A path may be a pipe, which has none.
    for (let position = 0; ; ) {
      const buffer = Buffer.allocUnsafe(chunkBytes);
      const { bytesRead } = await handle.read(buffer, 0, chunkBytes, copy ? position : null);
      if (bytesRead === 0) return;
      position += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    if (!copy) await handle.close();
  }
}

/** Copies a stream to a temporary file, for the caller to close. */
export async function spool(name: string, chunks: AsyncIterable<Buffer>): Promise<InputFile> {
  const failed = (cause: unknown): never => {
    const problem = `cannot copy ${name} to ${tmpdir()} (TMPDIR): ${messageOf(cause)}`;
    throw new CoppiceError('IO_ERROR', problem, { cause });
  };
  const copy = await openNameless(tmpdir()).catch(failed);
  try {
    for await (const chunk of chunks) await copy.appendFile(chunk).catch(failed);
    return { name, copy };
  } catch (error) {
    await copy.close();
    throw error;
  }
}

export function unreadable(name: string, cause: unknown): CoppiceError {
  if (cause instanceof CoppiceError) return cause;
  return new CoppiceError('INVALID_INPUT', `cannot read ${name}: ${messageOf(cause)}`, { cause });
}
