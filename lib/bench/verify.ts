// Comparisons with a reference. NaN fails every one.
import { describe } from '../core/errors.js';

export class WrongResult extends Error {}

/** Says in what a wrong result was found. */
export async function inContext<T>(context: string, action: () => T | Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof WrongResult) error.message = `${context}: ${error.message}`;
    throw error;
  }
}

/** The parts add up. `ofLargest` is relative to the largest magnitude in the expected row. */
export type Tolerance = Partial<Record<'absolute' | 'relative' | 'ofLargest', number>>;

export function requireNumbers(name: string, actual: unknown, length: number): ArrayLike<number> {
  const isTyped = ArrayBuffer.isView(actual) && typeof (actual as Float32Array)[0] === 'number';
  if (isTyped && (actual as Float32Array).length === length) return actual as Float32Array;
  throw new WrongResult(`${name}: expected a typed array of ${length} numbers, got ${describe(actual)}`);
}

export function verifyNumber(name: string, actual: unknown, expected: number, allowed = 0): void {
  if (typeof actual === 'number' && Math.abs(actual - expected) <= allowed) return;
  const within = allowed > 0 ? ` ± ${allowed.toExponential(1)}` : '';
  throw new WrongResult(`${name}: expected ${expected}${within}, got ${describe(actual)}`);
}

/** Throws a WrongResult that names the first difference. */
export type Check = (name: string, actual: unknown) => void;
export type Output = Readonly<Record<string, unknown>>;
/** A check for each field of an output. What is right for one field may depend on another. */
export type Expectation = (output: Output) => Record<string, Check>;

/** Gives the fields that it checked. */
export function verifyOutput(output: unknown, expect: Expectation): unknown[] {
  if (typeof output !== 'object' || output === null)
    throw new WrongResult(`expected an object of results, got ${describe(output)}`);
  const fields = output as Output;
  return Object.entries(expect(fields)).map(([name, check]) => {
    check(name, fields[name]);
    return fields[name];
  });
}

/** `expectedRow` may return the same array each time. */
export function nearRows(
  [rows, cols]: readonly [number, number],
  expectedRow: (row: number) => ArrayLike<number>,
  { absolute = 0, relative = 0, ofLargest = 0 }: Tolerance,
): Check {
  return (name, actual) => {
    const values = requireNumbers(name, actual, rows * cols);
    for (let row = 0; row < rows; row++) {
      const expected = expectedRow(row);
      let largest = 0;
      for (let col = 0; ofLargest > 0 && col < cols; col++)
        largest = Math.max(largest, Math.abs(expected[col]));
      for (let col = 0, at = row * cols; col < cols; col++, at++) {
        const allowed = absolute + ofLargest * largest + relative * Math.abs(expected[col]);
        if (!(Math.abs(values[at] - expected[col]) <= allowed))
          verifyNumber(`${name}[${rows > 1 ? `${row}, ` : ''}${col}]`, values[at], expected[col], allowed);
      }
    }
  };
}

/** With `cols`, as the rows of a matrix. */
export function near(expected: ArrayLike<number>, tolerance: Tolerance = {}, cols = expected.length): Check {
  const values = expected instanceof Float64Array ? expected : Float64Array.from(expected);
  return nearRows([values.length / cols, cols], (row) => values.subarray(row * cols), tolerance);
}
