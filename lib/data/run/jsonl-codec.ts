import { createReadStream } from 'node:fs';
import { splitLines } from '../../text/lines.js';
import { type Column, type NewRow, type RunRow, storedValue } from './columns.js';

export function* encode(
  batches: Iterable<readonly NewRow[]>,
  columns: readonly Column[],
): Iterable<Uint8Array> {
  const toLine = (row: NewRow) => {
    const cells = columns.map(({ name, type }) => [name, storedValue(row[name], type)]);
    return `${JSON.stringify(Object.fromEntries(cells))}\n`;
  };
  for (const rows of batches) yield Buffer.from(rows.map(toLine).join(''));
}

export async function* decode(path: string): AsyncIterable<RunRow> {
  for await (const line of splitLines(createReadStream(path, 'utf8'))) yield JSON.parse(String(line));
}
