import { basename } from 'node:path';
import { DataSource, type SourceOptions } from '../../lib/data/sources/source.js';
import { atPlace, type Row } from '../../lib/text/record.js';
import { collect, scratchFile } from './scratch.js';

/** Every row. The first problem is thrown with its place. */
export async function rowsIn(specs: string | string[], options: Partial<SourceOptions> = {}): Promise<Row[]> {
  const source = await DataSource.open(specs, { maxRowBytes: 2 ** 24, ...options });
  const rows: Row[] = [];
  try {
    for await (const record of source.records()) rows.push(atPlace(record, (row) => row));
  } finally {
    await source.close();
  }
  return rows;
}

/** Of a file whose name says nothing. */
export function rowsOfText(content: string | Uint8Array, options?: Partial<SourceOptions>): Promise<Row[]> {
  return rowsIn(scratchFile('data', content), options);
}

/** Every row, or in its stead its problem and place, without the folder. */
export async function outcomesIn(
  path: string,
  options: Partial<SourceOptions> = {},
): Promise<(Row | string)[]> {
  const source = await DataSource.open(path, { maxRowBytes: 2 ** 24, skipBadRows: true, ...options });
  const records = await collect(source.records()).finally(() => source.close());
  return records.map((each) => ('row' in each ? each.row : `${basename(each.where)}: ${each.problem}`));
}
