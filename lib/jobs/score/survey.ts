// The first reading of a log: every row is checked and given its group, before any work is done.

import { CoppiceError, describe } from '../../core/errors.js';
import { badCell } from '../../data/cells.js';
import { findCell, missingCell, NO_COLUMN } from '../../data/columns.js';
import { column } from '../../data/logs/cells.js';
import { LOGGED_MESSAGES } from '../../data/logs/conversation.js';
import { type LoggedRow, type LoggedSample, SCORE_COLUMNS } from '../../data/logs/sample.js';
import { RAW_PROMPT } from '../../data/logs/shared-prompt.js';
import { ColumnSurvey, type KeptColumn } from '../../data/run/columns.js';
import type { DataSource } from '../../data/sources/source.js';
import { partColumns } from '../../data/tasks/prompt-parts.js';
import { isConversation } from '../../data/tasks/task.js';
import { sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';
import { DoubtfulAnswers } from '../doubtful-answers.js';
import type { RowChecks } from '../environments.js';
import type { InputOptions } from '../input.js';
import type { Witness } from '../model-fit.js';
import { inputOf } from './estimator.js';

const WARNINGS_SHOWN = 5;
const WITNESSES = 32;
const LABEL = column('label');

/** It takes a number for each row and an id for each group, and holds no rows. */
export interface Survey {
  /** The `task_id` of each group, in order of first appearance. */
  ids: string[];
  /** -1 for a skipped row. */
  groupOfRecord: number[];
  isAdjacent: boolean;
  largestGroup: number;
  skippedRows: number;
  kept: KeptColumn[];
  /** What some row has. All of the input counts, whatever the limit or the shard. */
  has: Record<
    | 'reward'
    | 'logprobs'
    | 'values'
    | 'messages'
    | 'textAlone'
    | 'textToEncode'
    | 'idsToDecode'
    | 'reference',
    boolean
  >;
  witnesses: Witness[];
}

export interface SurveyRules extends RowChecks {
  read(row: Row): LoggedRow;
  /** Those that the estimator reads. */
  columns: readonly string[];
}

export async function surveyLog(
  source: DataSource,
  { map, keep, skipBadRows }: InputOptions,
  rules: SurveyRules,
  warn: (message: string) => void,
): Promise<Survey> {
  const has = {
    reward: false,
    logprobs: false,
    values: false,
    messages: false,
    textAlone: false,
    textToEncode: false,
    idsToDecode: false,
    reference: false,
  };
  const survey: Survey = {
    ...{ ids: [], groupOfRecord: [], isAdjacent: true, largestGroup: 0, skippedRows: 0 },
    ...{ kept: [], has, witnesses: [] },
  };
  const [byId, byPrompt] = [new Map<string, number>(), new Map<string, number>()];
  const sizes: number[] = [];
  const doubtful = new DoubtfulAnswers();
  let usual: string[] | undefined;
  const parts = new Set<string>();
  let firstRow: Row | undefined;
  let firstLabel: boolean | undefined;
  let usableAnswer: unknown = Symbol('none yet');

  function check({ task, answer, stored }: LoggedSample): void {
    const fault = rules.checkRow?.(task, answer);
    if (fault !== undefined) throw new CoppiceError('INVALID_INPUT', fault);
    const expected = answer === usableAnswer ? undefined : rules.checkAnswer?.(answer);
    if (expected === undefined) usableAnswer = answer;
    else {
      const cell = findCell(task, 'answer', map);
      const error = cell ? badCell(cell, expected) : missingCell(task, 'answer', map);
      throw stored && !cell
        ? new CoppiceError('INVALID_INPUT', `${error.message}; a run has only the columns that it kept`)
        : error;
    }
  }

  /** Labels of 0 and 1 among others name classes, and are no verdicts. */
  function checkLabel(row: Row): void {
    const label = map.reward === undefined && !source.run && LABEL(row);
    if (!label) return;
    const kind = findCell(row, 'reward', map)?.path[0] === label.path[0];
    firstLabel ??= kind;
    if (kind === firstLabel) return;
    throw new CoppiceError(
      'INVALID_INPUT',
      `field '${label.path[0]}': only some rows have true or false, so it may not be the reward; say which is with --map reward=COLUMN, or --map reward=${NO_COLUMN}`,
    );
  }

  function note({
    reward,
    logprobs,
    values,
    messages,
    plain,
    prompt,
    promptIds,
    completionIds: ids,
    text,
    stored,
  }: LoggedSample): void {
    has.reward ||= reward !== undefined;
    has.logprobs ||= logprobs !== undefined;
    has.values ||= values !== undefined;
    if (stored?.finish_reason === 'error') return;
    has.messages ||= !plain && ((!ids && messages !== undefined) || (!promptIds && isConversation(prompt)));
    has.textAlone ||= !ids;
    has.textToEncode ||= !ids || (!promptIds && typeof prompt?.[0] !== 'number');
    has.idsToDecode ||= text === undefined;
    if (ids && text?.trim() && survey.witnesses.length < WITNESSES) survey.witnesses.push({ ids, text });
  }

  function admit(row: Row): Row[] {
    const { id, group, samples, kept, hasReference = false } = rules.read(row);
    check(samples[0]);
    checkLabel(row);
    for (const sample of samples) for (const name of rules.columns) inputOf(sample, name);
    const known = id === undefined ? byPrompt : byId;
    let index = known.get(group);
    if (index === undefined) {
      index = survey.ids.push(id ?? String(survey.groupOfRecord.length)) - 1;
      known.set(group, index);
    } else if (index !== survey.ids.length - 1) survey.isAdjacent = false;
    sizes[index] = (sizes[index] ?? 0) + samples.length;
    survey.largestGroup = Math.max(survey.largestGroup, sizes[index]);
    survey.groupOfRecord.push(index);
    samples.forEach(note);
    if (rules.checkAnswer) doubtful.add(survey.ids[index], samples[0].answer);
    has.reference ||= hasReference;
    firstRow ??= row;
    usual ??= [
      ...(['prompt', 'answer'] as const).flatMap((role) => findCell(kept[0], role, map)?.path[0] ?? []),
      RAW_PROMPT,
      LOGGED_MESSAGES,
    ];
    if (Array.isArray(keep)) for (const name of partColumns(kept[0], {})) parts.add(name);
    return kept;
  }

  const columns = new ColumnSurvey();
  for await (const records of source.batches()) {
    for (const record of records) {
      try {
        if ('problem' in record) throw new CoppiceError('INVALID_INPUT', record.problem);
        for (const cells of admit(record.row)) columns.add(cells);
      } catch (error) {
        if (!(error instanceof CoppiceError)) throw error;
        const problem = `${record.where}: ${error.message}`;
        if (!skipBadRows) throw new CoppiceError('INVALID_INPUT', problem);
        if (++survey.skippedRows <= WARNINGS_SHOWN) warn(`skipped ${problem}`);
        survey.groupOfRecord.push(-1);
      }
    }
  }

  if (!usual)
    throw new CoppiceError(
      'INVALID_INPUT',
      `${source.name} has no ${survey.skippedRows > 0 ? 'usable ' : ''}rows`,
    );
  const absent = (['reward', 'logprobs', 'values'] as const).find(
    (role) => (map[role] ?? NO_COLUMN) !== NO_COLUMN && !has[role],
  );
  if (absent)
    throw new CoppiceError(
      'INVALID_INPUT',
      `--map: no row of ${source.name} has a value in '${map[absent]}'`,
    );
  for (const index of byPrompt.values()) {
    if (!byId.has(survey.ids[index])) continue;
    const problem = `a row without an id takes its number, ${describe(survey.ids[index])}, which is another row's id`;
    throw new CoppiceError('INVALID_INPUT', `${source.name}: ${problem}; give every row an id, or none`);
  }
  doubtful.report(source.name, warn);
  return { ...survey, kept: chosen(columns.kept('all'), keep, [...usual, ...parts], firstRow ?? {}) };
}

function chosen(all: KeptColumn[], keep: InputOptions['keep'], usual: string[], firstRow: Row): KeptColumn[] {
  const wanted = typeof keep === 'string' ? [] : keep;
  // Those that a standard column takes over may be named too.
  const present = [...new Set([...Object.keys(firstRow), ...all.map(({ source }) => source)])];
  const missing = wanted.find((name) => !present.some((source) => sameName(source, name)));
  if (missing !== undefined) {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `--keep: no column '${missing}'; the input has ${present.join(', ')}`,
    );
  }
  const taken = new Set([...SCORE_COLUMNS, ...all].map(({ name }) => name.toLowerCase()));
  return all
    .filter(
      ({ source }) =>
        keep === 'all' || (keep !== 'none' && [...usual, ...wanted].some((name) => sameName(source, name))),
    )
    .map((column) => {
      let { name } = column;
      if (SCORE_COLUMNS.some((own) => own.name === name.toLowerCase()))
        while (taken.has(name.toLowerCase())) name = `input_${name}`;
      return { ...column, name };
    });
}
