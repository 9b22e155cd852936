import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';

/** Raised only for a change that an older release would misread. Every release reads all earlier versions. */
const VERSION = 1;

type State = Readonly<Record<string, number>>;

/** Plain JSON: by table, then by key, a few named numbers. */
export interface SavedTracker {
  version: number;
  tables: Record<string, Record<string, State>>;
}

/** What estimators remember between steps. Each keeps its own table, so one tracker can serve several. */
export class Tracker {
  readonly #tables = new Map<string, Map<string, State>>();

  constructor(saved: SavedTracker = { version: VERSION, tables: {} }) {
    entriesOf('saved', saved);
    if (check.integer('saved.version', saved.version, 1) > VERSION) {
      const versions = `the tracker has version ${saved.version}, and this release reads up to ${VERSION}`;
      throw new CoppiceError('INVALID_ARGUMENT', `saved.version: ${versions}; upgrade coppice`);
    }
    for (const [table, states] of entriesOf('saved.tables', saved.tables)) {
      for (const [key, state] of entriesOf(`saved.tables.${table}`, states)) this.write(table, key, state);
    }
  }

  /** The state of a key, or `initial` if it has none. It has the fields of `initial`. */
  read<S extends State>(table: string, key: string | number, initial: S): S {
    const state = this.#tables.get(table)?.get(String(key));
    if (!state) return initial;
    for (const field in initial) {
      if (!(field in state)) throw invalid(`tracker.${table}.${key}.${field}`, 'a finite number', undefined);
    }
    return state as S;
  }

  write(table: string, key: string | number, state: State): void {
    const name = `tracker.${check.string('table', table)}.${key}`;
    for (const [field, value] of entriesOf(name, state)) check.finite(`${name}.${field}`, value);
    const states = this.#tables.get(table) ?? new Map<string, State>();
    this.#tables.set(table, states.set(String(key), Object.freeze({ ...state })));
  }

  /** JSON keeps every float64 exactly, so a restored tracker goes on as this one would. */
  toJSON(): SavedTracker {
    const tables = [...this.#tables].map(([table, states]) => [table, Object.fromEntries(states)]);
    return { version: VERSION, tables: Object.fromEntries(tables) };
  }
}

function entriesOf<T extends object>(name: string, value: T): [string, T[keyof T]][] {
  if (typeof value !== 'object' || value === null || check.isList(value))
    throw invalid(name, 'an object', value);
  return Object.entries(value);
}
