import { passAtK } from '../../jobs/summary.js';
import { type Estimate, TaskMean } from './estimate.js';

/** How many tasks had so many passes out of so many rewards, from which any pass@k follows. */
export class PassCounts {
  private readonly tasksBySize = new Map<number, Map<number, number>>();

  add(rewarded: number, passes: number): void {
    if (rewarded === 0) return;
    const tasks = this.tasksBySize.get(rewarded) ?? new Map<number, number>();
    this.tasksBySize.set(rewarded, tasks.set(passes, (tasks.get(passes) ?? 0) + 1));
  }

  /** The most common number of rewards in a task; of several, the largest. 0 without any. */
  usualSize(): number {
    const sizes = [...this.tasksBySize].map(([size, tasks]) => ({
      size,
      tasks: [...tasks.values()].reduce((sum, count) => sum + count, 0),
    }));
    return sizes.sort((a, b) => b.tasks - a.tasks || b.size - a.size)[0]?.size ?? 0;
  }

  /** At the powers of two and the usual size, each over the tasks that have k rewards. */
  curve(): Record<number, Estimate> {
    const usual = this.usualSize();
    const curve: Record<number, Estimate> = {};
    for (let power = 1; power < 2 * usual; power *= 2) {
      const k = Math.min(power, usual);
      const mean = new TaskMean();
      for (const [size, tasks] of this.tasksBySize) {
        if (size >= k) for (const [passes, copies] of tasks) mean.add(passAtK(size, passes, k), 1, copies);
      }
      curve[k] = mean.share() as Estimate;
    }
    return curve;
  }
}
