// One leaf column of a row group, decoded a page at a time. hyparquet's own readers hold a whole column.
import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import type { ColumnMetaData, Compressors, DecodedArray, SchemaTree } from 'hyparquet';
import { parquetHeader, readPage } from 'hyparquet/src/column.js';
import { convert } from 'hyparquet/src/convert.js';
import { getMaxDefinitionLevel, isFlatColumn } from 'hyparquet/src/schema.js';
import { snappyUncompress } from 'hyparquet/src/snappy.js';
import { compressors as codecs, decompressLz4Raw } from 'hyparquet-compressors';
import type { SeekableFile } from '../../text/file.js';
import { unzstdBlock } from '../../text/zstd.js';
import { leafDecoding } from './parquet-values.js';
import { blockLimit, blockTooLarge, type ReaderOptions } from './reader-options.js';
import { JsonText, VALUE_BYTES } from './typed-values.js';

type Levels = ArrayLike<number> & { indexOf(level: number, from: number): number };

/** The values of some rows, and for a nested column the levels that say where each belongs. */
export interface Run {
  values: unknown[];
  definitions: number[];
  repetitions: number[];
}

/** Enough for a page's header, unless it holds long statistics. */
const HEADER_BYTES = 2 ** 10;

/** The WebAssembly decoder of Snappy keeps a copy of its largest page for good. */
const LARGE_PAGE_BYTES = 2 ** 24;
/** Of a decoded page, for each of its values. A run of equal ones takes next to nothing in the file. */
const SLOT_BYTES = 8;

const inOnePiece = (length: number) => ({ maxOutputLength: length + 1, chunkSize: length + 64 });

/** None goes beyond the length that the page declares. */
const compressors: Compressors = {
  ...codecs,
  GZIP: (input, length) => gunzipSync(input, inOnePiece(length)),
  BROTLI: (input, length) => brotliDecompressSync(input, inOnePiece(length)),
  ZSTD: unzstdBlock,
  SNAPPY(input, length) {
    if (length < LARGE_PAGE_BYTES && codecs.SNAPPY) return codecs.SNAPPY(input, length);
    const page = new Uint8Array(length);
    snappyUncompress(input, page);
    return page;
  },
  // The decoder fails on an empty block, such as the dictionary of a column of nulls.
  LZ4_RAW: (input, length) => (length === 0 ? new Uint8Array() : decompressLz4Raw(input, length)),
};

function textBytes(value: unknown): number {
  if (typeof value === 'string' || value instanceof Uint8Array) return value.length;
  return value instanceof JsonText ? value.bytes.length : 0;
}

