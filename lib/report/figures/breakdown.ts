// The main figures for each value of a column.
import type { RunRow } from '../../data/run/columns.js';
import { clipped, valueText } from '../../text/format.js';
import { type Estimate, TaskMean } from './estimate.js';
import { measure } from './measure.js';

const MAX_VALUES = 200;
const OTHERS = '(other values)';

export interface Slice {
  /** Null for the rows that have none. */
  value: string | null;
  tasks: number;
  samples: number;
  meanReward: Estimate | null;
  passAt1: Estimate | null;
  meanTokens: Estimate | null;
}

const newSlice = () => ({
  tasks: 0,
  samples: 0,
  reward: new TaskMean(),
  pass: new TaskMean(),
  tokens: new TaskMean(),
});

/** The rows of a task may differ in the column, as logged answers of several models do. */
export class Breakdown {
  private readonly slices = new Map<string | null, ReturnType<typeof newSlice>>();

  constructor(
    readonly column: string,
    private readonly passingReward: number,
  ) {}

  add(task: readonly RunRow[]): void {
    const rowsOfSlice = new Map<ReturnType<typeof newSlice>, RunRow[]>();
    for (const row of task) {
      let value = row[this.column] == null ? null : clipped(valueText(row[this.column]), 200);
      if (this.slices.size >= MAX_VALUES && !this.slices.has(value)) value = OTHERS;
      const slice = this.slices.get(value) ?? newSlice();
      this.slices.set(value, slice);
      const rows = rowsOfSlice.get(slice) ?? [];
      rowsOfSlice.set(slice, rows);
      rows.push(row);
    }
    for (const [slice, rows] of rowsOfSlice) {
      const { rewardSum, rewarded, passes, tokenSum, tokenized } = measure(rows, this.passingReward);
      slice.tasks++;
      slice.samples += rows.length;
      slice.reward.add(rewardSum, rewarded);
      if (rewarded > 0) slice.pass.add(passes / rewarded);
      slice.tokens.add(tokenSum, tokenized);
    }
  }

  list(): Slice[] {
    const isLast = (value: string | null) => Number(value === null || value === OTHERS);
    return [...this.slices]
      .sort(([a], [b]) => isLast(a) - isLast(b) || `${a}`.localeCompare(`${b}`, 'en', { numeric: true }))
      .map(([value, { tasks, samples, reward, pass, tokens }]) => ({
        ...{ value, tasks, samples },
        ...{ meanReward: reward.estimate(), passAt1: pass.share(), meanTokens: tokens.estimate() },
      }));
  }
}
