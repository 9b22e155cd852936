// What the figures need to know of one task's rows.

import { reaches } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';

/** Sums, with the number of items in each. */
export interface Measure {
  rewardSum: number;
  rewarded: number;
  passes: number;
  tokenSum: number;
  /** Samples with a length in tokens. */
  tokenized: number;
  entropySum: number;
  entropyTokens: number;
  /** The chance that the majority's answer passes, and 1 if there was a vote. */
  voteSum: number;
  votes: number;
}

export function measure(rows: readonly RunRow[], passingReward: number, vote?: number): Measure {
  const sums = { rewardSum: 0, rewarded: 0, passes: 0, tokenSum: 0, tokenized: 0 };
  let [entropySum, entropyTokens] = [0, 0];
  for (const row of rows) {
    if (hasReward(row)) {
      sums.rewardSum += row.reward;
      sums.rewarded++;
      if (reaches(row.reward, passingReward)) sums.passes++;
    }
    const length = lengthOf(row);
    if (length !== null) {
      sums.tokenSum += length;
      sums.tokenized++;
    }
    eachSampled(row, row.entropy, (entropy) => {
      entropySum += entropy;
      entropyTokens++;
    });
  }
  return Object.assign(sums, {
    entropySum,
    entropyTokens,
    voteSum: vote ?? 0,
    votes: Number(vote !== undefined),
  });
}

export function hasReward(row: RunRow): row is RunRow & { reward: number } {
  return Number.isFinite(row.reward);
}

/** In tokens, replies included. Null for a failed generation, and for text that was never tokenized. */
export function lengthOf(row: RunRow): number | null {
  if (row.finish_reason === 'error' || (row.prompt_ids === null && row.loss_mask.length === 0)) return null;
  return row.completion_ids.length;
}

/** A column's value, if it is a list with a number for each of the row's tokens. */
export function perToken(row: RunRow, cell: unknown): number[] | null {
  return Array.isArray(cell) && cell.length === row.loss_mask.length ? cell : null;
}

/** Visits a per-token list's finite values at the tokens that the policy wrote. */
export function eachSampled(row: RunRow, cell: unknown, visit: (value: number, at: number) => void): void {
  const values = perToken(row, cell) ?? [];
  for (let at = 0; at < values.length; at++) {
    if (row.loss_mask[at] && Number.isFinite(values[at])) visit(values[at], at);
  }
}
