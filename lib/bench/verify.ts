// Comparisons with a reference. NaN fails every one.
import { describe } from '../core/errors.js';

export class WrongResult extends Error {}

/** The parts add up. */
export interface Tolerance {
  absolute?: number;
  relative?: number;
  /** Of the largest magnitude in the expected row. */
  ofLargest?: number;
}

export function numbersIn(name: string, actual: unknown, length: number): ArrayLike<number> {
  const isTyped = ArrayBuffer.isView(actual) && typeof (actual as Float32Array)[0] === 'number';
  if (isTyped && (actual as Float32Array).length === length) return actual as Float32Array;
  throw new WrongResult(`${name}: expected a typed array of ${length} numbers, got ${describe(actual)}`);
}

export function mismatch(place: string, expected: number, allowed: number, actual: unknown): WrongResult {
  const within = allowed > 0 ? ` ± ${allowed.toExponential(1)}` : '';
  return new WrongResult(`${place}: expected ${expected}${within}, got ${describe(actual)}`);
}

export function verifyNumber(name: string, actual: unknown, expected: number, allowed: number): void {
  if (typeof actual !== 'number' || !(Math.abs(actual - expected) <= allowed))
    throw mismatch(name, expected, allowed, actual);
}

/** Names the first difference. `rowOf` may return the same array each time. */
export function verifyRows(
  name: string,
  actual: unknown,
  [rows, cols]: readonly [number, number],
  rowOf: (row: number) => ArrayLike<number>,
  { absolute = 0, relative = 0, ofLargest = 0 }: Tolerance,
): void {
  const values = numbersIn(name, actual, rows * cols);
  for (let row = 0; row < rows; row++) {
    const expected = rowOf(row);
    let largest = 0;
    for (let col = 0; ofLargest > 0 && col < cols; col++)
      largest = Math.max(largest, Math.abs(expected[col]));
    const least = absolute + ofLargest * largest;
    for (let col = 0, at = row * cols; col < cols; col++, at++) {
      const allowed = least + relative * Math.abs(expected[col]);
      if (!(Math.abs(values[at] - expected[col]) <= allowed))
        throw mismatch(`${name}[${rows > 1 ? `${row}, ` : ''}${col}]`, expected[col], allowed, values[at]);
    }
  }
}

export function verifyArray(
  name: string,
  actual: unknown,
  expected: ArrayLike<number>,
  tolerance: Tolerance,
): void {
  verifyRows(name, actual, [1, expected.length], () => expected, tolerance);
}

export function verifyMatrix(
  name: string,
  actual: unknown,
  expected: Float64Array,
  cols: number,
  tolerance: Tolerance,
): void {
  const rowOf = (row: number) => expected.subarray(row * cols, (row + 1) * cols);
  verifyRows(name, actual, [expected.length / cols, cols], rowOf, tolerance);
}
