// One leaf column of a row group, decoded a page at a time. hyparquet's own readers hold a whole column.
import type { ColumnMetaData, Compressors, DecodedArray, SchemaTree } from 'hyparquet';
import { parquetHeader, readPage } from 'hyparquet/src/column.js';
import { convert } from 'hyparquet/src/convert.js';
import { getMaxDefinitionLevel, isFlatColumn } from 'hyparquet/src/schema.js';
import { compressors as codecs, decompressLz4Raw } from 'hyparquet-compressors';
import { leafDecoding } from './parquet-values.js';

export type ReadBytes = (start: number, end: number) => Promise<ArrayBuffer>;

type Levels = ArrayLike<number>;

/** The values of some rows, and for a nested column the levels that say where each belongs. */
export interface Run {
  values: unknown[];
  definitions: number[];
  repetitions: number[];
}

/** Enough for a page's header, unless it holds long statistics. */
const HEADER_BYTES = 2 ** 10;

/** The LZ4 decoder fails on an empty block, such as the dictionary of a column of nulls. */
const compressors: Compressors = {
  ...codecs,
  LZ4_RAW: (input, length) => (length === 0 ? new Uint8Array() : decompressLz4Raw(input, length)),
};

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
    private readonly read: ReadBytes,
    column: ColumnMetaData,
    private readonly schemaPath: SchemaTree[],
  ) {
    const { dictionary_page_offset: dictionary, data_page_offset: data } = column;
    this.#offset = Number(dictionary && (dictionary < data || !data) ? dictionary : data);
    this.#end = this.#offset + Number(column.total_compressed_size);
    const { finish, ...decoding } = leafDecoding(schemaPath);
    this.#finish = finish;
    this.#decoder = { ...column, ...decoding, pathInSchema: column.path_in_schema, schemaPath, compressors };
  }

  async take(rowCount: number): Promise<Run> {
    const run: Run = { values: [], definitions: [], repetitions: [] };
    const isFlat = isFlatColumn(this.schemaPath);
    const present = getMaxDefinitionLevel(this.schemaPath);
    let rows = 0;
    // A row may go on in the next page, so it is whole only when the next one starts.
    do {
      const { values, definitions, repetitions, length } = this.#page;
      for (; this.#level < length; this.#level++) {
        const at = this.#level;
        if (!repetitions[at] && rows++ === rowCount) return run;
        if (at < repetitions.length) run.repetitions.push(repetitions[at]);
        if (at < definitions.length) run.definitions.push(definitions[at]);
        if (isFlat || at >= definitions.length || definitions[at] === present) {
          run.values.push(this.#finish(values[this.#value++]));
        }
      }
    } while (await this.#turnPage());
    if (rows < rowCount) throw new Error(`the column ${this.#decoder.pathInSchema.join('.')} ends early`);
    return run;
  }

  async #turnPage(): Promise<boolean> {
    while (this.#offset < this.#end - 1) {
      const header = await this.#header();
      const view = new DataView(await this.read(this.#offset, this.#offset + header.compressed_page_size));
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

  async #header(): Promise<ReturnType<typeof parquetHeader>> {
    for (let size = HEADER_BYTES; ; size *= 16) {
      const end = Math.min(this.#offset + size, this.#end);
      const reader = { view: new DataView(await this.read(this.#offset, end)), offset: 0 };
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
