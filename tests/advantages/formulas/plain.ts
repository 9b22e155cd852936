// The formulas are written the slow, obvious way, on plain arrays in float64, and share no code with lib/.
import type { Tracker } from '../../../lib/advantages/index.js';
import type { Batch, Columns, Row, Token } from '../batch.js';

export interface Context extends Batch {
  /** Kept from one step to the next. */
  memory: Map<unknown, number[]>;
  /** For a method that draws at random: its formula checks the draw, and gives what follows from it. */
  actual: never;
}

export interface Formula {
  /** Every input here must be required, or listed in `optional`. */
  input(columns: Columns, tracker: Tracker): Record<string, unknown>;
  optional?: string[];
  /** Tried besides the defaults, which `expected` states for itself. */
  variants?: object[];
  expected(context: Context, options: never): number[] | Record<string, number[]>;
}

export const sum = (xs: number[]) => xs.reduce((total, x) => total + x, 0);
export const mean = (xs: number[]) => (new Set(xs).size === 1 ? xs[0] : sum(xs) / xs.length);
export function variance(xs: number[], lost = 1): number {
  const centre = mean(xs);
  return xs.length > lost ? sum(xs.map((x) => (x - centre) ** 2)) / (xs.length - lost) : 0;
}
export const std = (xs: number[], lost = 1) => Math.sqrt(variance(xs, lost));
export const z = (x: number, xs: number[], epsilon = 1e-6) =>
  std(xs) > 0 ? (x - mean(xs)) / (std(xs) + epsilon) : 0;
export const clip = (x: number, low: number, high: number) => Math.max(low, Math.min(high, x));

export function quantile(xs: number[], level: number): number {
  const sorted = xs.toSorted((a, b) => a - b);
  const at = level * (xs.length - 1);
  const share = at - Math.floor(at);
  return (1 - share) * sorted[Math.floor(at)] + share * sorted[Math.ceil(at)];
}

/** Each value stands for `count` tokens. */
export function whitener(entries: { value: number; count: number }[]): (x: number) => number {
  const tokens = sum(entries.map(({ count }) => count));
  const centre = sum(entries.map(({ value, count }) => value * count)) / tokens;
  const squares = sum(entries.map(({ value, count }) => (value - centre) ** 2 * count));
  return (x) => (x - centre) / Math.sqrt(squares / (tokens - 1) + 1e-8);
}

export const isScored = (row: Row) => !Number.isNaN(row.reward);
export const isCorrect = (row: Row) => row.reward >= 1;
export const rewardsOf = (rows: Row[]) => rows.map((row) => row.reward);
export const lengthsOf = (rows: Row[]) => rows.map((row) => row.length);
export const meanLogprob = (row: Row) => mean(row.tokens.map((token) => token.logprob));
export const grpo = (row: Row, group: Row[], epsilon?: number) => z(row.reward, rewardsOf(group), epsilon);
export const centred = (row: Row, group: Row[]) => row.reward - mean(rewardsOf(group));

/** The scored rows of the row's group. */
export const groupOf = (row: Row, rows: Row[]) =>
  rows.filter((other) => other.group === row.group && isScored(other));

export function groupsOf(rows: Row[]): Row[][] {
  const labels = new Set(rows.map((row) => row.group));
  return [...labels].map((label) => rows.filter((row) => row.group === label && isScored(row)));
}

export function eachRow(rows: Row[], formula: (row: Row, group: Row[]) => number, unscored = 0): number[] {
  return rows.map((row) => (isScored(row) ? formula(row, groupOf(row, rows)) : unscored));
}

/** `at` counts the row's unmasked tokens. */
export function eachToken(
  rows: Row[],
  formula: (token: Token, row: Row, at: number) => number,
  unscored: (token: Token) => number = () => 0,
): number[] {
  return rows.flatMap((row) =>
    row.all.map((token) => {
      if (token.masked) return 0;
      return isScored(row) ? formula(token, row, row.tokens.indexOf(token)) : unscored(token);
    }),
  );
}

export const scoredTokens = (rows: Row[]) => rows.filter(isScored).flatMap((row) => row.tokens);

export const toGo = (row: Row, at: number, gamma: number) =>
  sum(row.tokens.slice(at).map((token, k) => gamma ** k * token.reward));

/** Rows with the same answer. One without an answer is alone. */
export function clustersOf(group: Row[]): Row[][] {
  const keyOf = (row: Row) => (row.answer < 0 ? row : row.answer);
  return [...new Set(group.map(keyOf))].map((key) => group.filter((row) => keyOf(row) === key));
}

export const entropyOf = (masses: number[]) =>
  -sum(masses.map((m) => (m / sum(masses)) * Math.log(m / sum(masses))));
