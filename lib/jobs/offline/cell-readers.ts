// Each role's cell as one number. NaN stands for a cell that says it has no value.

import { stepClassOf } from '../../advantages/step-classes.js';
import { isList } from '../../core/check.js';
import { badCell, booleanIn, listIn, numberIn } from '../../data/cells.js';
import type { Cell } from '../../data/columns.js';
import type { Row } from '../../text/record.js';
import type { LogRole } from './roles.js';

export type CellReader = (cell: Cell, row: Row) => number;

const MISSING = /^\s*(nan|na|n\/a|#n\/a|null|none)\s*$/i;
const MINUS_INFINITY = /^\s*-inf(inity)?\s*$/i;

const matches = (pattern: RegExp, { value }: Cell) =>
  typeof value === 'string' ? pattern.test(value) : !Number.isFinite(value) && pattern.test(String(value));

export function holdsList({ value }: Cell): boolean {
  return typeof value === 'string' ? value.trimStart().startsWith('[') : isList(value);
}

export function numbersIn(cell: Cell): number[] {
  if (!holdsList(cell)) return [numberIn(cell)];
  return listIn(cell)
    .flat(Infinity)
    .map((value) => numberIn({ path: cell.path, value }));
}

function number(cell: Cell): number {
  if (matches(MISSING, cell)) return NaN;
  const value = numberIn(cell);
  if (Number.isFinite(Math.fround(value))) return value;
  throw badCell(cell, 'a number that float32 can hold');
}

const flag = (cell: Cell) => (Number.isNaN(cell.value) ? NaN : Number(booleanIn(cell)));

/** Equal labels get equal numbers. */
function labels(): CellReader {
  const numbers = new Map<string, number>();
  return ({ value }) => {
    const label = typeof value === 'object' ? JSON.stringify(value) : String(value).trim();
    if (!numbers.has(label)) numbers.set(label, numbers.size);
    return numbers.get(label) as number;
  };
}

/** A list holds one for each token, or each dimension of an action, and is summed where the mask allows. */
function logprobs(findMask: (row: Row) => Cell | undefined): CellReader {
  const single = (cell: Cell) => (matches(MINUS_INFINITY, cell) ? -Infinity : number(cell));
  return (cell, row) => {
    if (!holdsList(cell)) return single(cell);
    const list = listIn(cell);
    const maskCell = findMask(row);
    const mask = maskCell && numbersIn(maskCell);
    const counts = (at: number) => mask?.length !== list.length || mask[at] !== 0;
    return list.reduce<number>((sum, value, at) => (counts(at) ? sum + single({ ...cell, value }) : sum), 0);
  };
}

function logOfProbability(cell: Cell): number {
  const probability = number(cell);
  if (probability < 0 || probability > 1) throw badCell(cell, 'a probability from 0 to 1');
  return Math.log(probability);
}

/** An action that was taken cannot have been impossible. */
function possible(read: CellReader): CellReader {
  return (cell, row) => {
    const logprob = read(cell, row);
    if (logprob === -Infinity) throw badCell(cell, 'a logged probability above 0');
    return logprob;
  };
}

export function cellReader(role: LogRole, findMask: (row: Row) => Cell | undefined): CellReader {
  switch (role) {
    case 'episode':
    case 'env':
    case 'group':
      return labels();
    case 'done':
    case 'terminated':
    case 'truncated':
      return flag;
    case 'logprob':
      return logprobs(findMask);
    case 'sampling_logprob':
    case 'behavior_logprob':
    case 'logged_logprob':
      return possible(logprobs(findMask));
    case 'probability':
      return logOfProbability;
    case 'propensity':
      return possible(logOfProbability);
    case 'class':
      return (cell) => stepClassOf(`field '${cell.path.join('.')}'`, cell.value);
    default:
      return number;
  }
}
