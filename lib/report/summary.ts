// What `--json` prints for a run. Figures that `coppice rollout --json` has too go by the same names.
import { count, plural } from '../text/format.js';
import type { Breakdown } from './figures/breakdown.js';
import type { Figures } from './figures/tally.js';
import type { OpenRun } from './open-run.js';

export type RunSummary = ReturnType<typeof summaryOf>;

export function summaryOf(run: OpenRun, figures: Figures, passingReward: number, breakdown?: Breakdown) {
  const { job, shards, startedAt = null, createdWith, settings, sources, work } = run.manifest;
  const { tasks, samples, estimates, ...rest } = figures;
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
    tasksWithSignal: figures.groups.withSignal,
    meanTokens: estimates.meanTokens?.value ?? null,
    meanEntropy: estimates.meanEntropy?.value ?? null,
    truncated: figures.finishReasons.length ?? 0,
    tokensPerSecond: work.seconds > 0 && computedTokens > 0 ? computedTokens / work.seconds : null,
    promptTokensSaved: promptTokens > 0 ? work.cachedTokens / promptTokens : null,
    passingReward,
    estimates,
    ...rest,
    by: breakdown ? { column: breakdown.column, slices: breakdown.list() } : null,
    notes: notesOn(run, figures),
    ...{ shards, startedAt, createdWith, work, settings, sources },
  };
}

/** What a reader must know to trust the figures. */
function notesOn({ manifest, startedShards, droppedTasks }: OpenRun, figures: Figures): string[] {
  const { samples, groupSize, groups, estimates, forkedSamples } = figures;
  const scoredTasks = figures.tasks - groups.unscored;
  const fullTasks = estimates.passAtK[groupSize]?.tasks ?? 0;
  return [
    samples === 0 && 'The run has no rows yet.',
    samples > 0 &&
      startedShards < manifest.shards &&
      `Only ${count(startedShards)} of ${plural(manifest.shards, 'shard')} committed rows to this folder.`,
    samples > 0 && scoredTasks === 0 && 'No sample has a reward.',
    droppedTasks > 0 && `The figures leave out ${plural(droppedTasks, 'task')} that the strategy dropped.`,
    forkedSamples > 0 &&
      scoredTasks > 0 &&
      'Samples of one tree share tokens, so pass@k and the vote are not those of independent samples.',
    fullTasks < scoredTasks &&
      `Each pass@k covers the tasks with at least k rewards: ${count(fullTasks)} of ${count(scoredTasks)} for pass@${groupSize}.`,
  ].filter((note) => note !== false);
}
