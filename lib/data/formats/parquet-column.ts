// One leaf column of a row group, decoded a page at a time. hyparquet's own readers hold a whole column.
import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import type { ColumnMetaData, Compressors, DecodedArray, SchemaElement, SchemaTree } from 'hyparquet';
import { parquetHeader, readPage } from 'hyparquet/src/column.js';
import { convert, DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
import { getMaxDefinitionLevel, getSchemaPath, isFlatColumn } from 'hyparquet/src/schema.js';
import { snappyUncompress } from 'hyparquet/src/snappy.js';
import { compressors as codecs, decompressLz4Raw } from 'hyparquet-compressors';
import type { SeekableFile } from '../../text/file.js';
import { unzstdBlock } from '../../text/zstd.js';
import { checkBlock, type ReaderOptions } from './reader-options.js';
import { decimalText, isoTime, JsonText, VALUE_BYTES } from './typed-values.js';

type Levels = ArrayLike<number> & { indexOf(level: number, from: number): number };

type Page = { values: ArrayLike<unknown>; definitions: Levels; repetitions: Levels; length: number };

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

const DIGITS = { MILLIS: 3, MICROS: 6, NANOS: 9 };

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
  readonly path: string;
  #offset: number;
  readonly #end: number;
  #dictionary: DecodedArray | undefined;
  #page: Page = { values: [], definitions: [], repetitions: [], length: 0 };
  #level = 0;
  #value = 0;
  readonly #decoder: Parameters<typeof readPage>[2];
  readonly #finish: (value: unknown) => unknown;

  constructor(
    private readonly file: SeekableFile,
    column: ColumnMetaData,
    elements: SchemaElement[],
    private readonly options: ReaderOptions,
  ) {
    const { dictionary_page_offset: dictionary, data_page_offset: data } = column;
    this.#offset = Number(dictionary && (dictionary < data || !data) ? dictionary : data);
    this.#end = this.#offset + Number(column.total_compressed_size);
    this.path = column.path_in_schema.join('.');
    const schemaPath = getSchemaPath(elements, column.path_in_schema);
    const { finish, ...decoding } = leafDecoding(schemaPath, options.maxRowBytes);
    this.#finish = finish;
    this.#decoder = { ...column, ...decoding, pathInSchema: column.path_in_schema, schemaPath, compressors };
  }

  /** A row for each of `sizes`, to which their bytes are added. A row that is too large loses its later values. */
  async take(sizes: Float64Array): Promise<Run> {
    const rowCount = sizes.length;
    const run: Run = { values: [], definitions: [], repetitions: [] };
    const isFlat = isFlatColumn(this.#decoder.schemaPath);
    const present = getMaxDefinitionLevel(this.#decoder.schemaPath);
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
    } while (await this.#nextPage());
    if (rows < rowCount) throw new Error(`the column ${this.path} ends early`);
    return run;
  }

  /** Leaves one value to each row that is too large, so that the leaves of its field agree on its shape. */
  trimmed(run: Run, sizes: Float64Array): Run {
    const isTooLarge = (size: number) => size > this.options.maxRowBytes;
    if (run.repetitions.length === 0 || !sizes.some(isTooLarge)) return run;
    const present = getMaxDefinitionLevel(this.#decoder.schemaPath);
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

  async #nextPage(): Promise<boolean> {
    while (this.#offset < this.#end - 1) {
      const header = await this.#header();
      const { compressed_page_size: stored, uncompressed_page_size: unpacked } = header;
      const counts = header.data_page_header ?? header.data_page_header_v2 ?? header.dictionary_page_header;
      const bytes = Math.max(stored, unpacked, (counts?.num_values ?? 0) * SLOT_BYTES);
      const what = `${this.file.name}, field '${this.#decoder.pathInSchema[0]}': a page`;
      checkBlock(what, bytes, this.options, 'write smaller row groups');
      const view = await this.#view(this.#offset + stored);
      this.#offset += stored;
      const page = readPage({ view, offset: 0 }, header, this.#decoder, this.#dictionary, 0);
      const { data: values = [], definitionLevels: definitions = [], repetitionLevels = [] } = page;
      if (header.type === 'DICTIONARY_PAGE') {
        this.#dictionary = convert(values, this.#decoder);
        continue;
      }
      const length = definitions.length || values.length;
      this.#page = { values, definitions, repetitions: repetitionLevels, length };
      this.#level = this.#value = 0;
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

/** What hyparquet is to make of a leaf's values, and `finish`, which does the rest. */
function leafDecoding(schemaPath: SchemaTree[], maxRowBytes: number) {
  const { element } = schemaPath[schemaPath.length - 1];
  const { logical_type: logical, converted_type: converted } = element;
  const zone = logical?.type === 'TIMESTAMP' ? logical.isAdjustedToUTC : converted !== undefined;
  const timestamp = (digits: number) => (ticks: bigint) => `${isoTime(ticks, digits)}${zone ? 'Z' : ''}`;
  const parsers = {
    ...DEFAULT_PARSERS,
    timestampFromMilliseconds: timestamp(3),
    timestampFromMicroseconds: timestamp(6),
    timestampFromNanoseconds: timestamp(9),
    dateFromDays: (days: number) => isoTime(BigInt(days) * 86400n, 0).split('T')[0],
    jsonFromBytes: (bytes: Uint8Array) => bytes && new JsonText(bytes),
    // Text that no row may hold is left as it is.
    stringFromBytes: (bytes: Uint8Array) =>
      bytes?.length > maxRowBytes ? bytes : DEFAULT_PARSERS.stringFromBytes(bytes),
  };
  const bare: SchemaElement = { ...element, converted_type: undefined, logical_type: undefined };
  const decoding = (as: SchemaElement, finish: (value: never) => unknown) => ({
    element: as,
    parsers,
    utf8: false,
    finish: (value: unknown) => (value == null ? null : finish(value as never)),
  });

  if (converted === 'DECIMAL' || logical?.type === 'DECIMAL') {
    const scale = element.scale ?? (logical?.type === 'DECIMAL' ? logical.scale : 0);
    return decoding(bare, (value) => decimalText(decimalUnits(value), scale));
  }
  if (logical?.type === 'TIME' || converted?.startsWith('TIME_')) {
    const digits =
      DIGITS[logical?.type === 'TIME' ? logical.unit : converted === 'TIME_MILLIS' ? 'MILLIS' : 'MICROS'];
    return decoding(bare, (ticks: number | bigint) => isoTime(BigInt(ticks), digits).split('T')[1]);
  }
  return decoding(converted === 'BSON' || converted === 'INTERVAL' ? bare : element, (value) => value);
}

function decimalUnits(value: number | bigint | Uint8Array): bigint {
  if (!(value instanceof Uint8Array)) return BigInt(value);
  return BigInt.asIntN(value.length * 8, BigInt(`0x0${Buffer.from(value).toString('hex')}`));
}
