import { describe } from '../core/errors.js';
import { count } from '../text/format.js';
import { isMissingMarker } from '../text/record.js';

/** Answers that look like a missing value. A reward for text must take them, since "n/a" or "Nan" may be meant. */
export class DoubtfulAnswers {
  readonly #ids = new Set<string>();
  #first: string | undefined;

  add(taskId: string, answer: unknown): void {
    if (!isMissingMarker(answer)) return;
    this.#ids.add(taskId);
    this.#first ??= `task ${describe(taskId)} has ${describe(answer)}`;
  }

  report(input: string, warn: (message: string) => void): void {
    if (this.#first === undefined) return;
    warn(
      `in ${count(this.#ids.size)} of the tasks of ${input}, the answer looks like a missing value (${this.#first}). ` +
        'Rewards get it as text, so remove those rows unless it is meant',
    );
  }
}
