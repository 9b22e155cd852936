// From the cells of a CSV record to a row. Cells stay text, except where they hold what a job needs as a structure.
import { CoppiceError, describe } from '../../core/errors.js';
import { parseLiteral } from '../../text/literal.js';
import { sameName } from '../../text/names.js';
import { isRow, type Row } from '../../text/record.js';
import { roleOf } from '../columns.js';
import { type Dialect, isFilled } from './csv-dialect.js';
import type { ReaderOptions } from './reader-options.js';

/** verl's columns of objects. */
const OBJECT_COLUMNS = ['reward_model', 'extra_info'];
const MESSAGES = /^\s*\[\s*\{\s*['"](role|content|from|value)['"]\s*:/;
const COMMA_NUMBER = /^\s*[+-]?(\d+|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+(e[+-]?\d+)?\s*$/i;
const TOTAL = /^(Grand [Tt]otal|Total|TOTAL):?$/;
const THOUSANDS = /^\s*[+-]?[1-9]\d{0,2}([,.]\d{3})+\s*$/;

/** The function gives a row, or what is wrong with the cells. */
export function rowMaker(
  where: string,
  { header, isRectangular, parsing: { delimiter } }: Omit<Dialect, 'headerAt'>,
  options: ReaderOptions,
): (cells: string[]) => Row | string {
  const width = header.map(isFilled).lastIndexOf(true) + 1;
  const columns = namesOf(where, header, options).map((name) => ({
    name,
    read: cellReader(name, delimiter, options),
  }));
  const mostCells = isRectangular ? header.length : width;
  const first = header.findIndex(isFilled);
  const startsWithTask = ['id', 'prompt'].includes(roleOf(header[first], options.map) ?? '');
  return (cells) => {
    // Cells beyond the last name are a spreadsheet's side notes, unless a stray separator pushed them there.
    const end = cells.length === mostCells ? mostCells : width;
    // A lone cell is a footnote or half of a broken line, more often than a row that lacks its last cells.
    if (cells.length > width ? cells.slice(end).some(isFilled) : cells.length === 1 && width > 1) {
      const hint =
        cells.length > width ? `; put text that holds ${describe(delimiter)} in double quotes` : '';
      return `expected ${width} cells as in the header, got ${cells.length}: ${describe(cells)}${hint}`;
    }
    if (startsWithTask && TOTAL.test(cells[first]))
      return `expected a row of data, got a spreadsheet's total: ${describe(cells)}`;
    const row: Row = {};
    for (let i = 0; i < end; i++) {
      if (i >= width && !isFilled(cells[i])) continue;
      const { name, read } = columns[i];
      try {
        row[name] = read(cells[i]);
      } catch (error) {
        if (error instanceof CoppiceError) return error.message;
        throw error;
      }
    }
    return row;
  };
}

function namesOf(where: string, header: string[], { map }: ReaderOptions): string[] {
  const names = new Set<string>();
  const copies = new Map<string, number>();
  for (const [i, given] of header.entries()) {
    const role = roleOf(given, map);
    if (role && names.has(given)) {
      const problem = `columns ${[...names].indexOf(given) + 1} and ${i + 1} are both called '${given}'`;
      throw new CoppiceError(
        'INVALID_INPUT',
        `${where}: ${problem}, so either could be the ${role}; rename one`,
      );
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

function cellReader(name: string, delimiter: string, { map, decimalMark }: ReaderOptions) {
  const role = roleOf(name, map);
  const holdsObjects = OBJECT_COLUMNS.some((each) => sameName(each, name));
  const holdsIds = /(input|prompt|completion|response|token)[\s_-]?ids$/i.test(name);
  const isText = role === 'id' || role === 'prompt' || role === 'completion';
  const refusal = (problem: string) => new CoppiceError('INVALID_INPUT', `field '${name}': ${problem}`);
  // Semicolons are the mark of a language that writes decimal commas.
  const isDoubtful = (cell: string) =>
    delimiter === ';'
      ? COMMA_NUMBER.test(cell)
      : delimiter !== ',' && COMMA_NUMBER.test(cell) && !THOUSANDS.test(cell);

  return (cell: string | undefined): unknown => {
    if (!cell) return cell === '' && role === 'completion' ? '' : null;
    if (holdsObjects || holdsIds) return parseLiteral(cell, name) ?? cell;
    if (MESSAGES.test(cell)) {
      const messages = parseLiteral(cell, name);
      if (
        Array.isArray(messages) &&
        messages.every((each) => isRow(each) && ('role' in each || 'from' in each))
      )
        return messages;
      if (role === 'prompt')
        throw refusal(`expected a list of messages as JSON or Python, got ${describe(cell)}`);
    }
    if (isText || decimalMark === 'point') return cell;
    if (decimalMark === 'comma') {
      const isNumber = COMMA_NUMBER.test(cell) || (THOUSANDS.test(cell) && !cell.includes(','));
      return isNumber ? cell.replace(/[.\s]/g, '').replace(',', '.') : cell;
    }
    if (role !== 'answer' || !isDoubtful(cell)) return cell;
    throw refusal(
      `${describe(cell)} may have a decimal comma; pass --decimal-mark comma if so, or --decimal-mark point to keep it as it is`,
    );
  };
}
