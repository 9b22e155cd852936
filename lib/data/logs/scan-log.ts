// The first reading of a log or a run folder: every row is checked and given its group.
import { badOptions, CoppiceError, describe } from '../../core/errors.js';
import { isConversation } from '../../text/messages.js';
import { sameName } from '../../text/names.js';
import { atPlace, badInput, type Row } from '../../text/record.js';
import { badCell } from '../cells.js';
import { findCell, missingCell, NO_COLUMN } from '../columns.js';
import { ColumnSurvey, type KeptColumn } from '../run/columns.js';
import type { DataSource } from '../sources/source.js';
import { partColumns } from '../tasks/prompt-parts.js';
import { column, readNumbers } from './cells.js';
import { LOGGED_MESSAGES } from './conversation.js';
import { type LogRules, readLoggedRow } from './logged-row.js';
import { type LoggedGroup, type LoggedSample, SCORE_COLUMNS } from './sample.js';
import { lowestIds, type Scan, type ScanOptions, ScanWarnings } from './scan.js';
import { RAW_PROMPT } from './shared-prompt.js';
import { storedRowReader } from './stored-row.js';

const SPELLINGS_KEPT = 32;
const LABEL = column('label');

/** The rows of a group, with its place in the order of first appearance. Plain JSON data. */
export interface GroupRows {
  index: number;
  rows: Row[];
}

/** It takes a number for each row and an id for each group, and holds no rows. */
export interface LogScan extends Scan {
  /** The `task_id` of each group, in order of first appearance. */
  ids: string[];
  /** -1 for a skipped row. */
  groupOfRecord: number[];
  isAdjacent: boolean;
  largestGroup: number;
  /** What some sample has. All of the input counts, whatever the limit or the shard. */
  has: Partial<
    Record<'reward' | 'logprobs' | 'values' | 'textAlone' | 'textToEncode' | 'idsToDecode', boolean>
  >;
  /** The first completions that were logged both ways, to check a tokenizer by. */
  spellings: { ids: readonly number[]; text: string }[];
  isWithinLimit(index: number): boolean;
  /** `kept` has the input's cells for each sample. */
  parse(group: GroupRows): { group: LoggedGroup; kept: Row[] };
}

export interface LogScanOptions extends ScanOptions {
  /** A model will read the prompts. Otherwise an id is enough. */
  hasModel: boolean;
  /** Those in which every sample must have numbers. */
  numberColumns?: readonly string[];
  /** Is applied to each row before it is read. */
  prepare?(row: Row): Row;
  hint?: LogRules['hint'];
}

export async function scanLog(source: DataSource, options: LogScanOptions): Promise<LogScan> {
  const { map, keep, limit = Infinity, prepare = (row) => row } = options;
  const rules = { ...options, needsPrompt: options.hasModel };
  const readStored = source.run && storedRowReader(source.run, rules);
  const read = (row: Row) => readStored?.(prepare(row)) ?? readLoggedRow(prepare(row), rules);
  const [ids, groupOfRecord]: [string[], number[]] = [[], []];
  const found = { isAdjacent: true, largestGroup: 0, hasReferences: false };
  const contents: Contents = { has: {}, spellings: [], hasConversations: false };
  const [byId, byPrompt] = [new Map<string, number>(), new Map<string, number>()];
  const sizes: number[] = [];
  const [columns, parts] = [new ColumnSurvey(), new Set<string>()];
  const warnings = new ScanWarnings(source, options);
  const check = rowChecker(source, options);
  let first: { row: Row; kept: Row } | undefined;

  function admit(row: Row): number {
    const { id, group, samples, kept, hasReference = false } = read(row);
    check(row, samples);
    const known = id === undefined ? byPrompt : byId;
    const index = known.get(group) ?? ids.push(id ?? String(groupOfRecord.length)) - 1;
    known.set(group, index);
    sizes[index] = (sizes[index] ?? 0) + samples.length;
    found.isAdjacent &&= index === ids.length - 1;
    found.largestGroup = Math.max(found.largestGroup, sizes[index]);
    found.hasReferences ||= hasReference;
    for (const sample of samples) noteContents(sample, contents);
    for (const cells of kept) columns.add(cells);
    if (Array.isArray(keep)) for (const name of partColumns(kept[0], {})) parts.add(name);
    warnings.noteAnswer(ids[index], samples[0].answer);
    first ??= { row, kept: kept[0] };
    return index;
  }

  for await (const records of source.batches()) {
    for (const record of records) {
      try {
        groupOfRecord.push(atPlace(record, admit));
      } catch (error) {
        if (!(error instanceof CoppiceError)) throw error;
        warnings.skip(error.message);
        groupOfRecord.push(-1);
      }
    }
  }

  const { row, kept } = warnings.finish(first);
  for (const role of ['reward', 'logprobs', 'values'] as const) {
    if ((map[role] ?? NO_COLUMN) !== NO_COLUMN && !contents.has[role])
      throw badInput(`\`map\`: no row of ${source.name} has a value in '${map[role]}'`);
  }
  for (const index of byPrompt.values()) {
    if (!byId.has(ids[index])) continue;
    const problem = `a row without an id takes its number, ${describe(ids[index])}, which is another row's id`;
    throw badInput(`${source.name}: ${problem}; give every row an id, or none`);
  }
  const usual = (['prompt', 'answer'] as const).flatMap((role) => findCell(kept, role, map)?.path[0] ?? []);
  const taken = source.run && limit < ids.length ? lowestIds(ids, limit) : undefined;
  return {
    source,
    ids,
    groupOfRecord,
    ...found,
    ...contents,
    skippedRows: warnings.skippedRows,
    kept: chooseColumns(columns.kept('all'), keep, [...usual, RAW_PROMPT, LOGGED_MESSAGES, ...parts], row),
    isWithinLimit: (index) => taken?.has(ids[index]) ?? index < limit,
    parse({ index, rows }) {
      const logged = rows.map(read);
      const [samples, kept] = [logged.flatMap((each) => each.samples), logged.flatMap((each) => each.kept)];
      return { group: { id: ids[index], group: logged[0].group, samples }, kept };
    },
  };
}

