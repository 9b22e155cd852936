// Typed values from cells, which in a CSV file are all text. Each throws INVALID_INPUT naming the field.

import { isList } from '../core/check.js';
import { type CoppiceError, invalid } from '../core/errors.js';
import { DECIMAL } from '../core/schema.js';
import { openCell } from '../text/literal.js';
import { type Cell, fieldName } from './columns.js';

const DECIMAL_COMMA = /^[+-]?\d+,\d+(e[+-]?\d+)?$/i;
/** 1,234 is a little over one in Berlin and over a thousand in Boston. */
const MAY_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

/** A finite number. True and false count as 1 and 0. */
export function numberIn(cell: Cell): number {
  const { value } = cell;
  if (typeof value === 'number' && Number.isFinite(value)) return value;
  const text = spelling(value).replace('\u2212', '-');
  if (text === 'true' || text === 'false') return Number(text === 'true');
  if (MAY_BE_THOUSANDS.test(text)) {
    const why = 'as the comma could mean either (in a CSV file, `decimalMark: comma` reads the first)';
    throw badCell(cell, `${text.replace(',', '.')} or ${text.replace(',', '')}, ${why}`);
  }
  const number = DECIMAL.test(text) || DECIMAL_COMMA.test(text) ? Number(text.replace(',', '.')) : Number.NaN;
  if (Number.isFinite(number)) return number;
  throw badCell(cell, /\d/.test(text) ? 'a plain number, such as 1234.5' : 'a finite number');
}

export function booleanIn(cell: Cell): boolean {
  const text = spelling(cell.value);
  if (/^(true|yes|1|1\.0)$/.test(text)) return true;
  if (/^(false|no|0|0\.0)$/.test(text)) return false;
  throw badCell(cell, 'true or false');
}

/** Text may hold the list as JSON, or as Python or NumPy print it. */
export function listIn(cell: Cell): unknown[] {
  const { value } = cell;
  const list = openCell(value, fieldName(cell));
  if (Array.isArray(list)) return list;
  if (isList(list)) return Array.from(list);
  const isCut = typeof value === 'string' && /\s\.\.\.,?\s/.test(value);
  throw badCell(cell, isCut ? "a whole list, and not one that NumPy cut short with '...'" : 'a list');
}

function spelling(value: unknown): string {
  return typeof value === 'object' ? '' : String(value).trim().toLowerCase();
}

export function badCell(cell: Cell, expected: string): CoppiceError {
  return invalid(`field '${fieldName(cell)}'`, expected, cell.value, 'INVALID_INPUT');
}
