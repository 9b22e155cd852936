// Run folders in, a trainer's file out. Groups are sorted on disk, so the order in which tasks finished does not
// show. The rows then wait on disk too, until their schema is known and nothing can be refused any more.

import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { CoppiceError } from '../../core/errors.js';
import { isTyped, type Struct, struct, withFields } from '../../data/export/shape.js';
import { Spool } from '../../data/export/spool.js';
import { encodeTable, writeTable } from '../../data/export/table-file.js';
import { readTasks } from '../../data/run/parts.js';
import type { Row } from '../../text/record.js';
import { openDestination, openRuns, type SourceRun } from './files.js';
import { buildRow, declaredShape } from './layouts.js';
import { checkOptions, type ExportJob, isVerl, type Layout } from './options.js';
import { PromptReader } from './prompts.js';
import { type Group, type Sample, SampleReader } from './samples.js';
import { select } from './select.js';
import { explained, type Outcomes, Tally } from './tally.js';
import { Warnings } from './warnings.js';

export interface ExportResult {
  as: Layout;
  out: string | null;
  form: Form;
  rows: number;
  groups: Outcomes;
  samples: Outcomes;
}

type Form = 'messages' | 'text' | 'tokens';

export interface ExportObserver {
  onWarning(message: string): void;
  /** Takes the bytes when there is no `out`. False once the reader has left. */
  print(bytes: Uint8Array): Promise<boolean>;
  /** Writing to `out` begins. Aborting the returned signal leaves the file as it was. */
  onWrite?(): AbortSignal;
}

export async function runExportJob(job: ExportJob, observer: ExportObserver): Promise<ExportResult> {
  checkOptions(job);
  const runs = await openRuns(job.runs);
  const destination = job.out === undefined ? undefined : await openDestination(job.out, runs);
  const warnings = new Warnings(job, observer.onWarning);
  const folder = destination ? dirname(destination.path) : tmpdir();
  const [groups, rows] = [new Spool<Group>(folder), new Spool<Row>(folder)];
  try {
    const isZeroWrong = await readGroups(runs, job, groups, warnings);
    const { shape, ...result } = await chooseRows(runs, groups, job, rows, warnings, isZeroWrong);
    warnings.finish(destination?.format);

    const signal = destination && observer.onWrite?.();
    const table = { rows: untilAborted(rows, signal), shape };
    if (destination) await writeTable(destination.path, destination.format, table);
    else for await (const chunk of encodeTable(table, '.jsonl')) if (!(await observer.print(chunk))) break;
    return { as: job.as, out: job.out ?? null, ...result };
  } finally {
    await Promise.all([groups.close(), rows.close()]);
  }
}

/** True if no reward is negative, so that 0 is the worst that a sample can earn. */
async function readGroups(
  runs: readonly SourceRun[],
  job: ExportJob,
  groups: Spool<Group>,
  warnings: Warnings,
): Promise<boolean> {
  let isZeroWrong = true;
  for (const [index, run] of runs.entries()) {
    const samples = new SampleReader(run, job, await PromptReader.open(run, job, warnings.once));
    for await (const rows of readTasks(run.path)) {
      const { task_id: id, group } = rows[0];
      // Where ids are row numbers, `group` is a hash of the prompt, and keeps other inputs' tasks apart.
      const key = job.pool ? [inNaturalOrder(id), id, group] : [inNaturalOrder(`${index} ${id}`), id];
      const read = await samples.readGroup(rows);
      isZeroWrong &&= read.rewards.every((reward) => reward >= 0);
      await groups.add(read, key.join('\0'));
    }
  }
  return isZeroWrong;
}

/** Puts its length before each number, so that task 9 sorts before task 10. */
function inNaturalOrder(text: string): string {
  return text.replace(/\d+/g, (digits) => String(digits.length).padStart(3, '0') + digits);
}

async function chooseRows(
  runs: readonly SourceRun[],
  groups: Spool<Group>,
  job: ExportJob,
  rows: Spool<Row>,
  warnings: Warnings,
  isZeroWrong: boolean,
) {
  const hasArguments = runs.some(({ manifest }) => manifest.settings.templateArgs);
  const tally = new Tally();
  // verl reads Parquet with pandas, to which a JSON value is text.
  const needsStructs = isVerl(job) && job.out?.toLowerCase().endsWith('.parquet') === true;
  const printed = struct({});
  let first: { shape: Struct; form: Form; taskId: string } | undefined;
  let index = 0;
  for await (const parts of withEqualKeys(groups)) {
    const { taskId } = parts[0];
    const { picks, dropped, stats } = select(parts, job, isZeroWrong);
    tally.add(new Set(picks.flat()).size, dropped);
    for (const pick of picks) {
      const row = buildRow(pick, { taskId, index: index++, stats }, job);
      // TRL spreads these arguments, and fails at a null.
      if (hasArguments && 'chat_template_kwargs' in row) row.chat_template_kwargs ??= {};
      const untokenized = typeof pick[0].context.prompt === 'string' ? 'text' : 'messages';
      const form = job.tokenized ? 'tokens' : untokenized;
      first ??= { shape: declaredShape(row), form, taskId };
      if (form !== first.form) {
        const both = `task '${first.taskId}' has a prompt of ${first.form}, and task '${taskId}' one of ${form}`;
        throw new CoppiceError('INVALID_INPUT', `${both}; a trainer takes one form, so pass \`chat\``);
      }
      const present = Object.entries(row).filter(([, value]) => value !== undefined);
      withFields(first.shape, Object.fromEntries(present), !needsStructs);
      if (needsStructs) checkAlike(printed, pick[0], taskId);
      warnings.inspect(pick);
      await rows.add(row);
    }
  }
  const summary = tally.summary();
  if (!first) throw nothingLeft(job, summary.samples);
  return { shape: first.shape, form: first.form, rows: index, ...summary };
}

/** A template prints tools and calls, so it would print the nulls with which structs make them alike. */
function checkAlike(shape: Struct, { conversation }: Sample, taskId: string): void {
  const { tools, messages = [] } = conversation ?? {};
  const calls = messages.flatMap(({ tool_calls }) => tool_calls ?? []);
  if (isTyped(withFields(shape, { tools, calls }, true))) return;
  throw new CoppiceError(
    'INVALID_INPUT',
    `task '${taskId}' has tools or calls that Parquet's structs cannot hold beside the others, and verl reads ` +
      "nothing else. To write them into the messages' text, name a model whose template allows it with `tokenizer`",
  );
}

async function* withEqualKeys(groups: Spool<Group>): AsyncGenerator<Group[]> {
  const parts: Group[] = [];
  let last: string | undefined;
  for await (const [key, group] of groups.sorted()) {
    if (last !== undefined && key !== last) yield parts.splice(0);
    parts.push(group);
    last = key;
  }
  if (parts.length > 0) yield parts;
}

async function* untilAborted(rows: Spool<Row>, signal?: AbortSignal): AsyncGenerator<Row> {
  for await (const [, row] of rows.sorted()) {
    if (signal?.aborted) throw new CoppiceError('ABORTED', 'interrupted; nothing was written');
    yield row;
  }
}

function nothingLeft({ runs }: ExportJob, { read, dropped }: Outcomes): CoppiceError {
  const reasons = explained(dropped).map(({ count, why }) => `${count} ${why}`);
  const why =
    read === 0
      ? `there are no rows in ${runs.join(', ')}`
      : `all ${read} samples are left out: ${reasons.join('; ')}`;
  return new CoppiceError('INVALID_INPUT', `nothing to export, since ${why}`);
}
