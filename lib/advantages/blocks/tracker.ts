import { badOptions, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';

/** Raised only for a change that an older release would misread. Every release reads all earlier versions. */
const VERSION = 1;

type State = Readonly<Record<string, number>>;

/** Plain JSON: by table, then by key, a few named numbers. */
export interface SavedTracker {
  version: number;
  tables: Record<string, Record<string, State>>;
}

const versioned = s.shape({ version: s.count });
const tables = s.record(s.object);
const numbers = s.record(s.number());

/** What estimators remember between steps. Each keeps its own table, so one tracker can serve several. */
export class Tracker {
  readonly #tables = new Map<string, Map<string, State>>();

  constructor(saved: SavedTracker = { version: VERSION, tables: {} }) {
    if (s.parse('saved', versioned, saved, { qualified: true }).version > VERSION) {
      const versions = `the tracker has version ${saved.version}, and this release reads up to ${VERSION}`;
      throw badOptions(`saved.version: ${versions}; upgrade coppice`);
    }
    const checked = s.parse('saved.tables', tables, saved.tables, { qualified: true });
    for (const [table, states] of Object.entries(checked)) {
      for (const [key, state] of Object.entries(states)) this.write(table, key, state as State);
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
    const name = `tracker.${s.parse('table', s.string, table)}.${key}`;
    const copy = s.parse(name, numbers, state, { qualified: true });
    const states = this.#tables.get(table) ?? new Map<string, State>();
    this.#tables.set(table, states.set(String(key), Object.freeze(copy)));
  }

  /** JSON keeps every float64 exactly, so a restored tracker goes on as this one would. */
  toJSON(): SavedTracker {
    const saved = [...this.#tables].map(([table, states]) => [table, Object.fromEntries(states)]);
    return { version: VERSION, tables: Object.fromEntries(saved) };
  }
}
