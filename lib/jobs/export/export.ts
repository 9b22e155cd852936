// Run folders in, a trainer's file out. Groups are sorted on disk, so the order in which tasks finished does not
// show. The rows then wait on disk too, until their schema is known and nothing can be refused any more.

import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { CoppiceError } from '../../core/errors.js';
import { isTyped, type Struct, struct, withFields } from '../../data/export/shape.js';
import { Spool } from '../../data/export/spool.js';
import { encodeTable, writeTable } from '../../data/export/table-file.js';
import { readTasks } from '../../data/run/parts.js';
import { badInput, type Row } from '../../text/record.js';
import { openDestination, openRuns, type SourceRun } from './files.js';
import { buildRow, declaredShape, findPitfalls } from './layouts.js';
import { checkOptions, type ExportJob, isSft, isVerl } from './options.js';
import { PromptReader } from './prompts.js';
import { type Group, type Sample, SampleReader } from './samples.js';
import { select } from './select.js';
import { countOutcomes, explained, newTally } from './tally.js';

export type ExportResult = Awaited<ReturnType<typeof runExportJob>>;

export interface ExportObserver {
  onWarning(message: string): void;
  /** Takes the bytes when there is no `out`. False once the reader has left. */
  print(bytes: Uint8Array): Promise<boolean>;
  /** Writing to `out` begins. Aborting the returned signal leaves the file as it was. */
  onWrite?(): AbortSignal;
}

interface Work {
  job: ExportJob;
  runs: readonly SourceRun[];
  groups: Spool<Group>;
  rows: Spool<Row>;
  isParquet: boolean;
  /** Says each message once. */
  warn(message: string): void;
}

export async function runExportJob(job: ExportJob, observer: ExportObserver) {
  checkOptions(job);
  const runs = await openRuns(job.runs);
  const destination = job.out === undefined ? undefined : await openDestination(job.out, runs);
  const said = new Set<string>();
  const warn = (message: string) => {
    if (!said.has(message)) observer.onWarning(message);
    said.add(message);
  };
  const folder = destination ? dirname(destination.path) : tmpdir();
  const [groups, rows] = [new Spool<Group>(folder), new Spool<Row>(folder)];
  const work = { job, runs, groups, rows, warn, isParquet: destination?.format === '.parquet' };
  try {
    const isZeroWrong = await readGroups(work);
    const { shape, ...result } = await chooseRows(work, isZeroWrong);
    if (isVerl(job) && !work.isParquet) warn('verl reads Parquet: pass `out: FILE.parquet`');

    const table = { rows: untilAborted(rows, destination && observer.onWrite?.()), shape };
    if (destination) await writeTable(destination.path, destination.format, table);
    else for await (const chunk of encodeTable(table, '.jsonl')) if (!(await observer.print(chunk))) break;
    return { as: job.as, out: job.out ?? null, ...result };
  } finally {
    await Promise.all([groups.close(), rows.close()]);
  }
}

/** True if no reward is negative, so that 0 is the worst that a sample can earn. */
async function readGroups({ job, runs, groups, warn }: Work): Promise<boolean> {
  let isZeroWrong = true;
  for (const [index, run] of runs.entries()) {
    const samples = new SampleReader(await PromptReader.open(run, job, warn));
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

async function chooseRows({ job, runs, groups, rows, isParquet, warn }: Work, isZeroWrong: boolean) {
  const hasArguments = runs.some(({ manifest }) => manifest.settings.templateArgs);
  const tally = newTally();
  // verl reads Parquet with pandas, to which a JSON value is text.
  const needsStructs = isVerl(job) && isParquet;
  const printed = struct({});
  let first: { shape: Struct; form: 'messages' | 'text' | 'tokens'; taskId: string } | undefined;
  let [index, unrewarded] = [0, 0];
  for await (const parts of withEqualKeys(groups)) {
    const { taskId } = parts[0];
    const { picks, dropped, stats } = select(parts, job, isZeroWrong);
    countOutcomes(tally, new Set(picks.flat()).size, dropped);
    for (const pick of picks) {
      const [sample] = pick;
      const row = buildRow(pick, { taskId, index: index++, stats }, job);
      // TRL spreads these arguments, and fails at a null.
      if (hasArguments && 'chat_template_kwargs' in row) row.chat_template_kwargs ??= {};
      const present = Object.fromEntries(Object.entries(row).filter(([, value]) => value !== undefined));
      const form = job.tokenized ? 'tokens' : typeof sample.context.prompt === 'string' ? 'text' : 'messages';
      first ??= { shape: declaredShape(present), form, taskId };
      if (form !== first.form) {
        const both = `task '${first.taskId}' has a prompt of ${first.form}, and task '${taskId}' one of ${form}`;
        throw badInput(`${both}; a trainer takes one form, so pass \`chat\``);
      }
      withFields(first.shape, present, !needsStructs);
      if (needsStructs) checkAlike(printed, sample, taskId);
      for (const pitfall of findPitfalls(sample, job)) warn(pitfall);
      if (sample.reward !== null && sample.reward <= 0) unrewarded++;
      await rows.add(row);
    }
  }
  if (!first) {
    const { read, dropped } = tally.samples;
    if (read === 0) throw badInput(`nothing to export, since there are no rows in ${job.runs.join(', ')}`);
    const reasons = explained(dropped).map(({ count, why }) => `${count} ${why}`);
    throw badInput(`nothing to export, since all ${read} samples are left out: ${reasons.join('; ')}`);
  }
  if (unrewarded > 0 && isSft(job) && job.minReward === undefined)
    warn(`${unrewarded} of the rows have a reward of 0 or less; \`minReward\` leaves such rows out`);
  return { shape: first.shape, form: first.form, rows: index, ...tally };
}

/** A template prints tools and calls, so it would print the nulls with which structs make them alike. */
function checkAlike(shape: Struct, { conversation }: Sample, taskId: string): void {
  const { tools, messages = [] } = conversation ?? {};
  const calls = messages.flatMap(({ tool_calls }) => tool_calls ?? []);
  if (isTyped(withFields(shape, { tools, calls }, true))) return;
  throw badInput(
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
