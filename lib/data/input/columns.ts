// Which column of a row holds its id, its prompt and its answer.
import { CoppiceError } from '../../errors.js';
import { isRow, type Row } from './record.js';

const USUAL_NAMES = {
  id: ['id', 'task_id'],
  prompt: ['prompt', 'question', 'problem', 'messages'],
  answer: ['answer', 'solution', 'ground_truth', 'reward_model.ground_truth'],
} as const;

export type Role = keyof typeof USUAL_NAMES;
export const ROLES = Object.keys(USUAL_NAMES) as Role[];

/** Column names to use in place of the usual ones. Dots reach into nested objects. */
export type ColumnMap = Partial<Record<Role, string>>;

export interface Cell {
  /** Keys from the row down to the value, spelt as in the row. */
  path: string[];
  value: unknown;
}

/** Undefined when the row has no value for the role. Throws when two columns could be meant. */
export function findCell(row: Row, role: Role, map: ColumnMap): Cell | undefined {
  const mapped = map[role];
  if (mapped !== undefined && Object.hasOwn(row, mapped) && row[mapped] != null) {
    return { path: [mapped], value: row[mapped] };
  }
  // A column that was mapped to one role is no candidate for another.
  const taken = ROLES.filter((other) => other !== role).map((other) => plain(map[other] ?? ''));
  const names =
    mapped === undefined ? USUAL_NAMES[role].filter((name) => !taken.includes(plain(name))) : [mapped];

  const cells = names.flatMap((name) => cellsNamed(row, name));
  if (cells.length <= 1) return cells[0];
  const found = cells.map(({ path }) => path.join('.'));
  throw new CoppiceError(
    'INVALID_INPUT',
    `the ${role} could be ${found.map((name) => `'${name}'`).join(' or ')}; choose with --map ${role}=${found[0]}`,
  );
}

export function missingCell(row: Row, role: Role, map: ColumnMap): CoppiceError {
  const wanted = map[role] === undefined ? USUAL_NAMES[role] : [map[role]];
  const present = Object.keys(row).map((key) => (row[key] == null ? `${key} (null)` : key));
  return new CoppiceError(
    'INVALID_INPUT',
    `no ${role}: expected a value in ${wanted.map((name) => `'${name}'`).join(' or ')}, got the columns ` +
      `[${present.slice(0, 20).join(', ')}]; name its column with --map ${role}=COLUMN`,
  );
}

/** Whether two column names differ only in letter case, spaces, hyphens and underscores. */
export function sameName(a: string, b: string): boolean {
  return plain(a) === plain(b);
}

function plain(name: string): string {
  return name.toLowerCase().replace(/[\s_-]/g, '');
}

/** A dotted name matches nested objects, and also a flattened key with the dots in it. */
function cellsNamed(row: Row, name: string): Cell[] {
  const wanted = plain(name);
  return Object.entries(row).flatMap(([key, value]): Cell[] => {
    const given = plain(key);
    if (given === wanted) return value == null ? [] : [{ path: [key], value }];
    if (!isRow(value) || !wanted.startsWith(`${given}.`)) return [];
    const inner = cellsNamed(value, wanted.slice(given.length + 1));
    return inner.map((cell) => ({ path: [key, ...cell.path], value: cell.value }));
  });
}
