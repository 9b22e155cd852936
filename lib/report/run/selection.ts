// Which tasks the page shows: a random draw that depends on their ids alone, not on the order of the rows.
import { createHash } from 'node:crypto';
import type { RunRow } from '../../data/run/columns.js';

const MAX_SAMPLES_OF_TASK = 64;
/** Tasks with errors are few and wanted, so some are shown whether or not they are drawn. */
const FAILED_TASKS = 5;
/** The size that a task is allowed on average, in tokens or characters. */
const SIZE_OF_TASK = 2500;
const MIN_SIZE = 500_000;

export interface Selected {
  key: string;
  rank: number;
  /** Its first samples, which hold the parents of any among them. */
  rows: RunRow[];
  samples: number;
  size: number;
}

export class Selection {
  private readonly drawn: LowestRanks;
  private readonly failed = new LowestRanks(FAILED_TASKS, MIN_SIZE / 5);

  /** `preferred` keys come before all others: those that the other run of a comparison shows. */
  constructor(
    maxTasks: number,
    private readonly preferred: ReadonlySet<string>,
  ) {
    this.drawn = new LowestRanks(maxTasks, Math.max(MIN_SIZE, maxTasks * SIZE_OF_TASK));
  }

  add(key: string, rows: readonly RunRow[]): void {
    const draw = createHash('sha256').update(key).digest().readUIntBE(0, 6) / 2 ** 48;
    const rank = this.preferred.has(key) ? draw - 1 : draw;
    this.drawn.offer(key, rank, rows);
    if (rows.some(({ error }) => error !== null)) this.failed.offer(key, rank, rows);
  }

  /** One task for each key. */
  tasks(): Selected[] {
    return [...new Map([...this.failed.kept, ...this.drawn.kept].map((task) => [task.key, task])).values()];
  }
}

/** The longest run of lowest ranks that keeps within both limits, and at least one task. */
class LowestRanks {
  readonly kept: Selected[] = [];
  private size = 0;
  private cutOff = Infinity;

  constructor(
    private readonly maxTasks: number,
    private readonly maxSize: number,
  ) {}

  offer(key: string, rank: number, all: readonly RunRow[]): void {
    if (rank >= this.cutOff) return;
    const task: Selected = { key, rank, rows: [], samples: all.length, size: 0 };
    for (const row of all.slice(0, MAX_SAMPLES_OF_TASK)) {
      if (task.size > MIN_SIZE / 4) break;
      task.rows.push(row);
      task.size += pageSize(row, task.rows.length === 1);
    }
    const { kept } = this;
    kept.splice(kept.findLastIndex((other) => other.rank < rank) + 1, 0, task);
    this.size += task.size;
    while (kept.length > this.maxTasks || (this.size > this.maxSize && kept.length > 1)) {
      const last = kept.pop() as Selected;
      this.size -= last.size;
      this.cutOff = last.rank;
    }
  }
}

/** In tokens. On the page, a token takes about as much as 16 characters of plain text. */
function pageSize({ completion_ids, prompt_ids, ...rest }: RunRow, isFirst: boolean): number {
  const texts = Object.values(rest).filter((cell) => !Array.isArray(cell) || typeof cell[0] !== 'number');
  return (
    completion_ids.length + (isFirst ? (prompt_ids?.length ?? 0) / 2 : 0) + JSON.stringify(texts).length / 16
  );
}
