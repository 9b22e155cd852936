import { randomUUID } from 'node:crypto';
import { readSync } from 'node:fs';
import { type FileHandle, open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt } from '../../data/run/files.js';

/** Rows on disk, to be read back in any order. The file has no name, so it ends with the process however that ends. */
export class Spool<T> {
  /** Row i is the bytes from offsets[i] to offsets[i + 1]. */
  readonly #offsets = [0];

  private constructor(
    private readonly file: FileHandle,
    private readonly path: string,
  ) {}

  static open<T>(folder: string): Promise<Spool<T>> {
    const path = join(folder, `.spool-${randomUUID()}`);
    return attempt('create', path, async () => {
      const file = await open(path, 'wx+');
      await rm(path);
      return new Spool<T>(file, path);
    });
  }

  append(rows: readonly T[]): Promise<void> {
    const texts = rows.map((row) => JSON.stringify(row));
    for (const text of texts)
      this.#offsets.push(this.#offsets[this.#offsets.length - 1] + Buffer.byteLength(text));
    return attempt('write', this.path, () => this.file.appendFile(texts.join('')));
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
