// An input on disk, to be drawn from in any order. Memory holds a few numbers and two hashes for each task.
import { shortHashOf } from '../core/hash.js';
import type { Prompt } from '../core/policy.js';
import { findCell } from '../data/columns.js';
import { messageText } from '../data/logs/conversation.js';
import { readGroups, Spool } from '../data/logs/groups.js';
import { splitTokenized } from '../data/logs/logged-row.js';
import type { LoggedSample } from '../data/logs/sample.js';
import { type RowChecks, type Scan, scanTasks } from '../data/logs/scan.js';
import { type GroupRows, type LogScan, scanLog } from '../data/logs/scan-log.js';
import type { Task } from '../data/tasks/task.js';
import type { Context } from '../jobs/context.js';
import type { Input } from '../jobs/input.js';
import { controlLogHint } from '../jobs/offline/roles.js';
import { isConversation } from '../text/messages.js';
import type { TrainOptions } from './options.js';

const ROWS_PER_WRITE = 256;
const NO_PROMPTS: string[] = [];

/** A task, and its completions if the input is a log. */
export interface Example {
  task: Task;
  samples: LoggedSample[];
}

/** What is known of an example without reading it. */
interface Entry {
  /** Of a run folder's task. Empty for any other. */
  id: string;
  /** Hashes of its prompts, as text and as ids, whichever it has. The first stands for it. None unless tasks are held out. */
  prompts: string[];
  /** Its task's prompt is ids, or it has none. */
  lacksText: boolean;
  /** False if its logged rewards show that it has nothing to teach. */
  isUseful: boolean;
}

export interface Corpus {
  scan: Scan;
  /** The same, if the input was read as a log. */
  log?: LogScan;
  entries: Entry[];
  at(index: number): Example;
}

export interface Reading extends Input {
  options: TrainOptions;
  checks: RowChecks;
  context: Context;
  /** These two are for a log that is trained on. */
  numberColumns?: readonly string[];
  isUseful?(example: Example): boolean;
}

function scanOptions({ options, checks, shape, numberColumns, context: { onWarning } }: Reading) {
  return { ...options, ...checks, shape, numberColumns, onWarning, keep: 'none' } as const;
}

export async function readTasks(reading: Reading): Promise<Corpus> {
  const scan = await scanTasks(reading.source, scanOptions(reading));
  return { scan, ...(await spool(reading, scan.tasks(), (task) => ({ task, samples: [] }))) };
}

export async function readLog(reading: Reading): Promise<Corpus> {
  const { source, shape, options, checks } = reading;
  const prepare = source.run ? undefined : splitTokenized;
  const log = await scanLog(source, {
    ...scanOptions(reading),
    hasModel: true,
    prepare,
    hint: controlLogHint,
  });

  function toExample(rows: GroupRows): Example {
    const { id, group, samples } = log.parse(rows).group;
    const [{ task: row, prompt: given, plain, tools, promptIds, answer }] = samples;
    const ids = checks.needsPrompt ? promptIds : undefined;
    // A run need not have kept the columns that its template read.
    const prompt = source.run && shape.makesPrompt ? (ids ?? given) : (given ?? ids);
    const task = { id, group, rowNumber: rows.index, plainText: plain?.prompt, tools, answer, row, prompt };
    return { task, samples };
  }
  const groups = readGroups(log, log.isWithinLimit, options.out);
  return { scan: log, log, ...(await spool(reading, groups, toExample)) };
}

async function spool<Item>(
  { source, options, context, isUseful }: Reading,
  items: AsyncIterable<Item>,
  toExample: (item: Item) => Example,
): Promise<Pick<Corpus, 'entries' | 'at'>> {
  const file = context.own(await Spool.open<Item>(options.out));
  const isSplit = options.holdout !== undefined || options.evalData !== undefined;
  const entries: Entry[] = [];
  const waiting: Item[] = [];
  let rows = 0;
  for await (const item of items) {
    const example = toExample(item);
    const { id, prompt } = example.task;
    entries.push({
      id: source.run ? id : '',
      prompts: isSplit ? hashPrompts(example, options) : NO_PROMPTS,
      lacksText: !prompt || !(typeof prompt === 'string' || isConversation(prompt)),
      isUseful: isUseful?.(example) ?? true,
    });
    waiting.push(item);
    rows += Math.max(example.samples.length, 1);
    if (rows < ROWS_PER_WRITE) continue;
    await file.append(waiting.splice(0));
    rows = 0;
  }
  await file.append(waiting);
  return { entries, at: (index) => toExample(file.at(index)) };
}

function hashPrompts({ task, samples }: Example, { map }: TrainOptions): string[] {
  const prompts = [
    ...samples.map(({ prompt }) => prompt),
    task.prompt,
    ...samples.map(({ promptIds }) => promptIds),
  ];
  const hashes = [...new Set(prompts.flatMap((prompt) => (prompt ? hashPrompt(prompt) : [])))];
  if (task.prompt) return hashes;
  // The environment makes the prompt from the row, or from a seed that follows from the id.
  const id = findCell(task.row, 'id', map)?.path[0];
  const cells = Object.entries(task.row).filter(([name]) => name !== id);
  return [shortHashOf(cells.length > 0 ? cells.sort(([a], [b]) => (a < b ? -1 : 1)) : task.id), ...hashes];
}

/** Text counts as a user's message, and spacing and letter case do not count. */
export function hashPrompt(prompt: Prompt): string {
  const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
  if (!isConversation(messages)) return shortHashOf(Array.from(messages));
  return shortHashOf(
    messages.map((each) => [each.role, messageText(each).trim().replace(/\s+/g, ' ').toLowerCase()]),
  );
}
