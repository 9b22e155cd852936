import { CoppiceError } from '../core/errors.js';
import { findCell } from '../data/columns.js';
import { ColumnSurvey, type KeptColumn } from '../data/run/columns.js';
import { type Manifest, readManifest, type Source } from '../data/run/manifest.js';
import type { LocateOptions } from '../data/sources/paths.js';
import { DataSource, type SourceOptions } from '../data/sources/source.js';
import { openPromptShape, type PromptFlags } from '../data/tasks/prompt-options.js';
import type { PromptShape } from '../data/tasks/prompt-shape.js';
import { isConversation, type LastTurn, promptOf, standInAnswer, type Task } from '../data/tasks/task.js';
import { TaskFile, type TaskFileOptions } from '../data/tasks/task-file.js';
import type { Row } from '../text/record.js';
import { DoubtfulAnswers } from './doubtful-answers.js';
import type { RowChecks } from './environments.js';
import { limitByOf, lowestIdsIn } from './limit.js';
import { rowRulesOf } from './stored-rules.js';

type FormatFlags = Pick<SourceOptions, 'inputFormat' | 'encoding' | 'delimiter' | 'decimalMark'>;

export interface InputOptions extends PromptFlags, FormatFlags {
  data: string | string[];
  /** A list is kept beside the prompt and the answer. */
  keep: 'all' | 'none' | readonly string[];
  /** Counted over all shards together. */
  limit?: number;
  /** This process takes every `count`th row, starting at `index`. Skipped rows count, as a limit may admit them later. */
  shard: { index: number; count: number };
  skipBadRows: boolean;
  lastTurn?: LastTurn;
  /** How many tasks may be reordered together. */
  orderWindow?: number;
}

/** The caller closes it. */
export function openSource(
  flags: Pick<InputOptions, 'data' | 'maxRowSize'> & Partial<InputOptions>,
  locating: LocateOptions,
): Promise<DataSource> {
  const { data, maxRowSize, map, inputFormat, encoding, delimiter, decimalMark } = flags;
  return DataSource.open(data, {
    ...locating,
    maxRowBytes: maxRowSize,
    skipBadRows: flags.skipBadRows,
    map,
    inputFormat,
    encoding,
    delimiter,
    decimalMark,
  });
}

/** An input that has been read through once, so that its faults show before any work is done. */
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
  options: InputOptions & { out?: string },
  rowChecks: RowChecks,
  warn: (message: string) => void,
  onDownload?: LocateOptions['onDownload'],
): Promise<JobInput> {
  const shape = await openPromptShape(options);
  const source = await openSource(options, { onWarning: warn, onDownload });
  try {
    return await surveyTasks(source, shape, options, rowChecks, warn);
  } catch (error) {
    await source.close();
    throw error;
  }
}

/** The same, of a source that is already open. */
export async function surveyTasks(
  source: DataSource,
  shape: PromptShape,
  options: InputOptions & { out?: string },
  rowChecks: RowChecks,
  warn: (message: string) => void,
): Promise<JobInput> {
  const { map, limit, shard } = options;
  const stored = options.out === undefined ? undefined : await readManifest(options.out);
  const lastTurn = options.lastTurn ?? storedLastTurn(stored) ?? 'reference';
  const rowRules = await rowRulesOf(source, shape, options, stored, 'tasks');
  const limitBy = limitByOf(source, limit, stored);
  const taken = limitBy && limit !== undefined ? await lowestIdsIn(source, limit) : undefined;
  const rules = {
    map,
    shape,
    lastTurn,
    ...rowChecks,
    isWanted: taken && ((row: Row) => taken.has(row.task_id)),
  };
  const isInShard = (task: Task) => task.rowNumber % shard.count === shard.index;
  const file = new TaskFile(source, rules);
  return {
    ...(await readThrough(source.name, file, { ...options, rules, rowRules, isInShard, warn })),
    name: source.name,
    settings: { ...source.settings, ...shape.settings, lastTurn, limitBy, rowRules },
    sources: {
      data: { name: source.name, fingerprint: source.fingerprint },
      fewShot: shape.source,
    },
    async *tasks() {
      for await (const tasks of file.batches({ limit, onBadRow() {}, hasUniqueIds: true })) {
        for (const task of tasks) if (isInShard(task)) yield task;
      }
    },
    close: () => source.close(),
  };
}

/** A run goes on as it began. One whose manifest does not say took the last turn as context. */
function storedLastTurn(stored: Manifest | undefined): LastTurn | undefined {
  return stored && (stored.settings.lastTurn === 'reference' ? 'reference' : 'context');
}

interface Survey extends InputOptions {
  rules: TaskFileOptions;
  rowRules: number | undefined;
  isInShard(task: Task): boolean;
  warn(message: string): void;
}

async function readThrough(name: string, file: TaskFile, survey: Survey) {
  const { limit, keep, skipBadRows, rules, isInShard, warn } = survey;
  const found = { taskCount: 0, skippedRows: 0, hasConversations: false };
  const columns = new ColumnSurvey();
  const doubtful = new DoubtfulAnswers();
  const onBadRow = (problem: string) => {
    if (++found.skippedRows <= WARNINGS_SHOWN) warn(`skipped ${problem}`);
  };
  // Of every row, whatever the limit: one may have tools or a passage that the first lacks.
  const parts = new Set<string>();
  const onRow = (row: Row) => {
    columns.add(row);
    if (survey.rowRules) for (const name of rules.shape?.columnsOf(row) ?? []) parts.add(name);
  };
  let first: Task | undefined;
  let isWarned = survey.lastTurn !== undefined;
  for await (const tasks of file.batches({
    limit,
    onBadRow: skipBadRows ? onBadRow : undefined,
    onRow: keep === 'none' ? undefined : onRow,
  })) {
    for (const task of tasks) {
      first ??= task;
      if (rules.checkAnswer) doubtful.add(task.id, task.answer);
      if (isInShard(task)) found.taskCount++;
      if (!isConversation(task.prompt)) continue;
      found.hasConversations ||= task.plainText === undefined;
      if (isWarned || promptOf(task.row, { ...rules, lastTurn: 'reference' }).reference === undefined)
        continue;
      warn(lastTurnNotice(name, rules.lastTurn));
      isWarned = true;
    }
  }
  if (!first)
    throw new CoppiceError('INVALID_INPUT', `${name} has no ${found.skippedRows > 0 ? 'usable ' : ''}rows`);
  doubtful.report(name, warn);
  return { ...found, kept: columns.kept(columnsToKeep(first, parts, survey)) };
}

function lastTurnNotice(name: string, lastTurn: LastTurn | undefined): string {
  const meaning =
    lastTurn === 'reference'
      ? 'It is left out of the prompt and taken as the reference; --last-turn context keeps it in'
      : 'It stays in the prompt, as when this run began; a new --out takes it as the reference';
  return `conversations in ${name} end with an assistant turn. ${meaning}`;
}

/** The prompt and the answer go by the first task alone, so that a larger limit keeps the same columns. */
function columnsToKeep(first: Task, parts: Set<string>, { keep, map }: Survey): 'all' | string[] {
  if (keep === 'all') return keep;
  if (keep === 'none') return [];
  const { row, answer } = first;
  const answerCell = findCell(row, 'answer', map) ?? (answer === undefined ? undefined : standInAnswer(row));
  const usual = [findCell(row, 'prompt', map), answerCell].flatMap((cell) => cell?.path[0] ?? []);
  return [...usual, ...parts, ...keep];
}
