// Rows of any shape as Parquet, with real lists and structs.
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { ownField, type Row } from '../../text/record.js';
import type { Shape, Struct } from './shape.js';

type SchemaElement = ParquetWriter['schema'][number];

const TEXT = { type: 'BYTE_ARRAY', converted_type: 'UTF8' } as const;
const JSON_TEXT = { type: 'BYTE_ARRAY', converted_type: 'JSON' } as const;
const LEAVES = {
  unknown: TEXT,
  string: TEXT,
  json: JSON_TEXT,
  struct: JSON_TEXT, // Parquet has no struct without fields
  bool: { type: 'BOOLEAN' },
  int: { type: 'INT64' },
  float: { type: 'DOUBLE' },
} as const;

/** Each batch becomes a row group. */
export async function* parquetBytes(
  batches: AsyncIterable<Row[]>,
  shape: Struct,
): AsyncGenerator<Uint8Array> {
  const writer = new ByteWriter();
  const [, ...columns] = buildSchema('root', shape);
  const schema = [{ name: 'root', num_children: shape.fields.size }, ...columns];
  const parquet = new ParquetWriter({ writer, schema, statistics: false });
  for await (const rows of batches) {
    const columnData = Array.from(shape.fields, ([name, field]) => ({
      name,
      data: rows.map((row) => stored(ownField(row, name), field)),
    }));
    parquet.write({ columnData, rowGroupSize: rows.length });
    yield new Uint8Array(writer.getBuffer());
    writer.index = 0; // `offset` goes on counting the whole file
  }
  parquet.finish();
  yield new Uint8Array(writer.getBuffer());
}

function buildSchema(name: string, shape: Shape): SchemaElement[] {
  const optional = { name, repetition_type: 'OPTIONAL' } as const;
  if (shape.kind === 'list') {
    return [
      { ...optional, converted_type: 'LIST', num_children: 1 },
      { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
      ...buildSchema('element', shape.item),
    ];
  }
  if (shape.kind !== 'struct' || shape.fields.size === 0) return [{ ...optional, ...LEAVES[shape.kind] }];
  const fields = [...shape.fields].flatMap((field) => buildSchema(...field));
  return [{ ...optional, num_children: shape.fields.size }, ...fields];
}

function stored(value: unknown, shape: Shape): unknown {
  if (value === null || value === undefined) return null;
  if (shape.kind === 'int') return BigInt(value as number);
  if (shape.kind === 'list') return (value as unknown[]).map((item) => stored(item, shape.item));
  if (shape.kind !== 'struct') return value;
  return Object.fromEntries(
    Array.from(shape.fields, ([name, field]) => [name, stored(ownField(value, name), field)]),
  );
}
