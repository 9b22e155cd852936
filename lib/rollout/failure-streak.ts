import { CoppiceError } from '../errors.js';
import type { Episode } from './episode.js';

/**
 * Stops a rollout in which nothing works any more. "In a row" is by input order: a refused prompt comes back
 * long before its healthy neighbours, so by order of arrival scattered failures would look like a streak.
 */
export class FailureStreak {
  /** By index, the groups that came ahead of their turn: an error if all of one failed, else null. */
  private readonly early = new Map<number, string | null>();
  private next = 0;
  private length = 0;

  constructor(private readonly limit: number) {}

  record(index: number, episodes: readonly Episode[]): void {
    const hasFailed = episodes.length > 0 && episodes.every(({ error }) => error !== null);
    this.early.set(index, hasFailed ? episodes[0].error : null);
    while (this.early.has(this.next)) {
      const error = this.early.get(this.next);
      this.early.delete(this.next++);
      this.length = error === null ? 0 : this.length + 1;
      if (this.length < this.limit) continue;
      throw new CoppiceError(
        'TOO_MANY_FAILURES',
        `stopped after ${this.limit} failed groups in a row (maxFailures, --max-failures); the last: ${error}`,
      );
    }
  }
}
