// From one or two run folders to their summaries, which `--json` prints. Each run is read once.
import { stat } from 'node:fs/promises';
import { attempt } from '../../core/files.js';
import { requireManifest } from '../../data/run/manifest.js';
import { Parts, readTasks } from '../../data/run/parts.js';
import { DroppedTasks } from '../../data/run/writer.js';
import { count, plural } from '../../text/format.js';
import { findDifferences } from '../settings.js';
import { compareRuns, TotalsByTask } from './comparison.js';
import { Breakdown } from './groupings.js';
import { KeptCells } from './kept-cells.js';
import { type Metrics, RunMetrics } from './metrics.js';
import type { RunReportOptions } from './options.js';
import { Selection } from './selection.js';
import { totalTask } from './totals.js';
import { answerReader, majorityVote } from './vote.js';

export type OpenRun = Awaited<ReturnType<typeof openRun>>;
export type RunReport = Awaited<ReturnType<typeof readRuns>>;
export type RunSummary = ReturnType<typeof summarize>;

export async function readRuns(
  folders: readonly string[],
  options: RunReportOptions,
  onRows?: (rows: number) => void,
) {
  const opened: OpenRun[] = [];
  for (const folder of folders) opened.push(await openRun(folder, options));
  const [a, b = a] = opened.map(({ manifest }) => manifest);
  // Row numbers mean the same only to one job on one input. `group` is an id or a hash of the prompt.
  const isSameInput = a.job === b.job && a.sources.data?.fingerprint === b.sources.data?.fingerprint;
  const pairedBy = isSameInput ? 'task_id' : 'group';
  const { passReward, maxTasks } = options;

  const read = async (run: OpenRun, preferred: string[]) => {
    const metrics = new RunMetrics();
    const totals = new TotalsByTask();
    const selection = new Selection(maxTasks, new Set(preferred));
    const breakdown = run.byColumn === undefined ? undefined : new Breakdown(run.byColumn, passReward);
    for await (const rows of readTasks(run.folder)) {
      const vote = run.readAnswers && (await majorityVote(rows, run.readAnswers, passReward));
      const task = totalTask(rows, passReward, vote);
      metrics.add(rows, task);
      breakdown?.add(rows);
      if (opened.length > 1) totals.add(rows[0][pairedBy], task);
      if (maxTasks > 0) selection.add(rows[0][pairedBy], rows);
      onRows?.(rows.length);
    }
    const summary = summarize(run, metrics.result(), passReward, breakdown);
    return { run, summary, totals, distributions: metrics.distributions, selected: selection.tasks() };
  };

  // The smaller run goes first and chooses the tasks to show, since the larger is likely to have them too.
  const runs: Awaited<ReturnType<typeof read>>[] = [];
  for (const run of opened.toSorted((x, y) => x.bytes - y.bytes)) {
    const shown = runs.flatMap(({ selected }) => selected.map(({ key }) => key));
    runs[opened.indexOf(run)] = await read(run, shown);
  }
  if (runs.length === 1) return { runs };
  const { rewardGaps, ...paired } = compareRuns(runs[0], runs[1]);
  return { runs, rewardGaps, comparison: { pairedBy, ...paired, ...findDifferences(a, b) } };
}

/** Checks a folder against the options before any of its rows is read. */
async function openRun(folder: string, options: RunReportOptions) {
  const manifest = await requireManifest(folder);
  const parts = new Parts(folder, manifest);
  /** Those that have committed rows or dropped a task. */
  const startedShards = new Set<number>();
  let [bytes, droppedTasks] = [0, 0];
  for (const part of await parts.list()) {
    startedShards.add(part.shard);
    bytes += (await attempt('read', parts.path(part), () => stat(parts.path(part)))).size;
  }
  for (let shard = 0; shard < manifest.shards; shard++) {
    const dropped = new Set(await new DroppedTasks(folder, shard).read());
    if (dropped.size > 0) startedShards.add(shard);
    droppedTasks += dropped.size;
  }
  const cells = new KeptCells(manifest);
  const readAnswers = answerReader(manifest, cells, options);
  const byColumn = options.by === undefined ? undefined : cells.columnNamed(options.by, folder);
  return { folder, manifest, bytes, startedShards, droppedTasks, cells, readAnswers, byColumn };
}

/** Metrics that a job's own summary has too go by the same names. */
function summarize(run: OpenRun, metrics: Metrics, passingReward: number, breakdown?: Breakdown) {
  const { job, shards, startedAt = null, createdWith, settings, sources, work } = run.manifest;
  const { tasks, samples, estimates, ...rest } = metrics;
  const computedTokens = job === 'score' ? work.prefilledTokens : work.generatedTokens;
  const promptTokens = work.prefilledTokens + work.cachedTokens;
  return {
    run: run.folder,
    job,
    tasks: tasks + run.droppedTasks,
    droppedTasks: run.droppedTasks,
    samples,
    meanReward: estimates.meanReward?.value ?? null,
    passAtK: Object.fromEntries(Object.entries(estimates.passAtK).map(([k, { value }]) => [k, value])),
    majorityVote: estimates.majorityVote?.value ?? null,
    tasksWithSignal: metrics.groups.withSignal,
    meanTokens: estimates.meanTokens?.value ?? null,
    meanEntropy: estimates.meanEntropy?.value ?? null,
    truncated: metrics.finishReasons.length ?? 0,
    tokensPerSecond: work.seconds > 0 && computedTokens > 0 ? computedTokens / work.seconds : null,
    promptTokensSaved: promptTokens > 0 ? work.cachedTokens / promptTokens : null,
    passingReward,
    estimates,
    ...rest,
    by: breakdown?.result() ?? null,
    notes: listWarnings(run, metrics),
    ...{ shards, startedAt, createdWith, work, settings, sources },
  };
}

function listWarnings({ manifest, startedShards, droppedTasks }: OpenRun, metrics: Metrics): string[] {
  const { samples, groupSize, groups, estimates, forkedSamples } = metrics;
  const scoredTasks = metrics.tasks - groups.unscored;
  const fullTasks = estimates.passAtK[groupSize]?.tasks ?? 0;
  return [
    samples === 0 && 'The run has no rows yet.',
    samples > 0 &&
      startedShards.size < manifest.shards &&
      `Only ${count(startedShards.size)} of ${plural(manifest.shards, 'shard')} committed rows to this folder.`,
    samples > 0 && scoredTasks === 0 && 'No sample has a reward.',
    droppedTasks > 0 && `The figures leave out ${plural(droppedTasks, 'task')} that the strategy dropped.`,
    forkedSamples > 0 &&
      scoredTasks > 0 &&
      'Samples of one tree share tokens, so pass@k and the vote are not those of independent samples.',
    fullTasks < scoredTasks &&
      `Each pass@k covers the tasks with at least k rewards: ${count(fullTasks)} of ${count(scoredTasks)} for pass@${groupSize}.`,
  ].filter((warning) => warning !== false);
}
