// Input columns copied into a run. Their types come from the whole input, so every part has one schema,
// however the run is split by shards, limits and interruptions.
import { CoppiceError } from '../../core/errors.js';
import { sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';
import { type Column, type ScalarType, STANDARD_COLUMNS } from './columns.js';

export interface KeptColumn extends Column {
  /** Its name in the input. */
  source: string;
}

/** The kept cells of a run's row, under their names in the input. */
export function inputOf(columns: readonly (Column | KeptColumn)[], row: Row): Row {
  return Object.fromEntries(
    columns.flatMap((column) => ('source' in column ? [[column.source, row[column.name]]] : [])),
  );
}

/** Learns the columns of an input during a pass that is made anyway. */
export class ColumnSurvey {
  readonly #types = new Map<string, ScalarType | undefined>();

  add(row: Row): void {
    for (const key of Object.keys(row)) {
      const known = this.#types.get(key);
      const type = widen(known, typeOf(row[key]));
      if (type !== known || known === undefined) this.#types.set(key, type);
    }
  }

  kept(wanted: 'all' | readonly string[]): KeptColumn[] {
    return named(this.#types, wanted);
  }
}

function named(types: Map<string, ScalarType | undefined>, wanted: 'all' | readonly string[]): KeptColumn[] {
  const present = [...types.keys()];
  const chosen = new Set(wanted === 'all' ? present : wanted.flatMap((name) => spellingsOf(name, present)));
  // DuckDB compares column names without regard to case.
  const taken = new Set(STANDARD_COLUMNS.map(({ name }) => name));
  return present
    .filter((source) => chosen.has(source))
    .map((source) => ({ name: claimName(source, taken), type: types.get(source) ?? 'string', source }));
}

/** The name of an input's column in an output. It joins `taken`, which is in lower case. */
export function claimName(source: string, taken: Set<string>): string {
  let name = source.replaceAll('.', '_'); // Arrow reads a dot as a step into a struct
  while (name === '' || taken.has(name.toLowerCase())) name = `input_${name}`;
  taken.add(name.toLowerCase());
  return name;
}

function spellingsOf(name: string, present: string[]): string[] {
  const matches = present.filter((key) => sameName(key, name));
  if (matches.length > 0) return matches;
  throw new CoppiceError(
    'INVALID_ARGUMENT',
    `--keep: no column '${name}'; the input has ${present.join(', ')}`,
  );
}

function typeOf(value: unknown): ScalarType | undefined {
  if (value === null) return undefined;
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'int64' : 'float64';
  if (typeof value === 'boolean') return 'bool';
  return typeof value === 'string' ? 'string' : 'json';
}

/** The narrowest type that holds both. */
function widen(a: ScalarType | undefined, b: ScalarType | undefined): ScalarType | undefined {
  if (a === undefined || b === undefined || a === b) return a ?? b;
  if (a === 'json' || b === 'json') return 'json';
  return [a, b].every((type) => type === 'int64' || type === 'float64') ? 'float64' : 'string';
}
