// `coppice returns`: a log again, with returns, advantages and trajectory weights beside its columns.

import { realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { episodeSums } from '../../advantages/off-policy/estimators.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { struct } from '../../data/export/shape.js';
import { findTableFormat, writeTable } from '../../data/export/table-file.js';
import { readManifest } from '../../data/run/manifest.js';
import type { DataSource } from '../../data/sources/source.js';
import type { Row } from '../../text/record.js';
import { EPISODE_ROLES, type Episodes, hasSteps, usableEpisodes } from './episodes.js';
import { type InputColumn, InputColumns } from './input-columns.js';
import { Log, type Warn, withSource } from './log.js';
import type { ReturnsOptions } from './options.js';
import { POLICY_ROLES, policyRoles } from './policies.js';
import type { LogMap, LogRole } from './roles.js';
import { type StepColumn, StepColumns } from './step-columns.js';

export interface ReturnsSummary {
  data: string;
  rows: number;
  episodes: number;
  cutShort: number;
  meanReturn: number;
  advantage: NonNullable<ReturnsOptions['advantage']>;
  columns: LogMap;
  added: string[];
  out: string;
}

export async function addReturns(options: ReturnsOptions, warn: Warn): Promise<ReturnsSummary> {
  const { out, data } = options;
  findTableFormat(out); // before the input is read
  const [target, ...inputs] = await Promise.all(
    [out, data].flat().map((path) => realpath(path).catch(() => {})),
  );
  if (target && inputs.includes(target)) throw invalid('`out`', 'another file than the input', out);
  // pandas would take it for one of the parts.
  if (await readManifest(dirname(out))) throw invalid('`out`', 'a file outside any run folder', out);
  return withSource(options, warn, (source) => writeReturns(source, options, warn));
}

async function writeReturns(
  source: DataSource,
  options: ReturnsOptions,
  warn: Warn,
): Promise<ReturnsSummary> {
  const inputColumns = new InputColumns();
  const roles: LogRole[] = ['reward', 'value', 'next_value', ...EPISODE_ROLES];
  if (options.advantage === 'vTrace') roles.push(...POLICY_ROLES);
  if (options.weights.length > 0) roles.push('group');
  if (options.weights.includes('sirius')) roles.push('class');
  const log = new Log(source, options, warn, roles);
  await log.read((row) => inputColumns.add(row));

  const advantage = options.advantage ?? (hasSteps(log) && log.has('value') ? 'gae' : 'none');
  if (!hasSteps(log) && (advantage !== 'none' || options.weights.length === 0)) {
    const message = `${log.missing('episode', 'done').message}. Rows that are whole episodes take only \`weights\``;
    throw new CoppiceError('INVALID_INPUT', message);
  }
  if (options.whiten && advantage !== 'gae')
    throw new CoppiceError('INVALID_ARGUMENT', '`whiten` is for gae');
  const policies =
    advantage === 'vTrace' ? policyRoles(log, 'For one policy, V-trace equals `advantage: gae`') : [];
  const needed = [...policies];
  if (advantage !== 'none') needed.push('value');
  if (options.weights.includes('sirius')) needed.push('class');
  const episodes = await usableEpisodes(log, needed);

  const rewards = await episodes.steps('reward');
  const steps = new StepColumns(episodes, rewards, options);
  const added = hasSteps(log) ? steps.returns() : [];
  if (advantage !== 'none') added.push(...(await steps.advantages(policies)));
  for (const name of new Set(options.weights)) added.push(await steps.weights(name));

  // Steps hold measurements. In other tables, text that looks like a number may be an id or an answer.
  const labels = [log.used.episode, log.used.env, log.used.group];
  const kept = inputColumns.columns(
    added.map(({ name }) => name),
    (name, kind) => (labels.includes(name) ? kind === 'int' : hasSteps(log) || name === log.used.reward),
  );
  const shapes = [...kept, ...added.map(({ name, kind }) => ({ name, shape: { kind } }))];
  const shape = struct(Object.fromEntries(shapes.map(({ name, shape }) => [name, shape])));
  const { out } = options;
  await writeTable(out, findTableFormat(out), { rows: outputRows(episodes, kept, added), shape });

  return {
    data: source.name,
    rows: log.rows,
    episodes: episodes.count,
    cutShort: episodes.cutShort,
    meanReturn: episodeSums(rewards, episodes.offsets).reduce((sum, each) => sum + each, 0) / episodes.count,
    advantage,
    columns: log.used,
    added: added.map(({ name }) => name),
    out,
  };
}

/** In the input's order. A row that does not count has only weights, of 0. */
async function* outputRows(
  { log, rows }: Episodes,
  kept: InputColumn[],
  added: StepColumn[],
): AsyncGenerator<Row> {
  const places = new Int32Array(log.rows).fill(-1);
  for (const [at, row] of rows.entries()) places[row] = at;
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
