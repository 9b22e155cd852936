// The bytes of an input file, in order or by position.
import { type FileHandle, open } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { CoppiceError, messageOf } from '../core/errors.js';
import { openNameless } from '../core/files.js';

/** What messages call `name`: a temporary `copy`, or else the file at `path`, which is the name by default. */
export interface InputFile {
  name: string;
  path?: string;
  copy?: FileHandle;
}

export async function* readChunks(file: InputFile, chunkBytes = 2 ** 16): AsyncGenerator<Buffer> {
  const handle = file.copy ?? (await open(file.path ?? file.name));
  try {
    // Passes over a copy share its handle, so each keeps its own position. A path may be a pipe, which has none.
    for (let position = 0; ; ) {
      const buffer = Buffer.allocUnsafe(chunkBytes);
      const { bytesRead } = await handle.read(buffer, 0, chunkBytes, file.copy ? position : null);
      if (bytesRead === 0) return;
      position += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    if (!file.copy) await handle.close();
  }
}

export interface SeekableFile {
  name: string;
  size: number;
  /** Into a buffer of its own, so that typed arrays over it are aligned. */
  read(start: number, end: number): Promise<Uint8Array<ArrayBuffer>>;
}

/** Keeps a file of a binary format open while `read` runs. What that throws is blamed on the file. */
export async function* readSeekable<T>(
  { name, path = name, copy }: InputFile,
  format: string,
  read: (file: SeekableFile) => AsyncIterable<T>,
): AsyncGenerator<T> {
  const handle = copy ?? (await open(path));
  try {
    const { size } = await handle.stat();
    yield* read({
      name,
      size,
      async read(start, end) {
        if (!(start >= 0 && start <= end && end <= size)) throw new Error('it points beyond its own end');
        return (await handle.read(new Uint8Array(end - start), 0, end - start, start)).buffer;
      },
    });
  } catch (cause) {
    if (cause instanceof CoppiceError) throw cause;
    throw unreadable(name, `it is not a whole, sound ${format} file (${messageOf(cause)})`);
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
