// The part files of a run: part-SHARD-SEQUENCE-CHECKSUM.FORMAT. With the checksum in its name, a part
// vouches for itself, and committing one takes a single rename.

import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt, syncFolder, writeAtomically } from '../../core/files.js';
import { fileFingerprint } from '../../core/hash.js';
import * as s from '../../core/schema.js';
import { splitLines } from '../../text/lines.js';
import { badInput } from '../../text/record.js';
import { type Column, estimateBytes, type Format, type NewRow, type RunRow, storedValue } from './columns.js';
import { type Manifest, requireManifest } from './manifest.js';

/** Encoding takes many times a batch's size in memory, and blocks the event loop meanwhile. */
const BATCH_BYTES = 2 ** 21;

export interface Part {
  name: string;
  shard: number;
  sequence: number;
  checksum: string | undefined;
}

export class Parts {
  constructor(
    readonly folder: string,
    private readonly layout: Pick<Manifest, 'format' | 'columns'>,
  ) {}

  /** Every file that other tools would take for a part. One that we did not name counts as shard 0's. */
  async list(): Promise<Part[]> {
    const names = await attempt('list', this.folder, () => readdir(this.folder));
    return names
      .filter((name) => name.startsWith('part-') && name.endsWith(`.${this.layout.format}`))
      .sort()
      .map((name) => {
        const [, shard = 0, sequence = 0, checksum] = /^part-(\d+)-(\d+)-([0-9a-f]+)\.\w+$/.exec(name) ?? [];
        return { name, shard: Number(shard), sequence: Number(sequence), checksum };
      });
  }

  path(part: Part): string {
    return join(this.folder, part.name);
  }

  async isIntact(part: Part): Promise<boolean> {
    const path = this.path(part);
    return toChecksum(await attempt('read', path, () => fileFingerprint(path))) === part.checksum;
  }

  async requireIntact(part: Part): Promise<void> {
    if (await this.isIntact(part)) return;
    throw badInput(`${this.path(part)} does not match its checksum; run the job again to replace it`);
  }

  /** With `names`, other columns may be missing from the rows. */
  async *read(part: Part, names?: readonly string[]): AsyncGenerator<RunRow> {
    const { format, columns } = this.layout;
    const wanted = names ? columns.filter(({ name }) => names.includes(name)) : columns;
    yield* (await loadCodec(format)).decode(this.path(part), wanted);
  }

  async write(shard: number, sequence: number, rows: readonly NewRow[]): Promise<void> {
    const { chunks, path, finalPath } = await this.encode(shard, sequence, rows);
    await writeAtomically(path, chunks, finalPath);
  }

  /**
   * The new content takes the old file's place before it takes its own name, so no row is ever there
   * twice. A crash in between leaves a part that counts as damaged.
   */
  async replace(part: Part, rows: readonly NewRow[]): Promise<void> {
    const old = this.path(part);
    const { chunks, path, finalPath } = await this.encode(part.shard, part.sequence, rows);
    if (rows.length > 0) await writeAtomically(path, chunks, () => old);
    await attempt('replace', old, async () => {
      await (rows.length > 0 ? rename(old, finalPath()) : rm(old));
      await syncFolder(this.folder);
    });
  }

  /** Hides a part from every reader. Returns its new name. */
  async setAside(part: Part): Promise<string> {
    const name = `.${part.name}.damaged`;
    await attempt('rename', this.path(part), () => rename(this.path(part), join(this.folder, name)));
    return name;
  }

  /** Deletes what a killed writer of this shard was in the middle of. */
  async removeUnfinished(shard: number): Promise<void> {
    await attempt('clean', this.folder, async () => {
      for (const name of await readdir(this.folder)) {
        if (name.startsWith(`.part-${pad(shard)}-`) && name.endsWith('.tmp'))
          await rm(join(this.folder, name));
      }
    });
  }

  /** `finalPath` is known once `chunks` has been consumed. */
  private async encode(shard: number, sequence: number, rows: readonly NewRow[]) {
    const { format, columns } = this.layout;
    const codec = await loadCodec(format);
    const stem = join(this.folder, `part-${pad(shard)}-${pad(sequence)}`);
    const hash = createHash('sha256');
    function* chunks() {
      for (const chunk of codec.encode(inBatches(rows, format), columns)) {
        hash.update(chunk);
        yield chunk;
      }
    }
    return {
      chunks: chunks(),
      path: `${stem}.${format}`,
      finalPath: () => `${stem}-${toChecksum(hash.digest('hex'))}.${format}`,
    };
  }
}

/** A row, and what follows it up to BATCH_BYTES. Parquet encodes the prompt that a group shares once a batch. */
function* inBatches(rows: readonly NewRow[], format: Manifest['format']): Generator<NewRow[]> {
  let start = 0;
  let bytes = 0;
  for (let i = 1; i < rows.length; i++) {
    bytes += estimateBytes(rows[i], format === 'parquet' ? rows[i - 1] : undefined);
    if (bytes < BATCH_BYTES) continue;
    yield rows.slice(start, i);
    start = i;
    bytes = 0;
  }
  if (rows.length > 0) yield rows.slice(start);
}

const toChecksum = (sha256: string) => sha256.slice(0, 8);
const pad = (index: number) => String(index).padStart(5, '0');

/**
 * Streams the rows of a run folder, finished or not, in either format. The rows of a task come together;
 * tasks come in the order in which they finished.
 */
export async function* readRun(path: string): AsyncGenerator<RunRow> {
  const parts = new Parts(path, await requireManifest(s.parse('path', s.string, path)));
  for (const part of await parts.list()) {
    await parts.requireIntact(part);
    yield* parts.read(part);
  }
}

/** The rows of one task at a time, by sample. */
export async function* readTasks(path: string): AsyncGenerator<RunRow[]> {
  for await (const rows of byTask(readRun(path))) yield rows.sort((a, b) => a.sample - b.sample);
}

export async function* byTask<Row extends Pick<RunRow, 'task_id'>>(
  rows: AsyncIterable<Row>,
): AsyncGenerator<Row[]> {
  const group: Row[] = [];
  for await (const row of rows) {
    if (group.length > 0 && row.task_id !== group[0].task_id) yield group.splice(0);
    group.push(row);
  }
  if (group.length > 0) yield group;
}

/** How the rows of one part become bytes and back. Both directions work a batch at a time. */
interface Codec {
  encode(batches: Iterable<readonly NewRow[]>, columns: readonly Column[]): Iterable<Uint8Array>;
  /** The rows hold at least `columns`. */
  decode(path: string, columns: readonly Column[]): AsyncIterable<RunRow>;
}

const JSONL: Codec = {
  *encode(batches, columns) {
    const cells = (row: NewRow) => columns.map(({ name, type }) => [name, storedValue(row[name], type)]);
    const toLine = (row: NewRow) => `${JSON.stringify(Object.fromEntries(cells(row)))}\n`;
    for (const rows of batches) yield Buffer.from(rows.map(toLine).join(''));
  },
  async *decode(path) {
    for await (const line of splitLines(createReadStream(path, 'utf8'))) yield JSON.parse(String(line));
  },
};

async function loadCodec(format: Format): Promise<Codec> {
  return format === 'parquet' ? import('./parquet-codec.js') : JSONL;
}
