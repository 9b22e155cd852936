// Two runs, task by task. Pairing takes the difficulty of the tasks out of the interval of a difference.
import { passAtK } from '../../jobs/summary.js';
import { Distribution } from './distribution.js';
import { TaskMean } from './estimate.js';
import type { Metrics } from './metrics.js';
import { type TaskTotals, TOTALS, type Total } from './totals.js';

/** The totals of a run's tasks, packed, since there may be millions. Tasks with one key add up. */
export class TotalsByTask {
  readonly offsets = new Map<string, number>();
  private readonly values: number[] = [];

  add(key: string, task: TaskTotals): void {
    const offset = this.offsets.get(key) ?? this.values.length;
    this.offsets.set(key, offset);
    for (const [i, value] of TOTALS.flatMap((name) => task[name]).entries())
      this.values[offset + i] = (this.values[offset + i] ?? 0) + value;
  }

  get(key: string, name: keyof TaskTotals): Total {
    const at = (this.offsets.get(key) ?? NaN) + 2 * TOTALS.indexOf(name);
    return [this.values[at], this.values[at + 1]];
  }
}

interface Side {
  summary: Pick<Metrics, 'estimates'>;
  totals: TotalsByTask;
}

/** Differences are the second run's minus the first's, and each task counts once. */
export function compareRuns(a: Side, b: Side) {
  const paired = [...a.totals.offsets.keys()].filter((key) => b.totals.offsets.has(key));
  /** For each paired task. NaN where either run lacks the metric. */
  const gaps = (name: keyof TaskTotals, metric = ([sum, count]: Total) => sum / count) =>
    paired.map((key) => metric(b.totals.get(key, name)) - metric(a.totals.get(key, name)));
  const mean = (values: number[]) => {
    const sums = new TaskMean();
    for (const value of values) sums.add(value);
    return sums.estimate();
  };

  const [first, second] = [a.summary.estimates, b.summary.estimates];
  const ks = Object.keys(first.passAtK).filter((k) => k in second.passAtK);
  const passGaps = ks.map(Number).flatMap((k) => {
    const gap = mean(gaps('pass', ([passes, rewards]) => (rewards < k ? NaN : passAtK(rewards, passes, k))));
    return gap ? [[k, gap] as const] : [];
  });
  const rounded = gaps('reward').map((gap) => Number(gap.toFixed(12))); // the order of a sum is no difference
  const rewardGaps = new Distribution();
  for (const gap of rounded) rewardGaps.add(gap);
  const [better, worse, equal] = [1, -1, 0].map(
    (sign) => rounded.filter((gap) => Math.sign(gap) === sign).length,
  );

  const differences: Metrics['estimates'] = {
    meanReward: mean(gaps('reward')),
    meanLoggedReward: null,
    passAtK: Object.fromEntries(passGaps),
    majorityVote: first.majorityVote && second.majorityVote && mean(gaps('vote')),
    meanTokens: mean(gaps('tokens')),
    meanEntropy: mean(gaps('entropy')),
  };
  const unpairedTasks = [a, b].map(({ totals }) => totals.offsets.size - paired.length);
  return { pairedTasks: paired.length, better, worse, equal, unpairedTasks, differences, rewardGaps };
}
