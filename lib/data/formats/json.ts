// JSON files: an array of rows, objects one after another, a wrapper around the rows, or one of pandas' orients.
import { isUtf8 } from 'node:buffer';
import { Readable } from 'node:stream';
import { CoppiceError, describe, messageOf } from '../../core/errors.js';
import { NOT_UTF8, utf8Chunks } from '../../text/bytes.js';
import type { InputFile } from '../../text/file.js';
import { parseJson, TooDeep } from '../../text/literal.js';
import { isRow, type Reader, type Row, type SourceRecord, tooLarge, withCell } from '../../text/record.js';
import { roleOf } from '../columns.js';
import { type JsonLayout, layoutOf } from './json-layout.js';
import { JsonScanner } from './json-scanner.js';
import type { ReaderOptions } from './reader-options.js';

const BATCH_BYTES = 2 ** 16;

export async function openJson(file: InputFile, options: ReaderOptions): Promise<Reader> {
  const scan = () => new JsonScanner(file.name, utf8Chunks(file, options.encoding));
  const first = scan();
  const layout = await layoutOf(file.name, first, options).finally(() => first.close());
  return async function* () {
    const scanner = scan();
    try {
      yield* layout.kind === 'columns'
        ? readColumns(file, scanner, options)
        : readRows(scanner, layout, options);
    } finally {
      await scanner.close();
    }
  };
}

async function* readRows(
  scanner: JsonScanner,
  layout: JsonLayout,
  { maxRowBytes, map }: ReaderOptions,
): AsyncGenerator<SourceRecord[]> {
  const columns = layout.kind === 'wrapper' ? layout.columns : undefined;
  const hasId = (row: Row) => Object.keys(row).some((name) => roleOf(name, map) === 'id');
  const toRow = (key: string) => (value: unknown) => {
    if (columns && Array.isArray(value) && value.length === columns.length) {
      return Object.fromEntries(columns.map((name, i) => [name, value[i]]));
    }
    return layout.kind === 'index' && isRow(value) && !hasId(value) ? { id: key, ...value } : value;
  };

  const records: SourceRecord[] = [];
  let count = 0;
  let size = 0;
  try {
    for await (const key of rowStarts(scanner, layout)) {
      const where = `${scanner.where} (row ${++count})`; // a whole file may be on one line
      const bytes = await scanner.value(maxRowBytes);
      records.push(
        bytes ? parseRow(where, bytes, toRow(key), columns) : { where, problem: tooLarge(maxRowBytes) },
      );
      size += bytes?.length ?? BATCH_BYTES;
      if (size < BATCH_BYTES) continue;
      size = 0;
      yield records.splice(0);
    }
  } catch (error) {
    yield records; // an earlier row may hold the fault that threw the scanner off
    throw error;
  }
  yield records;
}

/** Stops before each row, with its key if it has one. */
async function* rowStarts(scanner: JsonScanner, layout: JsonLayout): AsyncGenerator<string> {
  if (layout.kind === 'index') return yield* scanner.entries();
  if (layout.kind === 'wrapper') {
    for await (const key of scanner.entries()) {
      if (key === layout.key) yield* scanner.entries();
      else await scanner.value(0);
    }
    return;
  }
  for (let next = await scanner.peek(); next !== ''; next = await scanner.peek()) {
    if (next === '[') yield* scanner.entries();
    else if (next === '{') yield '';
    else throw scanner.unexpected('an object or an array of objects');
    await scanner.take(',');
  }
}

function parseRow(
  where: string,
  bytes: Buffer,
  toRow: (value: unknown) => unknown,
  field?: string | string[],
): SourceRecord {
  if (!isUtf8(bytes)) return { where, problem: NOT_UTF8 };
  try {
    const row = toRow(parseJson(bytes.toString(), field));
    if (isRow(row)) return { where, row };
    const hint = Array.isArray(row) ? "; in pandas, write orient='records'" : '';
    return { where, problem: `expected an object with named columns, got ${describe(row)}${hint}` };
  } catch (error) {
    if (error instanceof TooDeep) return { where, problem: error.message };
    return { where, problem: `not valid JSON: ${messageOf(error).replace(/\s+/g, ' ')}` };
  }
}

/** A table stored column by column, which has to be held whole. */
async function* readColumns(
  { name }: InputFile,
  scanner: JsonScanner,
  { maxRowBytes }: ReaderOptions,
): AsyncGenerator<SourceRecord[]> {
  const refusal = (problem: string) => new CoppiceError('INVALID_INPUT', `${name}: ${problem}`);
  const bytes = await scanner.value(maxRowBytes);
  if (!bytes) {
    const problem = `a table stored by column is read whole, and this one is larger than ${maxRowBytes} bytes`;
    throw refusal(`${problem} (--max-row-size); in pandas, write orient='records'`);
  }
  // Cell by cell, since JSON.parse would sort the index of a shuffled table, and fail for all rows at once.
  const table = new JsonScanner(name, Readable.from([bytes]));
  const records = new Map<string, SourceRecord>();
  let first: string | undefined;
  for await (const column of table.entries()) {
    first ??= column;
    const isList = (await table.peek()) === '[';
    let count = 0;
    for await (const index of table.entries()) {
      const key = isList ? String(count) : index;
      count++;
      if (column === first) records.set(key, { where: `${name}, row ${count}`, row: {} });
      const record = records.get(key);
      if (!record) throw refusal(`the columns '${first}' and '${column}' differ in length or in their index`);
      const cell = (await table.value(Infinity)) as Buffer;
      if ('problem' in record) continue;
      records.set(
        key,
        parseRow(record.where, cell, (value) => withCell(record.row, column, value), column),
      );
    }
    if (count !== records.size)
      throw refusal(`the columns '${first}' and '${column}' differ in length, or repeat an index`);
  }
  yield [...records.values()];
}
