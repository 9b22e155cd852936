// `coppice returns`: a log again, with returns, advantages and trajectory weights beside its columns.
import { episodeSums } from '../../advantages/off-policy/estimators.js';
import { CoppiceError } from '../../core/errors.js';
import { struct } from '../../data/export/shape.js';
import type { DataSource } from '../../data/sources/source.js';
import type { Row } from '../../text/record.js';
import { EPISODE_ROLES, type Episodes, hasSteps } from './episodes.js';
import { type InputColumn, InputColumns } from './input-columns.js';
import { Log, type LogOptions, type Warn } from './log.js';
import type { LogMap, LogRole } from './roles.js';
import { column, POLICY_ROLES, policyRoles, usableEpisodes } from './sample.js';
import { type ADVANTAGES, type StepColumn, StepColumns, type StepOptions } from './step-columns.js';
import type { WriteTable } from './table-file.js';

export interface ReturnsOptions extends LogOptions, StepOptions {
  /** Default: GAE for steps that have values. */
  advantage?: (typeof ADVANTAGES)[number];
}

export interface ReturnsSummary {
  rows: number;
  episodes: number;
  cutShort: number;
  meanReturn: number;
  advantage: (typeof ADVANTAGES)[number];
  columns: LogMap;
  added: string[];
}

export async function addReturns(
  source: DataSource,
  options: ReturnsOptions,
  write: WriteTable,
  warn: Warn,
): Promise<ReturnsSummary> {
  const inputColumns = new InputColumns();
  const roles: LogRole[] = ['reward', 'value', 'next_value', ...EPISODE_ROLES];
  if (options.advantage === 'vTrace') roles.push(...POLICY_ROLES);
  if (options.weights.length > 0) roles.push('group');
  if (options.weights.includes('sirius')) roles.push('class');
  const log = await Log.read(source, roles, options, (row) => inputColumns.add(row));
  if (!log.has('reward')) throw log.missing('reward');

  const advantage = options.advantage ?? (hasSteps(log) && log.has('value') ? 'gae' : 'none');
  if (!hasSteps(log) && (advantage !== 'none' || options.weights.length === 0)) {
    const message = `${log.missing('episode', 'done').message}. Rows that are whole episodes take only --weights`;
    throw new CoppiceError('INVALID_INPUT', message);
  }
  if (options.whiten && advantage !== 'gae')
    throw new CoppiceError('INVALID_ARGUMENT', '--whiten is for gae');
  const policies =
    advantage === 'vTrace' ? policyRoles(log, 'For one policy, V-trace equals --advantage gae') : [];
  const needed = [...policies];
  if (advantage !== 'none') needed.push('value');
  if (options.weights.includes('sirius')) needed.push('class');
  const episodes = await usableEpisodes(log, needed, warn);

  const rewards = episodes.pack(await column(log, 'reward'));
  const steps = new StepColumns(log, episodes, rewards, options, warn);
  const added = episodes.hasSteps ? steps.returns() : [];
  if (advantage !== 'none') added.push(...(await steps.advantages(policies)));
  for (const name of new Set(options.weights)) added.push(await steps.weights(name));

  // Steps hold measurements. In other tables, text that looks like a number may be an id or an answer.
  const labels = [log.used.episode, log.used.env, log.used.group];
  const kept = inputColumns.columns(
    added.map(({ name }) => name),
    (name, kind) => (labels.includes(name) ? kind === 'int' : episodes.hasSteps || name === log.used.reward),
  );
  const shapes = [...kept, ...added.map(({ name, kind }) => ({ name, shape: { kind } }))];
  await write(
    outputRows(log, episodes, kept, added),
    struct(Object.fromEntries(shapes.map(({ name, shape }) => [name, shape]))),
  );

  return {
    rows: log.rows,
    episodes: episodes.count,
    cutShort: episodes.isCut.reduce((sum, flag) => sum + flag, 0),
    meanReturn: episodeSums(rewards, episodes.offsets).reduce((sum, each) => sum + each, 0) / episodes.count,
    advantage,
    columns: log.used,
    added: added.map(({ name }) => name),
  };
}

/** In the input's order. A row that does not count has only weights, of 0. */
async function* outputRows(
  log: Log,
  episodes: Episodes,
  kept: InputColumn[],
  added: StepColumn[],
): AsyncGenerator<Row> {
  const places = new Int32Array(log.rows).fill(-1);
  episodes.rows.forEach((row, at) => {
    places[row] = at;
  });
  let count = 0;
  for await (const records of log.again()) {
    for (const { row } of records) {
      const at = places[count++];
      yield Object.fromEntries([
        ...kept.map(({ name, valueIn }) => [name, valueIn(row)]),
        ...added.map(({ name, values }) => [name, values[at] ?? 0]),
      ]);
    }
  }
  if (count !== log.rows)
    throw new CoppiceError('INVALID_INPUT', `${log.source.name} changed while it was read`);
}
