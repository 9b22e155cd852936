import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { addReportCommand } from '../../lib/cli/report.js';
import { type RunRow, STANDARD_COLUMNS } from '../../lib/data/run/columns.js';
import type { Manifest } from '../../lib/data/run/manifest.js';
import { Parts } from '../../lib/data/run/parts.js';
import type { RunReportOptions } from '../../lib/report/run/options.js';
import { readRuns } from '../../lib/report/run/read.js';
import { start } from '../cli/coppice.js';
import { sampleRow } from '../data/rows.js';
import { scratchFolder } from '../data/scratch.js';
import { inProcess } from './in-process.js';

/** A row of a run that was scored without a model. */
export function plainRow(taskId: string, sample: number, changes: Partial<RunRow> = {}): RunRow {
  return sampleRow(taskId, sample, {
    ...{ prompt_ids: null, completion_ids: [], loss_mask: [], logprobs: null, sampling_logprobs: null },
    ...{ entropy: null, versions: null, reward: 0, reward_parts: null, advantage: null, text: '' },
    ...changes,
  });
}

/** A task for each list of rewards. */
export function rewardRows(tasks: readonly (readonly (number | null)[])[]): RunRow[] {
  return tasks.flatMap((rewards, task) => rewards.map((reward, i) => plainRow(`${task}`, i, { reward })));
}

/** Columns beyond the standard ones are kept from the input, or are lists of logprobs. */
export async function writeRun(rows: readonly RunRow[], changes: Partial<Manifest> = {}, name = 'run') {
  const folder = join(scratchFolder(), name);
  const extra = Object.entries(Object.assign({}, ...rows))
    .filter(([column]) => !STANDARD_COLUMNS.some(({ name }) => name === column))
    .map(([column, value]) =>
      column.endsWith('_logprobs')
        ? { name: column, type: 'list<float32>' as const }
        : {
            name: column,
            type: typeof value === 'string' ? ('string' as const) : ('json' as const),
            source: column,
          },
    );
  const manifest: Manifest = {
    ...{ formatVersion: 1, job: 'rollout', format: 'jsonl', shards: 1, limit: null, settings: {} },
    sources: { data: { name: 'tasks.jsonl', fingerprint: 'd' } },
    columns: [...STANDARD_COLUMNS, ...extra],
    createdWith: { coppice: '0.1.0', instructionSet: 'scalar' },
    work: { seconds: 0, generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 },
    ...changes,
  };
  mkdirSync(folder);
  writeFileSync(join(folder, '_manifest.json'), JSON.stringify(manifest));
  if (rows.length > 0) await new Parts(folder, manifest).write(0, 0, rows);
  return folder;
}

export const withEnv = (name: string): Partial<Manifest> => ({
  sources: { env: { name, fingerprint: 'e' } },
});

export function reportOn(folders: string[], options: Partial<RunReportOptions> = {}) {
  return readRuns(folders, { passReward: 1, maxTasks: 200, ...options });
}

export async function summaryOf(
  rows: RunRow[],
  changes?: Partial<Manifest>,
  options?: Partial<RunReportOptions>,
) {
  return (await reportOn([await writeRun(rows, changes)], options)).runs[0].summary;
}

export const runReport = (...args: string[]) => inProcess(addReportCommand, args);

/** `coppice report` with these arguments, in a process of its own. */
export function spawnReport(...args: string[]) {
  // `start` takes flags alone, so a shell appends the arguments.
  const wrapper = ['sh', '-c', `exec "$@" ${args.map((_, i) => `"$ARGUMENT_${i}"`).join(' ')}`, 'sh'];
  const env = Object.fromEntries(args.map((argument, i) => [`ARGUMENT_${i}`, argument]));
  return start('report', {}, { wrapper, env }).exit;
}
