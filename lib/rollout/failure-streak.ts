import { CoppiceError } from '../core/errors.js';
import type { Episode } from './episode.js';

type Outcomes = readonly Pick<Episode, 'error'>[];

/**
 * Stops a rollout in which nothing works any more. "In a row" is by input order: a refused prompt comes back
 * long before its healthy neighbours, so by order of arrival scattered failures would look like a streak.
 */
export class FailureStreak {
  /** By index, the batches that came ahead of their turn. For each group, an error if all of it failed, else null. */
  private readonly early = new Map<number, (string | null)[]>();
  private next = 0;
  private length = 0;

  constructor(private readonly limit: number) {}

  record(index: number, groups: readonly Outcomes[]): void {
    const groupError = (episodes: Outcomes) =>
      episodes.every(({ error }) => error !== null) ? (episodes[0]?.error ?? null) : null;
    this.early.set(index, groups.map(groupError));
    for (let errors = this.early.get(this.next); errors; errors = this.early.get(this.next)) {
      this.early.delete(this.next++);
      for (const error of errors) this.count(error);
    }
  }

  private count(error: string | null): void {
    this.length = error === null ? 0 : this.length + 1;
    if (this.length < this.limit) return;
    const streak = `${this.limit} failed groups in a row (\`maxFailures\`)`;
    throw new CoppiceError('TOO_MANY_FAILURES', `stopped after ${streak}; the last: ${error}`);
  }
}
