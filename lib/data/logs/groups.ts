// The second reading of a log, group by group, and the file through which scattered rows pass.

import { readSync } from 'node:fs';
import type { FileHandle } from 'node:fs/promises';
import { attempt, openNameless } from '../../core/files.js';
import { badInput, type Row } from '../../text/record.js';
import type { GroupRows, LogScan } from './scan-log.js';

/** The wanted groups in order, each with its rows in input order. Scattered rows go through a file in `folder`. */
export async function* readGroups(
  { source, groupOfRecord, isAdjacent, ids }: LogScan,
  isWanted: (index: number) => boolean,
  folder: string,
  signal?: AbortSignal,
): AsyncGenerator<GroupRows> {
  const changed = () => badInput(`${source.name} changed while it was being read`);
  const last = groupOfRecord.findLastIndex((index) => index >= 0 && isWanted(index));
  async function* wanted(): AsyncGenerator<{ index: number; row: Row }[]> {
    let at = 0;
    for await (const records of source.batches()) {
      const batch = [];
      for (const record of records) {
        const index = groupOfRecord[at++];
        if (!(index >= 0 && isWanted(index))) continue;
        if (!('row' in record)) throw changed();
        batch.push({ index, row: record.row });
      }
      yield batch;
      if (at > last || signal?.aborted) return;
    }
    throw changed();
  }

  if (isAdjacent) {
    let group: GroupRows | undefined;
    for await (const batch of wanted()) {
      for (const { index, row } of batch) {
        if (group && group.index !== index) yield group;
        if (group?.index === index) group.rows.push(row);
        else group = { index, rows: [row] };
      }
    }
    if (group && !signal?.aborted) yield group;
    return;
  }

  const spool = await Spool.open<Row>(folder);
  try {
    // Each group is a list of spooled rows, linked from its last.
    const lastOf = new Int32Array(ids.length).fill(-1);
    const previous: number[] = [];
    for await (const batch of wanted()) {
      for (const { index } of batch) lastOf[index] = previous.push(lastOf[index]) - 1;
      await spool.append(batch.map(({ row }) => row));
    }
    for (let index = 0; index < ids.length && !signal?.aborted; index++) {
      const rows: Row[] = [];
      for (let at = lastOf[index]; at >= 0; at = previous[at]) rows.push(spool.at(at));
      if (rows.length > 0) yield { index, rows: rows.reverse() };
    }
  } finally {
    await spool.close();
  }
}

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
