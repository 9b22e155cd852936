import { asyncBufferFromFile, parquetMetadataAsync, parquetReadObjects } from 'hyparquet';
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { type Column, itemType, type NewRow, type RunRow, type ScalarType, storedValue } from './columns.js';

type SchemaElement = ParquetWriter['schema'][number];

const PHYSICAL_TYPES: Record<ScalarType | 'int8', Omit<SchemaElement, 'name'>> = {
  string: { type: 'BYTE_ARRAY', converted_type: 'UTF8' },
  json: { type: 'BYTE_ARRAY', converted_type: 'JSON' },
  bool: { type: 'BOOLEAN' },
  int8: { type: 'INT32', converted_type: 'INT_8' },
  int32: { type: 'INT32' },
  int64: { type: 'INT64' },
  float32: { type: 'FLOAT' },
  float64: { type: 'DOUBLE' },
};

/** Each batch becomes a row group. */
export function* encode(
  batches: Iterable<readonly NewRow[]>,
  columns: readonly Column[],
): Iterable<Uint8Array> {
  const writer = new ByteWriter();
  const drain = () => {
    const bytes = new Uint8Array(writer.getBuffer());
    writer.index = 0; // `offset` goes on counting the whole file
    return bytes;
  };
  const schema = [{ name: 'root', num_children: columns.length }, ...columns.flatMap(toSchemaElements)];
  const parquet = new ParquetWriter({ writer, schema });
  for (const rows of batches) {
    const columnData = columns.map(({ name, type }) => {
      const values = rows.map((row) => storedValue(row[name], type));
      const data =
        type === 'int64' ? values.map((value) => (value === null ? null : BigInt(value as number))) : values;
      return { name, data, statistics: type !== 'json' };
    });
    parquet.write({ columnData, rowGroupSize: rows.length });
    yield drain();
  }
  parquet.finish();
  yield drain();
}

export async function* decode(path: string, columns: readonly Column[]): AsyncIterable<RunRow> {
  const file = await asyncBufferFromFile(path);
  const metadata = await parquetMetadataAsync(file);
  const names = columns.map(({ name }) => name);
  const int64s = columns.filter(({ type }) => type === 'int64');
  let rowEnd = 0;
  for (const rowGroup of metadata.row_groups) {
    const rowStart = rowEnd;
    rowEnd += Number(rowGroup.num_rows);
    for (const row of await parquetReadObjects({ file, metadata, columns: names, rowStart, rowEnd })) {
      for (const name of names) row[name] ??= null;
      for (const { name } of int64s) if (row[name] !== null) row[name] = Number(row[name]);
      yield row as RunRow;
    }
  }
}

function toSchemaElements({ name, type }: Column): SchemaElement[] {
  const item = itemType(type);
  if (!item) return [{ name, repetition_type: 'OPTIONAL', ...PHYSICAL_TYPES[type as ScalarType] }];
  return [
    { name, repetition_type: 'OPTIONAL', converted_type: 'LIST', num_children: 1 },
    { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
    { name: 'element', repetition_type: 'OPTIONAL', ...PHYSICAL_TYPES[item] },
  ];
}
