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

const CHUNK_BYTES = 2 ** 16;

export async function* chunksOf(
  { name, path = name, copy }: InputFile,
  chunkBytes = CHUNK_BYTES,
): AsyncGenerator<Buffer> {
  const handle = copy ?? (await open(path));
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

/** For formats that say where their parts are. */
export class SeekableFile {
  private constructor(
    readonly name: string,
    readonly size: number,
    private readonly handle: FileHandle,
    readonly close: () => Promise<void>,
  ) {}

  static async open({ name, path = name, copy }: InputFile): Promise<SeekableFile> {
    const handle = copy ?? (await open(path));
    const { size } = await handle.stat();
    return new SeekableFile(name, size, handle, async () => (copy ? undefined : handle.close()));
  }

  /** In a buffer of their own, so that typed arrays over them are aligned. */
  async read(start: number, end: number): Promise<Uint8Array<ArrayBuffer>> {
    if (!(start >= 0 && start <= end && end <= this.size)) throw new Error('it points beyond its own end');
    const bytes = new Uint8Array(end - start);
    await this.handle.read(bytes, 0, bytes.length, start);
    return bytes;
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

/** For whatever the decoder of a binary format throws. */
export function unsound(name: string, format: string, cause: unknown): CoppiceError {
  if (cause instanceof CoppiceError) return cause;
  return unreadable(
    name,
    new Error(`it is not a whole, sound ${format} file (${messageOf(cause)})`, { cause }),
  );
}