/** The function throws INVALID_INPUT for a row that the job cannot use. It takes each row in turn. */
function rowChecker({ run }: DataSource, { map, checkRow, checkAnswer, numberColumns = [] }: LogScanOptions) {
  let usableAnswer: unknown = Symbol('none yet');
  let areLabelsRewards: boolean | undefined;
  return (row: Row, samples: readonly LoggedSample[]): void => {
    const [{ task, answer }] = samples;
    const fault = checkRow?.(task, answer);
    if (fault !== undefined) throw badInput(fault);
    const expected = answer === usableAnswer ? undefined : checkAnswer?.(answer);
    if (expected !== undefined) {
      const cell = findCell(task, 'answer', map);
      if (cell) throw badCell(cell, expected);
      const { message } = missingCell(task, 'answer', map);
      throw badInput(run ? `${message}; a run has only the columns that it kept` : message);
    }
    usableAnswer = answer;

    // Labels of 0 and 1 among others name classes, and are no verdicts.
    const label = map.reward === undefined && !run ? LABEL(row)?.path[0] : undefined;
    if (label !== undefined) {
      const isReward = findCell(row, 'reward', map)?.path[0] === label;
      areLabelsRewards ??= isReward;
      if (isReward !== areLabelsRewards) {
        throw badInput(
          `field '${label}': only some rows have true or false, so it may not be the reward; ` +
            `say which is with \`map: reward=COLUMN\`, or \`map: reward=${NO_COLUMN}\``,
        );
      }
    }
    for (const name of numberColumns) for (const sample of samples) readNumbers(sample, name);
  };
}

type Contents = Pick<LogScan, 'has' | 'spellings' | 'hasConversations'>;

function noteContents(sample: LoggedSample, contents: Contents): void {
  const { has, spellings } = contents;
  const { messages, prompt, promptIds, completionIds: ids, text } = sample;
  has.reward ||= sample.reward !== undefined;
  has.logprobs ||= sample.logprobs !== undefined;
  has.values ||= sample.values !== undefined;
  if (sample.stored?.finish_reason === 'error') return;
  contents.hasConversations ||=
    !sample.plain && ((!ids && messages !== undefined) || (!promptIds && isConversation(prompt)));
  has.textAlone ||= !ids;
  has.textToEncode ||= !ids || (!promptIds && typeof prompt?.[0] !== 'number');
  has.idsToDecode ||= text === undefined;
  if (ids && spellings.length < SPELLINGS_KEPT && text?.trim()) spellings.push({ ids, text });
}

function chooseColumns(all: KeptColumn[], keep: ScanOptions['keep'], usual: string[], firstRow: Row) {
  if (keep === 'none') return [];
  const wanted = keep === 'all' ? [] : keep;
  // Those that a standard column takes over may be named too.
  const present = [...new Set([...Object.keys(firstRow), ...all.map(({ source }) => source)])];
  const missing = wanted.find((name) => !present.some((source) => sameName(source, name)));
  if (missing !== undefined)
    throw badOptions(`\`keep\`: no column '${missing}'; the input has ${present.join(', ')}`);
  const taken = new Set([...SCORE_COLUMNS, ...all].map(({ name }) => name.toLowerCase()));
  return all
    .filter(({ source }) => keep === 'all' || [...usual, ...wanted].some((name) => sameName(source, name)))
    .map((column) => {
      let { name } = column;
      if (SCORE_COLUMNS.some((own) => own.name === name.toLowerCase()))
        while (taken.has(name.toLowerCase())) name = `input_${name}`;
      return { ...column, name };
    });
}
