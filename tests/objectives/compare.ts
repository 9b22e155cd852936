// Compares the kernel with a formula, whose gradients come from central differences.
import { expect } from 'vitest';
import { type Loss, type Objective, objectives, policyLoss } from '../../lib/index.js';
import { type Batch, makeBatch } from './batch.js';
import { FORMULAS } from './formulas/index.js';
import { type Options, type View, viewOf } from './formulas/notation.js';

const STEP = 1e-6;

/** The preset, with the options that it cannot do without. */
export const presetOf = (name: string, options: Options = {}): Objective =>
  (objectives as Options)[name]({ ...FORMULAS[name]?.required, ...options });

export function batchFor(name: string, ...kind: Parameters<typeof makeBatch>): Batch {
  const batch = makeBatch(...kind);
  return { ...batch, ...FORMULAS[name]?.inputs?.(batch) };
}

function differentiate(view: View, loss: (view: View) => number, variable: 'l' | 'H'): Float64Array {
  const gradient = new Float64Array(view.batch.offsets[view.sequences.length]);
  for (const token of view.tokens) {
    const value = token[variable];
    token[variable] = value + STEP;
    const above = loss(view);
    token[variable] = value - STEP;
    gradient[token.row] = (above - loss(view)) / (2 * STEP);
    token[variable] = value;
  }
  return gradient;
}

/** Saves differentiating the many formulas that take no gradient through the entropy. */
function readsEntropy(batch: Batch, loss: (view: View) => number): boolean {
  const view = viewOf(batch);
  for (const token of view.tokens) token.H = Number.NaN;
  return Number.isNaN(loss(view));
}

/** Within float32 rounding of each entry, plus `slack`. Fails on NaN. */
export function expectGradient(actual: ArrayLike<number>, expected: ArrayLike<number>, slack: number): void {
  expect(actual.length).toBe(expected.length);
  for (let i = 0; i < expected.length; i++) {
    if (Math.abs(actual[i] - expected[i]) <= 3e-7 * Math.abs(expected[i]) + slack) continue;
    expect.fail(`gradient at ${i}: expected ${expected[i]}, got ${actual[i]}`);
  }
}

export function expectFormula(batch: Batch, objective: Objective, loss: (view: View) => number): Loss {
  const actual = policyLoss(batch, objective);
  const view = viewOf(batch);
  const expected = loss(view);
  const scale = Math.max(1, Math.abs(expected));
  expect(Math.abs(actual.loss - expected), `${actual.loss} for ${expected}`).toBeLessThan(1e-11 * scale);
  expectGradient(actual.gradLogprobs, differentiate(view, loss, 'l'), 3e-9 * scale);
  const entropy = readsEntropy(batch, loss)
    ? differentiate(view, loss, 'H')
    : new Float64Array(actual.gradLogprobs.length);
  expectGradient(actual.gradEntropy, entropy, 3e-9 * scale);
  return actual;
}

export const withoutMetrics = ({ metrics: _, ...rest }: Loss) => rest;
