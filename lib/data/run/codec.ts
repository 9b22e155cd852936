import type { Column, NewRow, RunRow } from './columns.js';

/** Also the parts' file extensions. */
export const FORMATS = ['parquet', 'jsonl'] as const;
export type Format = (typeof FORMATS)[number];

/** How the rows of one part become bytes and back. Both directions work a batch at a time. */
export interface Codec {
  encode(batches: Iterable<readonly NewRow[]>, columns: readonly Column[]): Iterable<Uint8Array>;
  /** The rows hold at least `columns`. */
  decode(path: string, columns: readonly Column[]): AsyncIterable<RunRow>;
}

/** Loaded on demand: reward workers import this package too, and should not pay for Parquet. */
export async function codecFor(format: Format): Promise<Codec> {
  return format === 'parquet' ? import('./parquet-codec.js') : import('./jsonl-codec.js');
}
