// A task's rows, reduced to the sums that the metrics need.
import { reaches } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';

export type Total = [sum: number, count: number];

/** `pass` counts the rewards that pass. `vote` is the chance that the majority's answer does. */
export const TOTALS = ['reward', 'pass', 'tokens', 'entropy', 'vote'] as const;
export type TaskTotals = Record<(typeof TOTALS)[number], Total>;

/** Of those that are finite numbers. */
export function total(values: readonly unknown[]): Total {
  const sums: Total = [0, 0];
  for (const value of values) if (Number.isFinite(value)) addTo(sums, value as number);
  return sums;
}

export function addTo(sums: Total, value: number): void {
  sums[0] += value;
  sums[1]++;
}

export function totalTask(rows: readonly RunRow[], passingReward: number, vote?: number): TaskTotals {
  const rewards = rows.map(({ reward }) => reward).filter(Number.isFinite);
  const entropy: Total = [0, 0];
  for (const row of rows) forEachSampled(row, row.entropy, (value) => addTo(entropy, value));
  return {
    reward: total(rewards),
    pass: total(rewards.map((reward) => Number(reaches(reward, passingReward)))),
    tokens: total(rows.map(tokenCount)),
    entropy,
    vote: total([vote]),
  };
}

/** Replies included. Null for a failed generation, and for text that was never tokenized. */
export function tokenCount(row: RunRow): number | null {
  if (row.finish_reason === 'error' || (row.prompt_ids === null && row.loss_mask.length === 0)) return null;
  return row.completion_ids.length;
}

/** A column's value, if it is a list with a number for each of the row's tokens. */
export function perToken(row: RunRow, cell: unknown): number[] | null {
  return Array.isArray(cell) && cell.length === row.loss_mask.length ? cell : null;
}

/** Visits a per-token list's finite values at the tokens that the policy wrote. */
export function forEachSampled(row: RunRow, cell: unknown, visit: (value: number, at: number) => void): void {
  const values = perToken(row, cell) ?? [];
  for (let at = 0; at < values.length; at++) {
    if (row.loss_mask[at] && Number.isFinite(values[at])) visit(values[at], at);
  }
}
