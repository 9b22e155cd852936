// The first reading of an input, which finds its faults before any work is done.
import { describe } from '../../core/errors.js';
import { count } from '../../text/format.js';
import { isConversation } from '../../text/messages.js';
import { inNaturalOrder } from '../../text/names.js';
import { badInput, isMissingMarker, type Row } from '../../text/record.js';
import { type ColumnMap, findCell } from '../columns.js';
import { ColumnSurvey, type KeptColumn } from '../run/columns.js';
import type { DataSource } from '../sources/source.js';
import type { PromptShape } from '../tasks/prompt-shape.js';
import { findPrompt, type LastTurn, standInAnswer, type Task } from '../tasks/task.js';
import { TaskFile, type TaskFileOptions } from '../tasks/task-file.js';

const WARNINGS_SHOWN = 5;

export type RowChecks = Pick<TaskFileOptions, 'needsPrompt' | 'checkAnswer' | 'checkRow'>;

export interface ScanOptions extends RowChecks {
  map: ColumnMap;
  shape: PromptShape;
  /** A list is kept beside the prompt and the answer. */
  keep: 'all' | 'none' | readonly string[];
  /** In tasks, or groups of a log. */
  limit?: number;
  skipBadRows: boolean;
  onWarning(message: string): void;
}

/** What a scan of either kind learns. */
export interface Scan {
  source: DataSource;
  kept: KeptColumn[];
  skippedRows: number;
  /** Some prompt needs a chat template. */
  hasConversations: boolean;
  /** Some row's `messages` end in a reply that could be its reference. */
  hasReferences: boolean;
}

/** What is wrong with the rows so far, short of ending the scan. */
export class ScanWarnings {
  skippedRows = 0;
  readonly #doubtfulIds = new Set<string>();
  #firstDoubt: string | undefined;

  constructor(
    private readonly source: DataSource,
    private readonly options: ScanOptions,
  ) {}

  skip(problem: string): void {
    if (!this.options.skipBadRows) throw badInput(problem);
    if (++this.skippedRows <= WARNINGS_SHOWN) this.options.onWarning(`skipped ${problem}`);
  }

  /** A reward for text must take an answer that looks like a missing value, since "n/a" or "Nan" may be meant. */
  noteAnswer(taskId: string, answer: unknown): void {
    if (!this.options.checkAnswer || !isMissingMarker(answer)) return;
    this.#doubtfulIds.add(taskId);
    this.#firstDoubt ??= `task ${describe(taskId)} has ${describe(answer)}`;
  }

  /** Returns the first usable row, without which the input is refused. */
  finish<First>(first: First | undefined): First {
    const { name } = this.source;
    if (!first) throw badInput(`${name} has no ${this.skippedRows > 0 ? 'usable ' : ''}rows`);
    if (this.#firstDoubt === undefined) return first;
    this.options.onWarning(
      `in ${count(this.#doubtfulIds.size)} of the tasks of ${name}, the answer looks like a missing value ` +
        `(${this.#firstDoubt}). Rewards get it as text, so remove those rows unless it is meant`,
    );
    return first;
  }
}

/** What a limit takes of a run folder, whose order of tasks depends on timing. */
export function lowestIds(ids: Iterable<string>, limit: number): Set<unknown> {
  return new Set(inNaturalOrder([...ids]).slice(0, limit));
}

export interface TaskScan extends Scan {
  /** In this shard. */
  taskCount: number;
  /** Reads this shard's tasks again. */
  tasks(): AsyncGenerator<Task>;
}

interface TaskScanOptions extends ScanOptions {
  lastTurn?: LastTurn;
  /** Every `count`th row, from `index`. Skipped rows count, as a larger limit on their size may admit them later. */
  shard?: { index: number; count: number };
  /** Whether the columns that may go into a prompt are kept beside it. */
  keepsParts?: boolean;
}

export async function scanTasks(source: DataSource, options: TaskScanOptions): Promise<TaskScan> {
  const { map, shape, keep, limit, lastTurn = 'reference', shard = { index: 0, count: 1 } } = options;
  let taken: Set<unknown> | undefined;
  if (source.run && limit !== undefined) {
    const ids = new Set<string>();
    for await (const record of source.records()) if ('row' in record) ids.add(record.row.task_id as string);
    taken = lowestIds(ids, limit);
  }
  const rules = { ...options, lastTurn, isWanted: taken && ((row: Row) => taken.has(row.task_id)) };
  const file = new TaskFile(source, rules);
  const isInShard = (task: Task) => task.rowNumber % shard.count === shard.index;

  const warnings = new ScanWarnings(source, options);
  const onBadRow = options.skipBadRows ? (problem: string) => warnings.skip(problem) : undefined;
  // Of every row, whatever the limit: one may have tools or a passage that the first lacks.
  const [columns, parts] = [new ColumnSurvey(), new Set<string>()];
  const onRow = (row: Row) => {
    columns.add(row);
    if (options.keepsParts) for (const name of shape.partColumns(row)) parts.add(name);
  };
  const found = { taskCount: 0, hasConversations: false, hasReferences: false };
  let first: Task | undefined;
  for await (const tasks of file.batches({ limit, onBadRow, onRow: keep === 'none' ? undefined : onRow })) {
    for (const task of tasks) {
      first ??= task;
      warnings.noteAnswer(task.id, task.answer);
      if (isInShard(task)) found.taskCount++;
      if (!isConversation(task.prompt)) continue;
      found.hasConversations ||= task.plainText === undefined;
      found.hasReferences ||= lastTurn === 'reference' && findPrompt(task.row, rules).reference !== undefined;
    }
  }
  if (found.hasReferences && options.lastTurn === undefined) {
    options.onWarning(
      `conversations in ${source.name} end with an assistant turn. It is left out of the prompt and taken as ` +
        'the reference; `lastTurn: context` keeps it in',
    );
  }

  // The prompt and the answer go by the first task alone, so that a larger limit keeps the same columns.
  const { row, answer } = warnings.finish(first);
  const answerCell = findCell(row, 'answer', map) ?? (answer === undefined ? undefined : standInAnswer(row));
  const usual = [findCell(row, 'prompt', map), answerCell].flatMap((cell) => cell?.path[0] ?? []);
  return {
    ...found,
    source,
    skippedRows: warnings.skippedRows,
    kept: keep === 'none' ? [] : columns.kept(keep === 'all' ? keep : [...usual, ...parts, ...keep]),
    async *tasks() {
      for await (const tasks of file.batches({ limit, onBadRow() {}, hasUniqueIds: true }))
        for (const task of tasks) if (isInShard(task)) yield task;
    },
  };
}
