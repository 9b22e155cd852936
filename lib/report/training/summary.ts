// One or two training folders in; their series, and what `--json` prints, out.

import { stat } from 'node:fs/promises';
import { CoppiceError } from '../../core/errors.js';
import { ifPresent } from '../../core/files.js';
import { readMetrics } from '../../data/metrics/log.js';
import { count } from '../../text/format.js';
import { readTraining, TRAINING_NAME, type Training } from '../../train/folder.js';
import { differencesIn } from '../figures/comparison.js';
import { inTopicOrder, isHeldOut, meanOf, type Reading, rangeOf, seriesOf } from './series.js';

export type TrainingRun = Awaited<ReturnType<typeof readRun>>;
export type TrainingSummary = TrainingRun['summary'];

export interface TrainingReport {
  runs: TrainingRun[];
  comparison?: ReturnType<typeof compare>;
}

/** Undefined when none of them is a training folder. */
export async function trainingReport(folders: readonly string[]): Promise<TrainingReport | undefined> {
  const records = await Promise.all(folders.map(readTraining));
  if (!records.some(Boolean)) return undefined;
  const runs: TrainingRun[] = [];
  for (const [i, folder] of folders.entries()) {
    const record = records[i];
    if (!record) {
      const problem = (await ifPresent(folder, stat)) ? `has no ${TRAINING_NAME}` : 'does not exist';
      throw new CoppiceError(
        'INVALID_INPUT',
        `a training folder compares only with another, and ${folder} ${problem}`,
      );
    }
    runs.push(await readRun(folder, record));
  }
  if (runs.length === 1) return { runs };
  const comparison = compare(runs[0].summary, runs[1].summary);
  if (comparison.differingSettings.includes('objective'))
    runs[1].summary.notes.push('Its objective is another, so the two losses are not on one scale.');
  return { runs, comparison };
}

async function readRun(
  folder: string,
  { job, steps: plannedSteps, startedAt, createdWith, settings, sources }: Training,
) {
  const lines = await readMetrics(folder);
  const { step: steps = 0, seconds = 0 } = lines.at(-1) ?? {};
  const series = seriesOf(lines);
  const figures = <T>(wanted: (name: string) => boolean, of: (readings: Reading[]) => T) =>
    Object.fromEntries(
      inTopicOrder(series.keys())
        .filter(wanted)
        .map((name) => [name, of(series.get(name) ?? [])]),
    );
  const notes = [
    lines.length === 0 && 'The run has no metrics yet.',
    lines.length > 0 &&
      steps < plannedSteps &&
      `The run is at step ${count(steps)} of ${count(plannedSteps)}: it is still going, or was stopped.`,
    steps >= plannedSteps &&
      ![...series.keys()].some(isHeldOut) &&
      'The run has no held-out evaluation, so its figures are on the data that it trained on.',
  ].filter((note) => note !== false);
  const summary = {
    ...{ run: folder, job, steps, plannedSteps, finished: steps >= plannedSteps, seconds },
    heldOut: figures(isHeldOut, heldOutFigures),
    training: figures((name) => !isHeldOut(name), trainingFigures),
    ...{ notes, startedAt, createdWith, settings, sources },
  };
  return { series, summary };
}

function heldOutFigures(readings: Reading[]) {
  const [first, last] = [readings[0], readings[readings.length - 1]];
  return { first, last, change: readings.length > 1 ? difference(first, last) : null, readings };
}

/** Single steps are noisy, so `start` and `end` are means over a tenth of them. */
function trainingFigures(readings: Reading[]) {
  const tenth = Math.ceil(readings.length / 10);
  const [min, max] = rangeOf(readings);
  const [start, end] = [readings.slice(0, tenth), readings.slice(-tenth)].map(meanOf);
  return { start, end, mean: meanOf(readings), min, max, steps: readings.length };
}

/** The interval takes the two for independent, since the metrics do not keep each task's result. */
function difference(from: Reading, to: Reading): Pick<Reading, 'value' | 'interval'> {
  const value = to.value - from.value;
  const reach = Math.hypot(
    ...[from, to].map(({ value, interval }) => (interval ? interval[1] - value : NaN)),
  );
  return { value, interval: Number.isNaN(reach) ? null : [value - reach, value + reach] };
}

function compare(a: TrainingSummary, b: TrainingSummary) {
  const shared = Object.keys(a.heldOut).filter((name) => Object.hasOwn(b.heldOut, name));
  return {
    differences: Object.fromEntries(
      shared.map((name) => [name, difference(a.heldOut[name].last, b.heldOut[name].last)]),
    ),
    ...differencesIn(a, b),
  };
}
