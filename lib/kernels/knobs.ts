// The sampling knobs' ranges, shared by the kernel and the engine.
import { randomBytes } from 'node:crypto';
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';

export const FLOAT32_MAX = 3.4e38;

export const knobs = {
  temperature: (name: string, value: unknown = 1): number => check.finite(name, value, 0, FLOAT32_MAX),
  topK: (name: string, value: unknown = 0): number =>
    Math.min(Math.max(check.integer(name, value, -1), 0), check.INT32_MAX),
  topP: (name: string, value: unknown = 1): number => check.finite(name, value, 0, 1),
  minP: (name: string, value: unknown = 0): number => check.finite(name, value, 0, 1),
  rngStream: (name: string, value: unknown = 0): number => check.integer(name, value, 0, check.UINT32_MAX),
  position: (name: string, value: unknown = 0): number => check.integer(name, value, 0),
  seed(name: string, value: unknown = randomBytes(8).readBigUInt64LE()): bigint {
    if (typeof value === 'bigint' || Number.isSafeInteger(value)) {
      return BigInt.asUintN(64, BigInt(value as number | bigint));
    }
    throw invalid(name, 'a safe integer or a bigint', value);
  },
};

/** A checked copy of a knob that is one value for all rows, or one for each. */
export function perRow<Value, Values extends { [row: number]: Value }>(
  name: string,
  value: unknown,
  rows: number,
  type: new (length: number) => Values,
  checkOne: (name: string, value: unknown) => Value,
): Values {
  if (!check.isList(value)) {
    const single = new type(1);
    single[0] = checkOne(name, value);
    return single;
  }
  if (value.length !== rows) throw invalid(name, `one value, or one for each of ${rows} rows`, value);
  const values = new type(rows);
  let row = 0;
  try {
    for (; row < rows; row++) values[row] = checkOne(name, value[row] ?? null);
  } catch (error) {
    checkOne(`${name}[${row}]`, value[row] ?? null); // Names the row, without making a string for every row.
    throw error;
  }
  return values;
}
