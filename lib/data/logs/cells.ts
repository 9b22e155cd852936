// Checked values from the cells of a log. Each throws INVALID_INPUT naming the field.

import { isList } from '../../core/check.js';
import { INT32_MAX } from '../../core/schema.js';
import { badInput, isRow, type Row } from '../../text/record.js';
import { badCell, listIn, numberIn } from '../cells.js';
import { type Cell, cellNamed, finder } from '../columns.js';

const MISSING = /^\s*(nan|na|#?n\/a|null|none)\s*$/i;

/** Finds the first of `names` that a row has. */
export function column(...names: string[]): (row: Row) => Cell | undefined {
  const find = finder(names);
  return (row) => filled(find(row)[0]);
}

/** A spreadsheet has empty text where JSON has null. */
export function filled(cell: Cell | undefined): Cell | undefined {
  return cell?.value === '' ? undefined : cell;
}

export function holdsList({ value }: Cell): boolean {
  return typeof value === 'string' ? value.trimStart().startsWith('[') : isList(value);
}

function itemsIn(cell: Cell): Cell[] {
  return listIn(cell).map((value, i) => ({ path: [`${cell.path.join('.')}[${i}]`], value }));
}

/** One completion's share of a cell that has an entry for each. */
export function itemIn(cell: Cell | undefined, index: number, count: number): Cell | undefined {
  if (!cell) return undefined;
  const list = holdsList(cell) ? listIn(cell) : undefined;
  if (list?.length !== count)
    throw badCell(cell, `a list with an entry for each of the ${count} completions`);
  return list[index] == null ? undefined : { path: [`${cell.path.join('.')}[${index}]`], value: list[index] };
}

/** Finite in float32, which is what trainers compute in. */
export function floatIn(cell: Cell): number {
  const number = numberIn(cell);
  if (!Number.isFinite(Math.fround(number))) throw badCell(cell, 'a number that float32 can hold');
  return number;
}

/** NaN for a cell that says it has no value. A failed formula, such as #DIV/0!, does not, and is refused. */
export function optionalFloatIn(cell: Cell): number {
  const { value } = cell;
  return Number.isNaN(value) || (typeof value === 'string' && MISSING.test(value)) ? NaN : floatIn(cell);
}

/** A list, or one number, as a list of one. */
export function floatsIn(cell: Cell): number[] {
  const { value } = cell;
  if (Array.isArray(value) && value.every((item) => Math.abs(item) < 1e38 && typeof item === 'number'))
    return value;
  return typeof value === 'object' || holdsList(cell) ? itemsIn(cell).map(floatIn) : [floatIn(cell)];
}

/** Also takes the objects of OpenAI's chat and completion routes. */
export function logprobsIn({ path, value }: Cell): number[] {
  const list = isRow(value) ? (value.content ?? value.token_logprobs ?? value) : value;
  return floatsIn({ path, value: Array.isArray(list) ? list.map((item) => item?.logprob ?? item) : list });
}

export function idsIn(cell: Cell): number[] {
  const ids = listIn(cell) as number[];
  const at = ids.findIndex((id) => !Number.isInteger(id) || id < 0 || id > INT32_MAX);
  if (at >= 0) throw badCell(itemsIn(cell)[at], 'a token id');
  return ids;
}

export function maskIn(cell: Cell, length: number): number[] {
  const mask = floatsIn(cell);
  if (mask.length === length && mask.every((bit) => bit === 0 || bit === 1)) return mask;
  throw badCell(cell, `a 0 or 1 for each of the ${length} completion ids`);
}

/** A sample's numbers in a column that an estimator reads. `item` is its place in a row of several. */
export function readNumbers({ task, item }: { task: Row; item?: number }, name: string): number[] {
  const whole = cellNamed(task, name);
  const cell =
    item !== undefined && Array.isArray(whole?.value) ? itemIn(whole, item, whole.value.length) : whole;
  if (cell) return floatsIn(cell);
  throw badInput(`\`advantage\` needs a value in the column '${name}'`);
}
