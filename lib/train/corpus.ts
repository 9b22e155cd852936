// An input on disk, to be drawn from in any order. Memory holds a few numbers and two hashes for each task.

import { shortHashOf } from '../core/hash.js';
import type { Prompt } from '../core/policy.js';
import { findCell } from '../data/columns.js';
import { textOf } from '../data/logs/conversation.js';
import type { LoggedRow, LoggedSample } from '../data/logs/sample.js';
import { Spool } from '../data/logs/spool.js';
import type { DataSource } from '../data/sources/source.js';
import type { PromptShape } from '../data/tasks/prompt-shape.js';
import { isConversation, type Task } from '../data/tasks/task.js';
import type { RowChecks } from '../jobs/environments.js';
import { surveyTasks } from '../jobs/input.js';
import { type LimitBy, withinLimit } from '../jobs/limit.js';
import { readGroups } from '../jobs/score/groups.js';
import { readLoggedRow } from '../jobs/score/logged-row.js';
import { storedRowReader } from '../jobs/score/stored-row.js';
import { type Survey, surveyLog } from '../jobs/score/survey.js';
import type { Row } from '../text/record.js';
import type { TrainJob } from './options.js';
import { splitTokenized } from './tokenized-row.js';

/** A task, and its completions if the input is a log. */
export interface Unit {
  task: Task;
  samples: LoggedSample[];
}

/** What is known of a unit without reading it. */
export interface Entry {
  /** Hashes of its prompts, as text and as ids, whichever it has. The first stands for it. None unless tasks are held out. */
  prompts: string[];
  /** Its task's prompt is ids, or it has none. */
  lacksText: boolean;
  /** False if its logged rewards show that it has nothing to teach. */
  isUseful: boolean;
}

export interface Corpus {
  source: DataSource;
  entries: Entry[];
  skippedRows: number;
  /** Of a log. */
  survey: Survey | undefined;
  /** Of a run folder: the id of each entry. */
  runIds?: string[];
  hasConversations: boolean;
  at(index: number): Unit;
  close(): Promise<void>;
}

export interface Reading {
  job: TrainJob;
  shape: PromptShape;
  checks: RowChecks;
  limitBy: LimitBy;
  warn(message: string): void;
}

const ROWS_PER_WRITE = 256;
const NO_PROMPTS: string[] = [];

export async function readTasks(source: DataSource, { job, shape, checks, warn }: Reading): Promise<Corpus> {
  const { tasks, skippedRows, hasConversations } = await surveyTasks(source, shape, job, checks, warn);
  const spooled = await spool(
    job,
    tasks(),
    (task) => ({ task, samples: [] }),
    () => true,
  );
  return { ...spooled, source, skippedRows, hasConversations, survey: undefined };
}

export async function readLog(
  source: DataSource,
  { job, shape, checks, limitBy, warn }: Reading,
  columns: readonly string[] = [],
  isUseful: (unit: Unit) => boolean = () => true,
): Promise<Corpus> {
  const rules = { map: job.map, shape, needsPrompt: true };
  const read: (row: Row) => LoggedRow = source.run
    ? storedRowReader(source.run, rules)
    : (row) => readLoggedRow(splitTokenized(row), rules);
  const survey = await surveyLog(source, job, { ...checks, read, columns }, warn);
  const isWanted = withinLimit(survey.ids, job.limit, limitBy);
  const groups = readGroups(source, survey, isWanted, job.out, new AbortController().signal);

  function unitOf({ index, rows }: { index: number; rows: Row[] }): Unit {
    const logged = rows.map(read);
    const samples = logged.flatMap((row) => row.samples);
    const [{ task: row, prompt, plain, tools, promptIds, answer }] = samples;
    // A run need not have kept the columns that its template read.
    const asked = source.run && shape.makesPrompt && checks.needsPrompt ? (promptIds ?? prompt) : prompt;
    const about = {
      id: survey.ids[index],
      group: logged[0].group,
      rowNumber: index,
      plainText: plain?.prompt,
      tools,
      answer,
      row,
    };
    return { task: { ...about, prompt: asked ?? (checks.needsPrompt ? promptIds : undefined) }, samples };
  }
  const spooled = await spool(job, groups, unitOf, isUseful);
  const runIds = source.run && survey.ids.filter((_, index) => isWanted(index));
  return { ...spooled, source, skippedRows: survey.skippedRows, hasConversations: false, survey, runIds };
}

async function spool<Item>(
  job: TrainJob,
  items: AsyncIterable<Item>,
  unitOf: (item: Item) => Unit,
  isUseful: (unit: Unit) => boolean,
): Promise<Pick<Corpus, 'entries' | 'at' | 'close'>> {
  const file = await Spool.open<Item>(job.out);
  const isSplit = job.holdout !== undefined || job.evalData !== undefined;
  const entries: Entry[] = [];
  try {
    const waiting: Item[] = [];
    let rows = 0;
    for await (const item of items) {
      const unit = unitOf(item);
      const { prompt } = unit.task;
      entries.push({
        prompts: isSplit ? promptsOf(unit, job) : NO_PROMPTS,
        lacksText: !prompt || !(typeof prompt === 'string' || isConversation(prompt)),
        isUseful: isUseful(unit),
      });
      waiting.push(item);
      rows += Math.max(unit.samples.length, 1);
      if (rows < ROWS_PER_WRITE) continue;
      await file.append(waiting.splice(0));
      rows = 0;
    }
    await file.append(waiting);
  } catch (error) {
    await file.close();
    throw error;
  }
  return { entries, at: (index) => unitOf(file.at(index)), close: () => file.close() };
}

function promptsOf({ task, samples }: Unit, { map }: TrainJob): string[] {
  const prompts = [
    ...samples.map(({ prompt }) => prompt),
    task.prompt,
    ...samples.map(({ promptIds }) => promptIds),
  ];
  const hashes = [...new Set(prompts.flatMap((prompt) => (prompt ? promptHash(prompt) : [])))];
  if (task.prompt) return hashes;
  // The environment makes the prompt from the row, or from a seed that follows from the id.
  const id = findCell(task.row, 'id', map)?.path[0];
  const cells = Object.entries(task.row).filter(([name]) => name !== id);
  return [shortHashOf(cells.length > 0 ? cells.sort(([a], [b]) => (a < b ? -1 : 1)) : task.id), ...hashes];
}

/** Text counts as a user's message, and spacing and letter case do not count. */
export function promptHash(prompt: Prompt): string {
  const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
  if (!isConversation(messages)) return shortHashOf(Array.from(messages));
  return shortHashOf(
    messages.map((each) => [each.role, textOf(each).trim().replace(/\s+/g, ' ').toLowerCase()]),
  );
}
