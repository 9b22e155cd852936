// The separator and the header of a CSV file, from its first lines.
import { type Options, parse } from 'csv-parse/sync';
import { CoppiceError, describe } from '../../core/errors.js';
import { roleOf } from '../columns.js';
import type { ReaderOptions } from './reader-options.js';

export interface Dialect {
  parsing: Options & { delimiter: string };
  /** How many records come before the header, blank ones included. */
  headerAt: number;
  header: string[];
  /** The first rows all have as many cells as the header, as a spreadsheet saves them. */
  isRectangular: boolean;
}

const DELIMITERS = [',', '\t', ';', '|'];
export const RECORDS_LOOKED_AT = 100;
const MOST_NOTES = 10;
const ALWAYS: Options = {
  bom: true,
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  relax_quotes: true,
};

export function dialectOf(
  name: string,
  head: string,
  { delimiter, map }: ReaderOptions,
): Dialect | undefined {
  const declared = /^\ufeff?"?sep=(.)/i.exec(head)?.[1];
  const given = delimiter ?? declared;
  const [best] = (given === undefined ? DELIMITERS : [given])
    .flatMap((each) => attempt(head, each, declared === undefined ? 0 : 1, map) ?? [])
    .sort((a, b) => b.roles - a.roles || b.regularity - a.regularity || b.header.length - a.header.length);
  if (!best) {
    if (!head.includes('"')) return undefined;
    throw new CoppiceError('INVALID_INPUT', `${name}: a quote in the header is never closed`);
  }

  const { header, headerAt, roles } = best;
  checkHeader(`${name}, line ${headerAt + 1}`, header, roles > 0);
  const [only, ...others] = header.filter(isFilled);
  const inner = DELIMITERS.find((each) => only.split(each).some((cell) => roleOf(nameIn(cell), map)));
  if (roles === 0 && others.length === 0 && inner !== undefined && given === undefined) {
    const problem = `the whole header is one quoted cell, ${describe(only)}, as when a spreadsheet has the file in one column`;
    const fix = `split that column at ${describe(inner)} (Text to Columns), and save it again`;
    throw new CoppiceError('INVALID_INPUT', `${name}, line ${headerAt + 1}: ${problem}; ${fix}`);
  }
  // Spaces around the header's separators show that they are padding. Otherwise they belong to the text.
  const ltrim =
    header.length > 1 &&
    header.slice(1).every((cell) => /^( |$)/.test(cell)) &&
    header.slice(1).some(isFilled);
  const rtrim = ltrim && header.some((cell) => /\S $/.test(cell));
  const parsing = { ...ALWAYS, delimiter: best.delimiter, ltrim, rtrim };
  return { parsing, headerAt, header: header.map(nameIn), isRectangular: best.regularity === 1 };
}

export function checkHeader(where: string, header: string[], hasRoles: boolean): void {
  if (hasRoles || !header.some(isNumber)) return;
  throw new CoppiceError(
    'INVALID_INPUT',
    `${where}: expected a header that names the columns, got ${describe(header)}`,
  );
}

export function nameIn(cell: string): string {
  return cell.trim().replace(/^"(.*)"$/, '$1');
}

export function isFilled(cell: string): boolean {
  return cell.trim() !== '';
}

function isNumber(cell: string): boolean {
  return /^\s*-?\d[\d.,]*\s*$/.test(cell);
}

function attempt(head: string, delimiter: string, start: number, map: ReaderOptions['map']) {
  // The head may end inside a quoted cell.
  const records = parse(head, { ...ALWAYS, delimiter, to: RECORDS_LOOKED_AT, skip_records_with_error: true });
  const found = headerIn(records, start, map);
  return found && { delimiter, ...found };
}

/** Among the records from `start` on. Undefined if all are empty. */
export function headerIn(records: string[][], start: number, map: ReaderOptions['map']) {
  const rows = records
    .map((cells, at) => ({ cells, at, filled: cells.filter(isFilled).length }))
    .filter(({ at, filled }) => at >= start && filled > 0)
    .map((row) => ({
      ...row,
      roles: row.cells.filter((cell) => cell !== '' && roleOf(nameIn(cell), map)).length,
    }));
  if (rows.length === 0) return undefined;

  // A title or a note is narrower than the table, or names no column that we know.
  const usualFill = rows.map(({ filled }) => filled).sort((a, b) => a - b)[rows.length >> 1];
  const first =
    rows.find(({ filled, cells }) => filled > usualFill / 2 && !cells[0].startsWith('#')) ?? rows[0];
  const [upper, ...lower] = rows.filter(
    ({ roles, filled, cells }) => roles > 0 && filled > usualFill / 2 && (roles > 1 || !cells.some(isNumber)),
  );
  // A note such as "Prompt,v2" names one column by chance. A row of data may too, but follows no gap.
  const hasPrompt = (cells: string[]) => cells.some((cell) => roleOf(nameIn(cell), map) === 'prompt');
  const underNotes = lower.find(
    ({ roles, cells, at }) =>
      upper.roles === 1 &&
      roles > 1 &&
      at - upper.at <= MOST_NOTES &&
      hasPrompt(cells) &&
      !(hasPrompt(upper.cells) && records[at - 1].some(isFilled)),
  );
  const header = underNotes ?? upper ?? rows.find(({ roles, at }) => roles > 0 && at <= first.at) ?? first;
  const body = rows.filter(({ at }) => at >= header.at);
  const regular = body.filter(({ cells }) => cells.length === header.cells.length).length;
  const regularity = header.cells.length > 1 ? regular / body.length : 0.5;
  return { headerAt: header.at, header: header.cells, roles: header.roles, regularity };
}
