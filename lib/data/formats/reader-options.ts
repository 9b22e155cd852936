import { badInput } from '../../text/record.js';
import type { ColumnMap } from '../columns.js';

export interface ReaderOptions {
  maxRowBytes: number;
  /** The caller goes on after a record with a problem. */
  skipBadRows?: boolean;
  /** Its names help to find a header, and to tell a row from a wrapper. */
  map?: ColumnMap;
  /** A name that TextDecoder gives. */
  encoding?: string;
  delimiter?: string;
  decimalMark?: 'comma' | 'point';
  onWarning?(message: string): void;
}

/** The most that a reader unpacks in one piece: a Parquet page, an Arrow batch, the shared text of a workbook. */
export function blockLimit({ maxRowBytes }: ReaderOptions): number {
  return 4 * Math.max(maxRowBytes, 2 ** 26);
}

/** Throws if `what`, which is such a piece, is too large. */
export function checkBlock(what: string, bytes: number, options: ReaderOptions, fix: string): void {
  if (bytes <= blockLimit(options)) return;
  const limit = `${blockLimit(options)} bytes (4 times \`maxRowSize\`, or 256 MiB if that is more)`;
  throw badInput(`${what} takes more than ${limit}; raise \`maxRowSize\`, or ${fix}`);
}
