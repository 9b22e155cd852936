// From the cells of a CSV file or a sheet to rows: where the header is, and what each cell becomes.
import { describe } from '../../core/errors.js';
import { openCell, parseLiteral } from '../../text/literal.js';
import { sameName } from '../../text/names.js';
import { badInput, isRow, type Row, type SourceRecord, toRecord } from '../../text/record.js';
import { badCell } from '../cells.js';
import { type ColumnMap, inferRole } from '../columns.js';
import type { ReaderOptions } from './reader-options.js';

export interface Header {
  cells: string[];
  /** How many records come before it, blank ones included. */
  at: number;
  /** How many of its names have a role. */
  roles: number;
  /** The share of the first rows that have as many cells. A spreadsheet saves all alike. */
  regularity: number;
}

/** How many records are searched for the header. */
export const HEAD_RECORDS = 100;
const MAX_NOTES = 10;

/** verl's columns of objects. */
const OBJECT_COLUMNS = ['reward_model', 'extra_info'];
const ID_COLUMNS = /(input|prompt|completion|response|token)[\s_-]?ids$/i;
const MESSAGES = /^\s*\[\s*\{\s*['"](role|content|from|value)['"]\s*:/;
const COMMA_NUMBER = /^\s*[+-]?(\d+|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+(e[+-]?\d+)?\s*$/i;
const THOUSANDS = /^\s*[+-]?[1-9]\d{0,2}([,.]\d{3})+\s*$/;
const TOTAL = /^(Grand [Tt]otal|Total|TOTAL):?$/;

export const isFilled = (cell: string): boolean => cell.trim() !== '';
export const columnName = (cell: string): string => cell.trim().replace(/^"(.*)"$/, '$1');
const isNumber = (cell: string) => /^\s*-?\d[\d.,]*\s*$/.test(cell);

/** Among the records from `start` on. Undefined if all are empty. */
export function findHeader(records: string[][], start: number, map?: ColumnMap): Header | undefined {
  const rows = records.flatMap((cells, at) => {
    const filled = cells.filter(isFilled);
    if (at < start || filled.length === 0) return [];
    const roles = filled.flatMap((cell) => inferRole(columnName(cell), map) ?? []);
    const hasPrompt = roles.includes('prompt');
    return { cells, at, filled: filled.length, roles: roles.length, hasPrompt };
  });
  if (rows.length === 0) return undefined;

  // A title or a note is narrower than the table, or names no column that we know.
  const medianFill = rows.map(({ filled }) => filled).sort((a, b) => a - b)[rows.length >> 1];
  const wide = rows.filter(({ filled }) => filled > medianFill / 2);
  const first = wide.find(({ cells }) => !cells[0].startsWith('#')) ?? rows[0];
  const [upper, ...lower] = wide.filter(({ roles, cells }) => roles > (cells.some(isNumber) ? 1 : 0));
  // A note such as "Prompt,v2" names one column by chance. A row of data may too, but follows no gap.
  const underNotes = (upper?.roles === 1 ? lower : []).find(
    ({ roles, hasPrompt, at }) =>
      roles > 1 &&
      hasPrompt &&
      at - upper.at <= MAX_NOTES &&
      !(upper.hasPrompt && records[at - 1].some(isFilled)),
  );
  const header = underNotes ?? upper ?? rows.find(({ roles, at }) => roles > 0 && at <= first.at) ?? first;
  const body = rows.filter(({ at }) => at >= header.at);
  const regular = body.filter(({ cells }) => cells.length === header.cells.length);
  return { ...header, regularity: header.cells.length > 1 ? regular.length / body.length : 0.5 };
}

/** Throws, naming `place`, for a header that is none. The function gives nothing for an empty row or the header again. */
export function recordMaker(
  place: string,
  { cells: headings, roles, regularity }: Header,
  options: ReaderOptions,
): (cells: string[], where: string) => SourceRecord | undefined {
  if (roles === 0 && headings.some(isNumber))
    throw badInput(`${place}: expected a header that names the columns, got ${describe(headings)}`);
  const header = headings.map(columnName);
  const names = uniqueNames(place, header, options.map);
  const readers = names.map((name) => cellReader(name, options));
  const isHeader = headerMatcher(header);
  const [first, width] = [header.findIndex(isFilled), header.findLastIndex(isFilled) + 1];
  const startsWithTask = ['id', 'prompt'].includes(inferRole(header[first], options.map) ?? '');

  function toRow(cells: string[]): Row {
    // Cells beyond the last name are a spreadsheet's side notes, unless a stray separator pushed them there.
    const end = regularity === 1 && cells.length === header.length ? header.length : width;
    const isLong = cells.length > end && cells.slice(end).some(isFilled);
    // A lone cell is a footnote or half of a broken line, more often than a row that lacks its last cells.
    if (isLong || (cells.length === 1 && width > 1)) {
      const hint = isLong ? `; put text that holds ${describe(options.delimiter)} in double quotes` : '';
      const got = `${cells.length}: ${describe(cells)}`;
      throw badInput(`expected ${width} cells as in the header, got ${got}${hint}`);
    }
    if (startsWithTask && TOTAL.test(cells[first]))
      throw badInput(`expected a row of data, got a spreadsheet's total: ${describe(cells)}`);
    const row: Row = {};
    for (let i = 0; i < end; i++) if (i < width || isFilled(cells[i])) row[names[i]] = readers[i](cells[i]);
    return row;
  }

  return (cells, where) =>
    cells.some(isFilled) && !isHeader(cells, where) ? toRecord(where, () => toRow(cells)) : undefined;
}

/** Files that were joined repeat their header, in any letter case. The function throws if its order differs. */
function headerMatcher(header: string[]): (cells: string[], where: string) => boolean {
  const spelling = (cell: string) => columnName(cell).toLowerCase();
  const names = header.map(spelling);
  const [known, named] = [new Set(names), names.filter(isFilled)];
  return (cells, where) => {
    if (cells.length < 2 || !known.has(spelling(cells[0]))) return false;
    const given = cells.map(spelling);
    if (names.every((name, i) => name === (given[i] ?? ''))) return true;
    const present = new Set(given);
    if (named.length < 2 || !named.every((name) => present.has(name))) return false;
    const problem = `a second header puts the columns in another order, ${describe(cells)}`;
    throw badInput(`${where}: ${problem}; give each table a file of its own`);
  };
}

function uniqueNames(place: string, header: string[], map?: ColumnMap): string[] {
  const names = new Set<string>();
  const copies = new Map<string, number>();
  for (const [i, given] of header.entries()) {
    const role = names.has(given) && inferRole(given, map);
    if (role) {
      const problem = `columns ${[...names].indexOf(given) + 1} and ${i + 1} are both called '${given}'`;
      throw badInput(`${place}: ${problem}, so either could be the ${role}; rename one`);
    }
    let name = given === '' || given === '__proto__' ? `column_${i + 1}` : given;
    while (names.has(name)) {
      copies.set(given, (copies.get(given) ?? 1) + 1);
      name = `${given}_${copies.get(given)}`;
    }
    names.add(name);
  }
  return [...names];
}

/** Cells stay text, except where they hold what a job needs as a structure. */
function cellReader(name: string, { map, delimiter, decimalMark }: ReaderOptions) {
  const role = inferRole(name, map);
  const holdsLiterals = ID_COLUMNS.test(name) || OBJECT_COLUMNS.some((each) => sameName(each, name));
  const isText = role === 'id' || role === 'prompt' || role === 'completion';
  const isTurn = (item: unknown) => isRow(item) && ('role' in item || 'from' in item);

  return (cell: string | undefined): unknown => {
    if (!cell) return cell === '' && role === 'completion' ? '' : null;
    if (holdsLiterals) return openCell(cell, name);
    if (MESSAGES.test(cell)) {
      const messages = parseLiteral(cell, name);
      if (Array.isArray(messages) && messages.every(isTurn)) return messages;
      if (role === 'prompt')
        throw badCell({ path: [name], value: cell }, 'a list of messages as JSON or Python');
    }
    if (isText || decimalMark === 'point') return cell;
    if (decimalMark === 'comma') {
      const isNumber = COMMA_NUMBER.test(cell) || (THOUSANDS.test(cell) && !cell.includes(','));
      return isNumber ? cell.replace(/[.\s]/g, '').replace(',', '.') : cell;
    }
    if (role !== 'answer' || delimiter === ',' || !COMMA_NUMBER.test(cell)) return cell;
    // Semicolons are the mark of a language that writes decimal commas.
    if (delimiter !== ';' && THOUSANDS.test(cell)) return cell;
    const fix = 'pass `decimalMark: comma` if so, or `decimalMark: point` to keep it as it is';
    throw badInput(`field '${name}': ${describe(cell)} may have a decimal comma; ${fix}`);
  };
}
