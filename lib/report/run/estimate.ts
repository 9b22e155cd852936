// Means with 95% intervals. The samples of a task are not independent, so the task is the unit.
import { studentQuantile } from '../../advantages/math/statistics.js';
import type { Interval } from '../cells.js';

/** A single task has no interval. */
export interface Estimate extends Interval {
  tasks: number;
}

/** The mean over all the items of many tasks, in constant memory. */
export class TaskMean {
  private tasks = 0;
  /** Taken off every item, so that the squares of large values do not cancel. */
  private origin = 0;
  private readonly totals = { count: 0, sum: 0, sumSum: 0, sumCount: 0, countCount: 0, plainSum: 0 };

  /** Adds `copies` tasks, each with `count` items that add up to `plainSum`. */
  add(plainSum: number, count = 1, copies = 1): void {
    if (count === 0 || !Number.isFinite(plainSum)) return;
    if (this.tasks === 0) this.origin = plainSum / count;
    const sum = plainSum - this.origin * count;
    const { totals } = this;
    this.tasks += copies;
    totals.plainSum += copies * plainSum;
    totals.count += copies * count;
    totals.sum += copies * sum;
    totals.sumSum += copies * sum * sum;
    totals.sumCount += copies * sum * count;
    totals.countCount += copies * count * count;
  }

  /** With Student's interval. */
  estimate(): Estimate | null {
    return this.within((mean, variance, t) => {
      const reach = t * Math.sqrt(variance);
      return [mean - reach, mean + reach];
    });
  }

  /** For items from 0 to 1: Wilson's interval at the effective sample size, which is not empty at 0% or 100%. */
  share(): Estimate | null {
    return this.within((mean, variance, t) => {
      const size = variance > 1e-18 ? (mean * (1 - mean)) / variance : this.tasks;
      const pull = (t * t) / size;
      const reach = Math.sqrt(pull * mean * (1 - mean) + (pull * pull) / 4);
      const [low, high] = [-reach, reach].map((side) => (mean + pull / 2 + side) / (1 + pull));
      return [Math.max(0, low), Math.min(1, high)];
    });
  }

  private within(bounds: (mean: number, variance: number, t: number) => [number, number]): Estimate | null {
    const { tasks } = this;
    if (tasks === 0) return null;
    const { count, sum, sumSum, sumCount, countCount, plainSum } = this.totals;
    const value = plainSum / count;
    if (tasks === 1) return { value, interval: null, tasks };
    const offset = sum / count;
    const residuals = Math.max(0, sumSum - 2 * offset * sumCount + offset * offset * countCount);
    const variance = (residuals / count ** 2) * (tasks / (tasks - 1));
    return { value, interval: bounds(value, variance, studentQuantile(tasks - 1)), tasks };
  }
}
