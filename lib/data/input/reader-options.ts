import type { ColumnMap } from './columns.js';

export interface ReaderOptions {
  maxRowBytes: number;
  /** Its names help to find a header, and to tell a row from a wrapper. */
  map?: ColumnMap;
  /** A name that TextDecoder gives. */
  encoding?: string;
  delimiter?: string;
  decimalMark?: 'comma' | 'point';
}
