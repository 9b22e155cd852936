import { readSync } from 'node:fs';
import type { FileHandle } from 'node:fs/promises';
import { attempt, openNameless } from '../../core/files.js';

const WRITING = 'write a temporary file in';

/** Rows on disk, to be read back in any order. */
export class Spool<T> {
  /** Row i is the bytes from offsets[i] to offsets[i + 1]. */
  readonly #offsets = [0];

  private constructor(
    private readonly file: FileHandle,
    private readonly folder: string,
  ) {}

  static open<T>(folder: string): Promise<Spool<T>> {
    return attempt(WRITING, folder, async () => new Spool<T>(await openNameless(folder), folder));
  }

  append(rows: readonly T[]): Promise<void> {
    const texts = rows.map((row) => JSON.stringify(row));
    for (const text of texts)
      this.#offsets.push(this.#offsets[this.#offsets.length - 1] + Buffer.byteLength(text));
    return attempt(WRITING, this.folder, () => this.file.appendFile(texts.join('')));
  }

  /** Synchronous, since a trip through the thread pool costs many times a read from the page cache. */
  at(index: number): T {
    const bytes = Buffer.allocUnsafe(this.#offsets[index + 1] - this.#offsets[index]);
    readSync(this.file.fd, bytes, 0, bytes.length, this.#offsets[index]);
    return JSON.parse(bytes.toString());
  }

  close(): Promise<void> {
    return this.file.close();
  }
}
