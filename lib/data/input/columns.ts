// Which column of a row holds its id, its prompt and its answer.
import { CoppiceError } from '../../errors.js';
import { parseLiteral } from '../../text/literal.js';
import { plain, sameName } from '../../text/names.js';
import { isRow, type Row } from '../../text/record.js';

const USUAL_NAMES = {
  id: ['id', 'task_id'],
  prompt: ['prompt', 'question', 'problem', 'messages'],
  answer: ['answer', 'solution', 'ground_truth', 'reward_model.ground_truth'],
  completion: ['completion', 'response'],
  reward: ['reward', 'rewards', 'score', 'scores'],
  logprobs: ['logprobs', 'logprob', 'token_logprobs', 'old_logprobs'],
  values: ['values'],
} as const;

const NO_MAP: ColumnMap = {};
const VERL_COLUMNS = ['prompt', 'reward_model'];

export type Role = keyof typeof USUAL_NAMES;
export const ROLES = Object.keys(USUAL_NAMES) as Role[];

/** Column names to use in place of the usual ones. Dots reach into nested objects. */
export type ColumnMap = Partial<Record<Role, string>>;

/** As a column's name in a map: do without a role that is optional. */
export const NO_COLUMN = 'none';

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
  const cells = finderOf(role, map)(row);
  if (cells.length <= 1) return cells[0];
  // verl's scripts may leave the columns of the original data set beside their own.
  const verls =
    isRow(row.reward_model) &&
    'data_source' in row &&
    cells.find(({ path }) => VERL_COLUMNS.includes(path[0]));
  if (verls) return verls;
  const found = cells.map(({ path }) => path.join('.'));
  throw new CoppiceError(
    'INVALID_INPUT',
    `the ${role} could be ${found.map((name) => `'${name}'`).join(' or ')}; choose with --map ${role}=${found[0]}`,
  );
}

export function missingCell(row: Row, role: Role, map: ColumnMap): CoppiceError {
  const wanted = map[role] === undefined ? USUAL_NAMES[role] : [map[role]];
  return new CoppiceError(
    'INVALID_INPUT',
    `no ${role}: expected a value in ${wanted.map((name) => `'${name}'`).join(' or ')}, got the columns ` +
      `${columnList(row)}; name its column with --map ${role}=COLUMN`,
  );
}

/** For messages. */
export function columnList(row: Row): string {
  const present = Object.keys(row).map((key) => (row[key] == null ? `${key} (null)` : key));
  return `[${present.slice(0, 20).join(', ')}]`;
}

/** The cell of one column, matched as the names of roles are. */
export function cellNamed(row: Row, name: string): Cell | undefined {
  if (Object.hasOwn(row, name) && row[name] != null) return { path: [name], value: row[name] };
  return finder([name], true)(row)[0];
}

/** Whether the row has such a column, even one that is null or lies in an object that is. */
export function hasColumn(row: Row, name: string): boolean {
  return Object.entries(row).some(([key, value]) => {
    if (sameName(key, name)) return true;
    if (!plain(name).startsWith(`${plain(key)}.`)) return false;
    const nested = typeof value === 'string' ? parseLiteral(value) : value;
    return value == null || (isRow(nested) && hasColumn(nested, plain(name).slice(plain(key).length + 1)));
  });
}

/** The role that a column of this name would have. */
export function roleOf(name: string, map: ColumnMap = NO_MAP): Role | undefined {
  return ROLES.find((role) => finderOf(role, map)({ [name]: true }).length > 0);
}

type Finder = (row: Row) => Cell[];

const finders = new WeakMap<ColumnMap, Partial<Record<Role, Finder>>>();
const MOST_KEYS_REMEMBERED = 4096;

function finderOf(role: Role, map: ColumnMap): Finder {
  let ofMap = finders.get(map);
  if (!ofMap) {
    ofMap = {};
    finders.set(map, ofMap);
  }
  if (ofMap[role]) return ofMap[role];
  const mapped = map[role];
  // A column that was mapped to one role is no candidate for another.
  const taken = ROLES.filter((other) => other !== role).map((other) => plain(map[other] ?? ''));
  const usual = USUAL_NAMES[role].filter((name) => !taken.includes(plain(name)));
  ofMap[role] = mapped === undefined ? finder(usual, false) : finder([mapped], true);
  return ofMap[role];
}

/**
 * Finds the cells of `names`, in their order. A dotted name matches nested objects, a flattened key with the
 * dots in it and, with `opensText`, an object written out as text. Each key's spelling is judged once.
 */
export function finder(names: readonly string[], opensText: boolean): Finder {
  const wanted = names.map(plain);
  const known = new Map<string, { rank: number; inner?: Finder }[]>();
  const judge = (key: string) => {
    const given = plain(key);
    const matches = wanted.flatMap((name, rank) => {
      if (name === given) return { rank };
      return name.startsWith(`${given}.`)
        ? { rank, inner: finder([name.slice(given.length + 1)], opensText) }
        : [];
    });
    if (known.size < MOST_KEYS_REMEMBERED) known.set(key, matches);
    return matches;
  };

  return (row) => {
    const cells: Cell[] = [];
    const ranks: number[] = [];
    for (const key of Object.keys(row)) {
      for (const { rank, inner } of known.get(key) ?? judge(key)) {
        const value = row[key];
        if (value == null) continue;
        if (inner) {
          const nested = opensText && typeof value === 'string' ? parseLiteral(value) : value;
          for (const cell of isRow(nested) ? inner(nested) : [])
            cells.push({ ...cell, path: [key, ...cell.path] });
        } else cells.push({ path: [key], value });
        while (ranks.length < cells.length) ranks.push(rank);
      }
    }
    if (cells.length <= 1) return cells;
    return [...cells.keys()].sort((a, b) => ranks[a] - ranks[b]).map((i) => cells[i]);
  };
}
