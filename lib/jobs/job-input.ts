import { findCell } from '../data/input/columns.js';
import type { PromptFlags } from '../data/input/prompt-shape.js';
import { DataSource } from '../data/input/source.js';
import { isConversation, type Task } from '../data/input/task.js';
import { TaskFile } from '../data/input/task-file.js';
import { type KeptColumn, keptColumns } from '../data/run/kept-columns.js';
import type { Source } from '../data/run/manifest.js';
import { CoppiceError } from '../errors.js';
import type { RowChecks } from './job-environments.js';

export interface InputOptions extends PromptFlags {
  data: string | string[];
  /** A list is kept beside the prompt and the answer. */
  keep: 'all' | 'none' | readonly string[];
  /** Counted over all shards together. */
  limit?: number;
  /** This process takes every `count`th row, starting at `index`. Skipped rows count, as a limit may admit them later. */
  shard: { index: number; count: number };
  skipBadRows: boolean;
}

/** The caller closes it. */
export function openSource({
  data,
  maxRowSize,
}: Pick<InputOptions, 'data' | 'maxRowSize' | 'map'>): Promise<DataSource> {
  return DataSource.open(data, { maxRowBytes: maxRowSize });
}

/** An input file that has been read through once, so that its faults show before any work is done. */
export interface JobInput {
  /** For the manifest. */
  settings: Record<string, unknown>;
  sources: Record<string, Source | null>;
  name: string;
  kept: KeptColumn[];
  /** In this shard. */
  taskCount: number;
  skippedRows: number;
  hasConversations: boolean;
  /** Reads this shard's tasks again. */
  tasks(): AsyncGenerator<Task>;
  close(): Promise<void>;
}

const WARNINGS_SHOWN = 5;

export async function surveyInput(
  options: InputOptions,
  rowChecks: RowChecks,
  warn: (message: string) => void,
): Promise<JobInput> {
  const { data, map, limit, shard, skipBadRows } = options;
  const file = await TaskFile.open(String(data), { map, maxRowBytes: options.maxRowSize, ...rowChecks });
  const read = (onBadRow: (problem: string) => void) =>
    file.tasks({ limit, onBadRow: skipBadRows ? onBadRow : undefined });

  const isInShard = (task: Task) => task.rowNumber % shard.count === shard.index;

  let taskCount = 0;
  let skippedRows = 0;
  let hasConversations = false;
  let first: Task | undefined;
  const onBadRow = (problem: string) => {
    if (++skippedRows <= WARNINGS_SHOWN) warn(`skipped ${problem}`);
  };
  for await (const task of read(onBadRow)) {
    first ??= task;
    hasConversations ||= isConversation(task.prompt);
    if (isInShard(task)) taskCount++;
  }
  if (!first)
    throw new CoppiceError('INVALID_INPUT', `${data} has no ${skippedRows > 0 ? 'usable ' : ''}rows`);

  return {
    settings: {},
    sources: { data: { name: file.path, fingerprint: file.fingerprint } },
    name: file.path,
    async close() {},
    kept: await keptColumns(file.rows(), columnsToKeep(first, options)),
    taskCount,
    skippedRows,
    hasConversations,
    async *tasks() {
      for await (const task of read(() => {})) if (isInShard(task)) yield task;
    },
  };
}

/** Goes by the first task alone, so that a larger limit keeps the same columns. */
function columnsToKeep(first: Task, { keep, map }: InputOptions): 'all' | string[] {
  if (keep === 'all') return keep;
  if (keep === 'none') return [];
  const usual = (['prompt', 'answer'] as const).flatMap(
    (role) => findCell(first.row, role, map)?.path[0] ?? [],
  );
  return [...usual, ...keep];
}
