import {
  parquetMetadataAsync,
  parquetSchema,
  type RowGroup,
  type SchemaElement,
  type SchemaTree,
} from 'hyparquet';
import { assembleColumn } from 'hyparquet/src/assemble.js';
import { DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
import { getSchemaPath, isFlatColumn } from 'hyparquet/src/schema.js';
import { CoppiceError } from '../../core/errors.js';
import { type InputFile, SeekableFile, unsound } from '../../text/file.js';
import { MAX_DEPTH, TooDeep } from '../../text/literal.js';
import { type SourceRecord, tooLarge } from '../../text/record.js';
import { ColumnCursor, type Run } from './parquet-column.js';
import type { ReaderOptions } from './reader-options.js';
import { type Column, typedRecord, VALUE_BYTES } from './typed-values.js';

const BATCH_BYTES = 2 ** 18;
const MOST_BATCH_ROWS = 1024;
/** The library recurses over a schema, in which a list takes two levels. */
const MOST_SCHEMA_DEPTH = 8 * MAX_DEPTH;

/** Holds one page of each column and one batch of rows, however large a row group is. */
export async function* readParquet(input: InputFile, options: ReaderOptions): AsyncGenerator<SourceRecord[]> {
  const file = await SeekableFile.open(input);
  try {
    const slice = async (start: number, end = file.size) => (await file.read(start, end)).buffer;
    const metadata = await parquetMetadataAsync({ byteLength: file.size, slice }, { geoparquet: false });
    checkDepth(file.name, metadata.schema);
    const schema = parquetSchema(metadata);
    let count = 0;
    for (const group of metadata.row_groups) {
      const fields = schema.children.map((field) =>
        fieldReader(file, group, metadata.schema, schema, field, options),
      );
      const rowCount = Number(group.num_rows);
      const valueCount = group.columns.reduce(
        (sum, { meta_data }) => sum + Number(meta_data?.num_values ?? 0),
        0,
      );
      const bytes = Math.max(1, Number(group.total_byte_size), VALUE_BYTES * valueCount);
      const batchRows = Math.min(Math.ceil((BATCH_BYTES * rowCount) / bytes), MOST_BATCH_ROWS);
      for (let done = 0; done < rowCount; done += batchRows) {
        const sizes = new Float64Array(Math.min(batchRows, rowCount - done));
        const columns: Column[] = [];
        for (const read of fields) columns.push(await read(sizes));
        yield [...sizes].map((size, at) => {
          const where = `${file.name}, row ${++count}`;
          return size > options.maxRowBytes
            ? { where, problem: tooLarge(options.maxRowBytes) }
            : typedRecord(where, columns, at);
        });
      }
    }
  } catch (cause) {
    throw unsound(file.name, 'Parquet', cause);
  } finally {
    await file.close();
  }
}

/** The elements come depth first, each with its number of children. */
function checkDepth(name: string, elements: SchemaElement[]): void {
  const childrenLeft: number[] = [];
  let field = '';
  for (const element of elements) {
    while (childrenLeft.at(-1) === 0) childrenLeft.pop();
    if (childrenLeft.length === 1) field = element.name;
    if (childrenLeft.length > 0) childrenLeft[childrenLeft.length - 1]--;
    if (childrenLeft.push(element.num_children ?? 0) > MOST_SCHEMA_DEPTH)
      throw new CoppiceError('INVALID_INPUT', `${name}, in its schema: ${new TooDeep(field).message}`);
  }
}

/** The function gives one top-level field of the group's next rows, and adds to their `sizes`. */
function fieldReader(
  file: SeekableFile,
  group: RowGroup,
  elements: SchemaElement[],
  schema: SchemaTree,
  field: SchemaTree,
  options: ReaderOptions,
): (sizes: Float64Array) => Promise<Column> {
  const { name } = field.element;
  const leaves = group.columns.flatMap(({ meta_data: column }) => {
    if (column?.path_in_schema[0] !== name) return [];
    const path = column.path_in_schema;
    return {
      key: path.join('.'),
      cursor: new ColumnCursor(file, column, getSchemaPath(elements, path), options),
    };
  });
  const isFlat = isFlatColumn([schema, field]);

  async function nested(sizes: Float64Array): Promise<ArrayLike<unknown>> {
    const runs: Run[] = [];
    for (const { cursor } of leaves) runs.push(await cursor.take(sizes));
    const columns: Parameters<typeof assembleColumn>[1] = new Map();
    for (const [i, { key, cursor }] of leaves.entries()) {
      const { values, definitions, repetitions } = cursor.trimmed(runs[i], sizes);
      const levels = {
        definitionLevels: Uint32Array.from(definitions),
        repetitionLevels: Uint32Array.from(repetitions),
      };
      columns.set(key, { data: [values], skipped: 0, numRows: sizes.length, ...levels });
    }
    return assembleColumn(field, columns, DEFAULT_PARSERS, 0, sizes.length);
  }

  return async (sizes) => {
    const values = isFlat ? (await leaves[0].cursor.take(sizes)).values : await nested(sizes);
    return { name, cells: (at) => values[at] };
  };
}