export class ColumnCursor {
  #offset: number;
  readonly #end: number;
  #dictionary: DecodedArray | undefined;
  #page = {
    values: [] as ArrayLike<unknown>,
    definitions: [] as Levels,
    repetitions: [] as Levels,
    length: 0,
  };
  #level = 0;
  #value = 0;
  readonly #decoder: Parameters<typeof readPage>[2];
  readonly #finish: (value: unknown) => unknown;

  constructor(
    private readonly file: SeekableFile,
    column: ColumnMetaData,
    private readonly schemaPath: SchemaTree[],
    private readonly options: ReaderOptions,
  ) {
    const { dictionary_page_offset: dictionary, data_page_offset: data } = column;
    this.#offset = Number(dictionary && (dictionary < data || !data) ? dictionary : data);
    this.#end = this.#offset + Number(column.total_compressed_size);
    const { finish, ...decoding } = leafDecoding(schemaPath, options.maxRowBytes);
    this.#finish = finish;
    this.#decoder = { ...column, ...decoding, pathInSchema: column.path_in_schema, schemaPath, compressors };
  }

  /** A row for each of `sizes`, to which their bytes are added. A row that is too large loses its later values. */
  async take(sizes: Float64Array): Promise<Run> {
    const rowCount = sizes.length;
    const run: Run = { values: [], definitions: [], repetitions: [] };
    const isFlat = isFlatColumn(this.schemaPath);
    const present = getMaxDefinitionLevel(this.schemaPath);
    const most = this.options.maxRowBytes / VALUE_BYTES;
    let rows = 0;
    // A row may go on in the next page, so it is whole only when the next one starts.
    do {
      const { values, definitions, repetitions, length } = this.#page;
      for (; this.#level < length; this.#level++) {
        const at = this.#level;
        const goesOn = at < repetitions.length && repetitions[at] > 0;
        if (!goesOn && rows++ === rowCount) return run;
        // So many values are too many, whatever they are.
        if (!goesOn && at + most < repetitions.length) {
          const next = repetitions.indexOf(0, at + 1);
          if (next < 0 || next > at + most) sizes[rows - 1] = Infinity;
        }
        const hasValue = isFlat || at >= definitions.length || definitions[at] === present;
        const value = hasValue ? values[this.#value++] : undefined;
        if (goesOn && sizes[rows - 1] > this.options.maxRowBytes) continue;
        sizes[rows - 1] += VALUE_BYTES + textBytes(value);
        if (at < repetitions.length) run.repetitions.push(repetitions[at]);
        if (at < definitions.length) run.definitions.push(definitions[at]);
        if (hasValue) run.values.push(this.#finish(value));
      }
    } while (await this.#turnPage());
    if (rows < rowCount) throw new Error(`the column ${this.#decoder.pathInSchema.join('.')} ends early`);
    return run;
  }

  /** Leaves one value to each row that is too large, so that the leaves of its field agree on its shape. */
  trimmed(run: Run, sizes: Float64Array): Run {
    const isTooLarge = (size: number) => size > this.options.maxRowBytes;
    if (run.repetitions.length === 0 || !sizes.some(isTooLarge)) return run;
    const present = getMaxDefinitionLevel(this.schemaPath);
    const kept: Run = { values: [], definitions: [], repetitions: [] };
    let [row, taken] = [-1, 0];
    run.repetitions.forEach((repetition, at) => {
      const hasValue = run.definitions[at] === present;
      if (hasValue) taken++;
      if (repetition === 0) row++;
      else if (isTooLarge(sizes[row])) return;
      kept.repetitions.push(repetition);
      kept.definitions.push(run.definitions[at]);
      if (hasValue) kept.values.push(run.values[taken - 1]);
    });
    return kept;
  }

  async #turnPage(): Promise<boolean> {
    while (this.#offset < this.#end - 1) {
      const header = await this.#header();
      const count = (header.data_page_header ?? header.data_page_header_v2 ?? header.dictionary_page_header)
        ?.num_values;
      const bytes = Math.max(
        header.compressed_page_size,
        header.uncompressed_page_size,
        (count ?? 0) * SLOT_BYTES,
      );
      if (bytes > blockLimit(this.options)) {
        const what = `${this.file.name}, field '${this.#decoder.pathInSchema[0]}': a page`;
        throw blockTooLarge(what, this.options, 'write smaller row groups');
      }
      const view = await this.#view(this.#offset + header.compressed_page_size);
      this.#offset += header.compressed_page_size;
      const page = readPage({ view, offset: 0 }, header, this.#decoder, this.#dictionary, 0);
      const {
        data: values = [],
        definitionLevels: definitions = [],
        repetitionLevels: repetitions = [],
      } = page;
      if (header.type === 'DICTIONARY_PAGE') {
        this.#dictionary = convert(values, this.#decoder);
        continue;
      }
      this.#page = { values, definitions, repetitions, length: definitions.length || values.length };
      this.#level = 0;
      this.#value = 0;
      return true;
    }
    return false;
  }

  async #view(end: number): Promise<DataView> {
    return new DataView((await this.file.read(this.#offset, end)).buffer);
  }

  async #header(): Promise<ReturnType<typeof parquetHeader>> {
    for (let size = HEADER_BYTES; ; size *= 16) {
      const end = Math.min(this.#offset + size, this.#end);
      const reader = { view: await this.#view(end), offset: 0 };
      try {
        const header = parquetHeader(reader);
        if (reader.offset >= size && end < this.#end) continue;
        if (!(header.compressed_page_size >= 0)) throw new Error('a page has no size');
        this.#offset += reader.offset;
        return header;
      } catch (error) {
        if (end === this.#end) throw error;
      }
    }
  }
}
