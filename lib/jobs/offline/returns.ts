// `coppice returns`: a log again, with returns, advantages and trajectory weights beside its columns.

import { realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { mean } from '../../advantages/math/vector.js';
import { episodeSums } from '../../advantages/off-policy/estimators.js';
import { badOptions, invalid } from '../../core/errors.js';
import { struct } from '../../data/export/shape.js';
import { findTableFormat, writeTable } from '../../data/export/table-file.js';
import { readManifest } from '../../data/run/manifest.js';
import { badInput, type Row } from '../../text/record.js';
import { EPISODE_ROLES, type Episodes, hasSteps, usableEpisodes } from './episodes.js';
import { type InputColumn, InputColumns } from './input-columns.js';
import { type Log, type Warn, withLog } from './log.js';
import type { ReturnsOptions } from './options.js';
import { POLICY_ROLES, policyRoles } from './policies.js';
import type { LogRole } from './roles.js';
import { advantageColumns, returnColumns, type StepColumns, weightColumn } from './step-columns.js';

export type ReturnsSummary = Awaited<ReturnType<typeof writeReturns>>;

export async function addReturns(options: ReturnsOptions, warn: Warn): Promise<ReturnsSummary> {
  const { out, data } = options;
  findTableFormat(out); // before the input is read
  const [target, ...inputs] = await Promise.all(
    [out, data].flat().map((path) => realpath(path).catch(() => {})),
  );
  if (target && inputs.includes(target)) throw invalid('`out`', 'another file than the input', out);
  // pandas would take it for one of the parts.
  if (await readManifest(dirname(out))) throw invalid('`out`', 'a file outside any run folder', out);
  return withLog(options, warn, (log) => writeReturns(log, options));
}

async function writeReturns(log: Log, options: ReturnsOptions) {
  const { weights, out } = options;
  const inputColumns = new InputColumns();
  const roles: LogRole[] = ['reward', 'value', 'next_value', ...EPISODE_ROLES];
  if (options.advantage === 'vTrace') roles.push(...POLICY_ROLES);
  if (weights.length > 0) roles.push('group');
  if (weights.includes('sirius')) roles.push('class');
  await log.read(roles, (row) => inputColumns.add(row));

  const advantage = options.advantage ?? (hasSteps(log) && log.has('value') ? 'gae' : 'none');
  if (!hasSteps(log) && (advantage !== 'none' || weights.length === 0)) {
    const { message } = log.missing('episode', 'done');
    throw badInput(`${message}. Rows that are whole episodes take only \`weights\``);
  }
  if (options.whiten && advantage !== 'gae') throw badOptions('`whiten` is for gae');
  const policies =
    advantage === 'vTrace' ? policyRoles(log, 'For one policy, V-trace equals `advantage: gae`') : [];
  const needed = [...policies];
  if (advantage !== 'none') needed.push('value');
  if (weights.includes('sirius')) needed.push('class');
  const episodes = usableEpisodes(log, needed);

  const added = {
    ...(hasSteps(log) && returnColumns(episodes, options)),
    ...(advantage !== 'none' && advantageColumns(episodes, policies, options)),
  };
  for (const name of new Set(weights))
    added[`weight_${name.toLowerCase()}`] = await weightColumn(episodes, name, options);

  // Steps hold measurements. In other tables, text that looks like a number may be an id or an answer.
  const labels = [log.used.episode, log.used.env, log.used.group];
  const kept = inputColumns.columns(Object.keys(added), (name, kind) =>
    labels.includes(name) ? kind === 'int' : hasSteps(log) || name === log.used.reward,
  );
  const shape = struct(Object.fromEntries(kept.map(({ name, shape }) => [name, shape])));
  for (const [name, values] of Object.entries(added))
    shape.fields.set(name, { kind: values instanceof Int32Array ? 'int' : 'float' });
  await writeTable(out, findTableFormat(out), { rows: outputRows(episodes, kept, added), shape });

  return {
    data: log.source.name,
    rows: log.rows,
    episodes: episodes.count,
    cutShort: episodes.cutShort,
    meanReturn: mean(episodeSums(episodes.values('reward'), episodes.offsets)),
    advantage,
    columns: log.used,
    added: Object.keys(added),
    out,
  };
}

/** In the input's order. A row that does not count has only weights, of 0. */
async function* outputRows(episodes: Episodes, kept: InputColumn[], added: StepColumns): AsyncGenerator<Row> {
  const { source, rows } = episodes.log;
  const [places, columns] = [episodes.placesIn(episodes.rows), Object.entries(added)];
  let count = 0;
  for await (const records of source.batches()) {
    for (const { row } of records.filter((record) => 'row' in record)) {
      const at = places[count++];
      yield Object.fromEntries([
        ...kept.map(({ name, valueIn }) => [name, valueIn(row)]),
        ...columns.map(([name, values]) => [name, values[at] ?? 0]),
      ]);
    }
  }
  if (count !== rows) throw badInput(`${source.name} changed while it was read`);
}
