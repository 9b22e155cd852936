import { expect } from 'vitest';

/** Fails on NaN, and on a difference in length. */
export function expectClose(actual: ArrayLike<number>, expected: ArrayLike<number>, tolerance: number): void {
  expect(actual.length).toBe(expected.length);
  for (let i = 0; i < expected.length; i++) {
    if (actual[i] === expected[i] || Math.abs(actual[i] - expected[i]) <= tolerance) continue;
    expect.fail(`at ${i}: expected ${expected[i]} within ${tolerance}, got ${actual[i]}`);
  }
}

export function expectError(action: () => unknown, text: string, code = 'INVALID_ARGUMENT'): void {
  expect(action).toThrow(
    expect.objectContaining({ name: 'CoppiceError', code, message: expect.stringContaining(text) }),
  );
}
