// The one table writer: rows of a known shape as a file, in the format that its name ends with.

import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { stringify } from 'csv-stringify/sync';
import { invalid } from '../../core/errors.js';
import { attempt, writeAtomically } from '../../core/files.js';
import { ownField, type Row } from '../../text/record.js';
import type { Shape, Struct } from './shape.js';

export const TABLE_FORMATS = ['.jsonl', '.jsonl.gz', '.parquet', '.csv'] as const;
export type TableFormat = (typeof TABLE_FORMATS)[number];

export interface Table {
  rows: AsyncIterable<Row>;
  shape: Struct;
}

/** Of JSON text. Encoding takes many times this in memory. */
const BATCH_CHARS = 2 ** 21;

export function findTableFormat(out: string, formats: readonly TableFormat[] = TABLE_FORMATS): TableFormat {
  const format = formats.find((each) => out.toLowerCase().endsWith(each));
  if (format) return format;
  throw invalid('`out`', `a file name that ends in ${formats.join(', ')}`, out);
}

/** Whole or not at all. */
export async function writeTable(path: string, format: TableFormat, table: Table): Promise<void> {
  await attempt('write', path, () => mkdir(dirname(path), { recursive: true }));
  await writeAtomically(path, encodeTable(table, format), undefined, `.${process.pid}`);
}

export async function* encodeTable({ rows, shape }: Table, format: TableFormat): AsyncGenerator<Uint8Array> {
  if (format === '.parquet') {
    const { parquetBytes } = await import('./parquet.js');
    const batches = inBatches(rows, (row) => row);
    yield* parquetBytes(batches, shape);
  } else if (format === '.csv') {
    const names = [...shape.fields.keys()];
    const toCells = (row: Row) => names.map((name) => csvCell(row[name]));
    const lines = (records: string[][]) => Buffer.from(stringify(records, { quoted_match: /[;\t\r]/ }));
    yield lines([names.map(csvCell)]);
    for await (const batch of inBatches(rows, toCells)) yield lines(batch);
  } else {
    const toLine = (row: Row) => `${toJson(row, shape)}\n`;
    for await (const batch of inBatches(rows, toLine)) {
      const bytes = Buffer.from(batch.join(''));
      yield format === '.jsonl' ? bytes : await promisify(gzip)(bytes); // members in a row are one gzip file
    }
  }
}

async function* inBatches<T>(rows: Table['rows'], convert: (row: Row) => T) {
  const batch: T[] = [];
  let total = 0;
  for await (const row of rows) {
    const item = convert(row);
    batch.push(item);
    total += (typeof item === 'string' ? item : JSON.stringify(item)).length;
    if (total < BATCH_CHARS) continue;
    yield batch.splice(0);
    total = 0;
  }
  if (batch.length > 0) yield batch;
}

const FORMULA = /^(\s*[=+@＝＋＠－-]|[\t\r])/;
/** As text too, which 64-bit ids, decimals and the cells of a CSV input are. */
const NEGATIVE_NUMBER = /^ *-([.,]?\d[\d.,]*(e[+-]?\d+)?|inf(inity)?) *$/i;

function csvCell(value: unknown): string {
  const text = value == null ? '' : typeof value === 'object' ? JSON.stringify(value) : String(value);
  // Quotes do not stop a spreadsheet from running a formula; an apostrophe does.
  return FORMULA.test(text) && !NEGATIVE_NUMBER.test(text) ? `'${text}` : text;
}

/** Writes a whole float as 1.0: `datasets` takes its types from the first lines, and would fail at a later 0.5. */
function toJson(value: unknown, shape: Shape): string {
  if (shape.kind === 'float' && Number.isSafeInteger(value)) return `${value}.0`;
  if (shape.kind !== 'struct' || value === null || value === undefined) return JSON.stringify(value ?? null);
  const fields = Array.from(
    shape.fields,
    ([name, field]) => `${JSON.stringify(name)}:${toJson(ownField(value, name), field)}`,
  );
  return `{${fields.join(',')}}`;
}
