// Options of the sampling kernels that are one value for all rows, or one for each.
import { isList } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { FLOAT32_MAX, seedBits } from './sampling-options.js';

export type PerRow<T = number> = T | ArrayLike<T>;

/** `perRow` checks it, once the number of rows is known. */
export const perRowField = s.optional(s.unknown() as s.Schema<PerRow>);

export const randomFields = {
  /** A draw depends on (seed, rngStream, position) and the row's logits, and nothing else. Default: random. */
  seed: s.optional(s.unknown() as s.Schema<PerRow<number | bigint>>),
  /** Default: the row's index. */
  rngStream: perRowField,
  /** Default 0. */
  position: perRowField,
};

/** Public types name it, since a spread of the fields leaves their comments out of the declarations. */
export type RandomOptions = s.InputOf<typeof randomFields>;

/** Plain bounds, since a schema is too slow for each of a million rows. */
const RANGES = {
  temperature: { type: Float32Array, fallback: 1, min: 0, max: FLOAT32_MAX, isInteger: false },
  topK: { type: Int32Array, fallback: 0, min: -1, max: Number.MAX_SAFE_INTEGER, isInteger: true },
  topP: { type: Float32Array, fallback: 1, min: 0, max: 1, isInteger: false },
  minP: { type: Float32Array, fallback: 0, min: 0, max: 1, isInteger: false },
  rngStream: { type: Uint32Array, fallback: 0, min: 0, max: s.UINT32_MAX, isInteger: true },
  position: { type: Float64Array, fallback: 0, min: 0, max: Number.MAX_SAFE_INTEGER, isInteger: true },
};

function asList(name: string, value: unknown, rows: number): ArrayLike<unknown> {
  if (!isList(value)) return [value];
  if (value.length === rows) return value;
  throw invalid(name, `one value, or one for each of ${rows} rows`, value);
}

/** A checked copy, with one entry or one for each row. */
export function perRow(name: keyof typeof RANGES, given: unknown, rows: number): ArrayLike<number> {
  const { type, fallback, min, max, isInteger } = RANGES[name];
  const list = asList(name, given === undefined ? fallback : given, rows);
  const values = new type(list.length);
  const ceiling = type === Int32Array ? s.INT32_MAX : max; // a larger `topK` keeps every token too
  for (let row = 0; row < values.length; row++) {
    const value = list[row];
    const isValid = typeof value === 'number' && value >= min && value <= max;
    if (isValid && (!isInteger || Number.isInteger(value))) values[row] = Math.min(value, ceiling);
    else
      s.parse(list === given ? `${name}[${row}]` : name, (isInteger ? s.integer : s.number)(min, max), value);
  }
  return values;
}

function seedsPerRow(given: unknown, rows: number): BigUint64Array {
  const list = asList('seed', given === undefined ? seedBits(given) : given, rows);
  const seeds = new BigUint64Array(list.length);
  for (let row = 0; row < seeds.length; row++) {
    const seed = list[row];
    const isValid = typeof seed === 'bigint' || Number.isSafeInteger(seed);
    seeds[row] = isValid
      ? BigInt(seed as number | bigint)
      : seedBits(seed ?? null, list === given ? `seed[${row}]` : 'seed');
  }
  return seeds;
}

/** What keys each row's random numbers. */
export function randomKeys({ seed, rngStream, position }: s.OutputOf<typeof randomFields>, rows: number) {
  const rowIndices = () => new Uint32Array(rows).map((_, row) => row);
  return {
    seed: seedsPerRow(seed, rows),
    rngStream: rngStream === undefined ? rowIndices() : perRow('rngStream', rngStream, rows),
    position: perRow('position', position, rows),
  };
}
