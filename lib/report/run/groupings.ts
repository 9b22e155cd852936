// Metrics by a key from users' data, in bounded memory: errors by their message, and rows by a column.
import { groupBy, sumBy } from '../../core/lists.js';
import type { RunRow } from '../../data/run/columns.js';
import { clipped, valueText } from '../../text/format.js';
import { TaskMean } from './estimate.js';
import { totalTask } from './totals.js';

/** Creates its entries on demand. Past `limit` of them, all new keys share the entry of `overflow`. */
export class AutoMap<Key, Value> extends Map<Key, Value> {
  constructor(
    private readonly create: (key: Key) => Value,
    private readonly bound?: { limit: number; overflow: Key },
  ) {
    super();
  }

  at(wanted: Key): Value {
    const key =
      this.bound && this.size >= this.bound.limit && !this.has(wanted) ? this.bound.overflow : wanted;
    if (!this.has(key)) this.set(key, this.create(key));
    return this.get(key) as Value;
  }
}

const MAX_VARIANTS = 3;
const MAX_LISTED_ERRORS = 20;
const OTHER_ERRORS = '(other errors)';

/** `taskId` is one task that had it. */
type ErrorGroup = { message: string; count: number; taskId: string };

const newGroup = (message: string): ErrorGroup => ({ message, count: 0, taskId: '' });

/** By the first line. Many messages that differ only in their numbers become one, with # for each number. */
export class ErrorGroups {
  private readonly patterns = new AutoMap(
    (pattern: string) => ({
      all: newGroup(pattern),
      variants: new AutoMap(newGroup, { limit: MAX_VARIANTS, overflow: OTHER_ERRORS }),
    }),
    { limit: 1000, overflow: OTHER_ERRORS },
  );

  add(error: string, taskId: string): void {
    const message = clipped(error.trim().split('\n', 1)[0], 300);
    const { all, variants } = this.patterns.at(message.replace(/\d+/g, '#'));
    for (const group of [all, variants.at(message)]) {
      if (group.count++ === 0 || taskId < group.taskId) group.taskId = taskId;
    }
  }

  /** The most common first. The counts add up to all errors. */
  list(): ErrorGroup[] {
    const groups = [...this.patterns.values()]
      .flatMap(({ all, variants }) => (variants.size > MAX_VARIANTS ? all : [...variants.values()]))
      .sort((a, b) => b.count - a.count || (a.message < b.message ? -1 : 1));
    const listed = groups.filter(({ message }) => message !== OTHER_ERRORS).slice(0, MAX_LISTED_ERRORS);
    const rest = groups.filter((group) => !listed.includes(group));
    const count = sumBy(rest, (group) => group.count);
    return count === 0 ? listed : [...listed, { ...rest[0], message: OTHER_ERRORS, count }];
  }
}

const OTHER_VALUES = '(other values)';

const newSlice = () => ({
  tasks: 0,
  samples: 0,
  reward: new TaskMean(),
  pass: new TaskMean(),
  tokens: new TaskMean(),
});

/** The rows of a task may differ in the column, as logged answers of several models do. */
export class Breakdown {
  /** Null is for the rows that have no value. */
  private readonly slices = new AutoMap(newSlice, { limit: 200, overflow: OTHER_VALUES as string | null });

  constructor(
    private readonly column: string,
    private readonly passingReward: number,
  ) {}

  add(task: readonly RunRow[]): void {
    const sliceFor = ({ [this.column]: cell }: RunRow) =>
      this.slices.at(cell == null ? null : clipped(valueText(cell), 200));
    for (const [slice, rows] of groupBy(task, sliceFor)) {
      const { reward, pass, tokens } = totalTask(rows, this.passingReward);
      slice.tasks++;
      slice.samples += rows.length;
      slice.reward.add(...reward);
      slice.pass.add(pass[0] / pass[1]);
      slice.tokens.add(...tokens);
    }
  }

  result() {
    const isLast = (value: string | null) => Number(value === null || value === OTHER_VALUES);
    const slices = [...this.slices]
      .sort(([a], [b]) => isLast(a) - isLast(b) || `${a}`.localeCompare(`${b}`, 'en', { numeric: true }))
      .map(([value, { tasks, samples, reward, pass, tokens }]) => {
        const means = { meanReward: reward.estimate(), passAt1: pass.share(), meanTokens: tokens.estimate() };
        return { value, tasks, samples, ...means };
      });
    return { column: this.column, slices };
  }
}
