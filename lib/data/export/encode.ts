// Exported rows as the bytes of a file.
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import type { Row } from '../../text/record.js';
import { fieldOf, type Shape, type Struct } from './shape.js';

export const EXTENSIONS = ['.jsonl', '.jsonl.gz', '.parquet'] as const;
export type Extension = (typeof EXTENSIONS)[number];

/** Of JSON text. Encoding takes many times this in memory. */
const BATCH_CHARS = 2 ** 21;

export async function* encode(
  rows: AsyncIterable<Row>,
  shape: Struct,
  extension: Extension,
): AsyncGenerator<Uint8Array> {
  if (extension === '.parquet') {
    const { parquetBytes } = await import('./parquet.js');
    return yield* parquetBytes(
      batchesOf(rows, (row) => [row, JSON.stringify(row).length]),
      shape,
    );
  }
  const lines = batchesOf(rows, (row) => {
    const line = `${jsonOf(row, shape)}\n`;
    return [line, line.length];
  });
  for await (const batch of lines) {
    const bytes = Buffer.from(batch.join(''));
    yield extension === '.jsonl' ? bytes : await promisify(gzip)(bytes); // members in a row are one gzip file
  }
}

async function* batchesOf<T>(
  rows: AsyncIterable<Row>,
  measured: (row: Row) => [item: T, chars: number],
): AsyncGenerator<T[]> {
  let batch: T[] = [];
  let total = 0;
  for await (const row of rows) {
    const [item, chars] = measured(row);
    batch.push(item);
    total += chars;
    if (total < BATCH_CHARS) continue;
    yield batch;
    batch = [];
    total = 0;
  }
  if (batch.length > 0) yield batch;
}

/** Writes a whole float as 1.0: `datasets` takes its types from the first lines, and would fail at a later 0.5. */
function jsonOf(value: unknown, shape: Shape): string {
  if (shape.kind === 'float' && Number.isSafeInteger(value)) return `${value}.0`;
  if (shape.kind !== 'struct' || value === null || value === undefined) return JSON.stringify(value ?? null);
  const fields = Array.from(
    shape.fields,
    ([name, field]) => `${JSON.stringify(name)}:${jsonOf(fieldOf(value, name), field)}`,
  );
  return `{${fields.join(',')}}`;
}
