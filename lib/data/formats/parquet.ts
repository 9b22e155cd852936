import { parquetMetadataAsync, parquetSchema, type RowGroup, type SchemaElement } from 'hyparquet';
import { assembleColumn } from 'hyparquet/src/assemble.js';
import { DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
import { getSchemaPath, isFlatColumn } from 'hyparquet/src/schema.js';
import { sumBy } from '../../core/lists.js';
import { type InputFile, readSeekable, type SeekableFile } from '../../text/file.js';
import { MAX_DEPTH, TooDeep } from '../../text/literal.js';
import { badInput, type SourceRecord, tooLarge } from '../../text/record.js';
import { ColumnCursor, type Run } from './parquet-column.js';
import type { ReaderOptions } from './reader-options.js';
import { type Column, typedRecord, VALUE_BYTES } from './typed-values.js';

const BATCH_BYTES = 2 ** 18;
const MAX_BATCH_ROWS = 1024;
/** The library recurses over a schema, in which a list takes two levels. */
const MAX_SCHEMA_DEPTH = 8 * MAX_DEPTH;

/** Holds one page of each column and one batch of rows, however large a row group is. */
export function read(input: InputFile, options: ReaderOptions): AsyncGenerator<SourceRecord[]> {
  return readSeekable(input, 'Parquet', async function* (file) {
    const slice = async (start: number, end = file.size) => (await file.read(start, end)).buffer;
    const metadata = await parquetMetadataAsync({ byteLength: file.size, slice }, { geoparquet: false });
    checkDepth(file.name, metadata.schema);
    const names = parquetSchema(metadata).children.map(({ element }) => element.name);
    let count = 0;
    for (const group of metadata.row_groups) {
      const fields = names.map((name) => fieldReader(file, group, metadata.schema, name, options));
      const rowCount = Number(group.num_rows);
      const values = sumBy(group.columns, (each) => Number(each.meta_data?.num_values ?? 0));
      const bytes = Math.max(1, Number(group.total_byte_size), VALUE_BYTES * values);
      const batchRows = Math.min(Math.ceil((BATCH_BYTES * rowCount) / bytes), MAX_BATCH_ROWS);
      for (let done = 0; done < rowCount; done += batchRows) {
        const sizes = new Float64Array(Math.min(batchRows, rowCount - done));
        const columns: Column[] = [];
        for (const readField of fields) columns.push(await readField(sizes));
        yield [...sizes].map((size, at) => {
          const where = `${file.name}, row ${++count}`;
          if (size > options.maxRowBytes) return { where, problem: tooLarge(options.maxRowBytes) };
          return typedRecord(where, columns, at);
        });
      }
    }
  });
}

/** The elements come depth first, each with its number of children. */
function checkDepth(name: string, elements: SchemaElement[]): void {
  const childrenLeft: number[] = [];
  let field = '';
  for (const element of elements) {
    while (childrenLeft.at(-1) === 0) childrenLeft.pop();
    if (childrenLeft.length === 1) field = element.name;
    if (childrenLeft.length > 0) childrenLeft[childrenLeft.length - 1]--;
    if (childrenLeft.push(element.num_children ?? 0) > MAX_SCHEMA_DEPTH)
      throw badInput(`${name}, in its schema: ${new TooDeep(field).message}`);
  }
}

/** The function gives one top-level field of the group's next rows, and adds to their `sizes`. */
function fieldReader(
  file: SeekableFile,
  group: RowGroup,
  elements: SchemaElement[],
  name: string,
  options: ReaderOptions,
): (sizes: Float64Array) => Promise<Column> {
  const fieldPath = getSchemaPath(elements, [name]);
  const leaves = group.columns.flatMap(({ meta_data: column }) =>
    column?.path_in_schema[0] === name ? new ColumnCursor(file, column, elements, options) : [],
  );

  async function assemble(sizes: Float64Array, runs: Run[]): Promise<ArrayLike<unknown>> {
    const columns: Parameters<typeof assembleColumn>[1] = new Map();
    for (const [i, leaf] of leaves.entries()) {
      const { values, definitions, repetitions } = leaf.trimmed(runs[i], sizes);
      const definitionLevels = Uint32Array.from(definitions);
      const repetitionLevels = Uint32Array.from(repetitions);
      const numRows = sizes.length;
      columns.set(leaf.path, { data: [values], skipped: 0, numRows, definitionLevels, repetitionLevels });
    }
    return assembleColumn(fieldPath[1], columns, DEFAULT_PARSERS, 0, sizes.length);
  }

  return async (sizes) => {
    const runs: Run[] = [];
    for (const leaf of leaves) runs.push(await leaf.take(sizes));
    const values = isFlatColumn(fieldPath) ? runs[0].values : await assemble(sizes, runs);
    return { name, cells: (at) => values[at] };
  };
}
