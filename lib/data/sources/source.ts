import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { hashOf } from '../../core/hash.js';
import { type InputFile, readChunks, spool, unreadable } from '../../text/file.js';
import { badInput, type Reader, type SourceRecord } from '../../text/record.js';
import { type InputFormat, openReader } from '../formats/format.js';
import type { ReaderOptions } from '../formats/reader-options.js';
import { type Manifest, readManifest } from '../run/manifest.js';
import { Parts } from '../run/parts.js';
import type { Located, LocateOptions } from './data-files.js';
import { locate } from './paths.js';

export interface SourceOptions extends ReaderOptions, LocateOptions {
  inputFormat?: InputFormat;
}

/** A file or a run folder. */
interface Piece {
  fingerprint: string;
  read: Reader;
  run?: Manifest;
}

const STDIN = '-';
const HASH_CHUNK_BYTES = 2 ** 20;
const RUN_BATCH_ROWS = 64;

/** The rows of files, folders, globs, hub data sets, stdin or a run folder. They can be streamed any number of times. */
export class DataSource {
  /** Of one file, the SHA-256 of its bytes, and then of its sheet's title. Names of files are no part of it. */
  readonly fingerprint: string;
  /** Where the source is one run folder. */
  readonly run: Manifest | undefined;

  private constructor(
    readonly name: string,
    /** The options that decide how it is read, for a manifest's settings. */
    readonly settings: Record<string, string | null>,
    private readonly pieces: readonly Piece[],
    private readonly copies: InputFile[],
  ) {
    const fingerprints = pieces.map(({ fingerprint }) => fingerprint);
    this.fingerprint = pieces.length === 1 ? fingerprints[0] : hashOf(fingerprints);
    this.run = pieces.length === 1 ? pieces[0].run : undefined;
  }

  static async open(specs: string | readonly string[], options: SourceOptions): Promise<DataSource> {
    const names = [specs].flat();
    const places = new Map<string, Located & { name: string }>();
    for (const spec of names) {
      for (const place of spec === STDIN ? [{ path: spec }] : await locate(spec, options)) {
        const [key, name] = [`${resolve(place.path)}:${place.sheet}`, place.name ?? displayName(place.path)];
        if (places.has(key)) throw badInput(`\`data\` names ${name} twice`);
        places.set(key, { ...place, name });
      }
    }

    const pieces: Piece[] = [];
    const copies: InputFile[] = [];
    for (const place of places.values()) {
      try {
        pieces.push(await openPiece(place, options, copies));
      } catch (cause) {
        await closeAll(copies);
        throw unreadable(place.name, cause);
      }
    }
    const { inputFormat = null, encoding = null, delimiter = null, decimalMark = null } = options;
    const settings = { inputFormat, encoding, delimiter, decimalMark };
    return new DataSource(names.map(displayName).join(', '), settings, pieces, copies);
  }

  async *records(): AsyncGenerator<SourceRecord> {
    for await (const batch of this.batches()) for (const record of batch) yield record;
  }

  /** The same records, some hundreds at a time, for loops in which an await for each row would show. */
  async *batches(): AsyncGenerator<SourceRecord[]> {
    for (const { read } of this.pieces) yield* read();
  }

  close(): Promise<void> {
    return closeAll(this.copies);
  }
}

async function openPiece(
  { path, name, sheet: wanted }: Located & { name: string },
  options: SourceOptions,
  copies: InputFile[],
): Promise<Piece> {
  let file: InputFile = { name, path };
  if (path === STDIN && process.stdin.isTTY)
    throw new Error('it is a terminal; pipe the rows in, or name a file');
  const run = path === STDIN ? undefined : await readManifest(path);
  if (run) return openRun(path, run);
  if (path === STDIN || !(await stat(path)).isFile()) {
    file = await spool(file.name, path === STDIN ? process.stdin : readChunks(file));
    copies.push(file);
  }

  const { read, sheet } = await openReader(file, wanted, options, copies);
  const hash = createHash('sha256');
  for await (const chunk of readChunks(file, HASH_CHUNK_BYTES)) hash.update(chunk);
  return { fingerprint: hash.update(sheet ?? '').digest('hex'), read };
}

/** The parts that are there now, so that every pass gives the same rows while the run grows. */
async function openRun(folder: string, run: Manifest): Promise<Piece> {
  const parts = new Parts(folder, run);
  const listed = await parts.list();
  for (const part of listed) await parts.requireIntact(part);
  async function* read(): AsyncGenerator<SourceRecord[]> {
    const batch: SourceRecord[] = [];
    let count = 0;
    for (const part of listed) {
      for await (const row of parts.read(part)) {
        if (batch.push({ where: `${folder}, row ${++count}`, row }) === RUN_BATCH_ROWS) yield batch.splice(0);
      }
    }
    yield batch;
  }
  return { fingerprint: hashOf(listed.map(({ name }) => name)), read, run }; // a part's name holds its checksum
}

function displayName(spec: string): string {
  return spec === STDIN ? 'stdin' : spec;
}

async function closeAll(copies: InputFile[]): Promise<void> {
  for (const { copy } of copies.splice(0)) await copy?.close();
}
