// From one or two training folders to their series, and the summaries that `--json` prints.
import { stat } from 'node:fs/promises';
import { CoppiceError } from '../../core/errors.js';
import { ifPresent } from '../../core/files.js';
import { readMetrics } from '../../data/metrics/log.js';
import { count } from '../../text/format.js';
import { readTraining, TRAINING_NAME, type Training } from '../../train/folder.js';
import type { Interval } from '../cells.js';
import { type Differences, findDifferences } from '../settings.js';
import { inTopicOrder, isHeldOut, meanValue, type Point, toSeries, valueRange } from './series.js';

type TrainingRun = Awaited<ReturnType<typeof readRun>>;
export type TrainingSummary = TrainingRun['summary'];

export interface TrainingReport {
  runs: TrainingRun[];
  comparison?: Differences & { differences: Record<string, Interval> };
}

/** Undefined when none of them is a training folder. */
export async function readTrainingRuns(folders: readonly string[]): Promise<TrainingReport | undefined> {
  const records = await Promise.all(folders.map(readTraining));
  if (!records.some(Boolean)) return undefined;
  const runs: TrainingRun[] = [];
  for (const [i, folder] of folders.entries())
    runs.push(await readRun(folder, records[i] ?? (await refuse(folder))));
  if (runs.length === 1) return { runs };

  const [a, b] = runs.map(({ summary }) => summary);
  const shared = Object.keys(a.heldOut).filter((name) => Object.hasOwn(b.heldOut, name));
  const differences = shared.map((name) => [name, difference(a.heldOut[name].last, b.heldOut[name].last)]);
  const comparison = { differences: Object.fromEntries(differences), ...findDifferences(a, b) };
  if (comparison.differingSettings.includes('objective'))
    b.notes.push('Its objective is another, so the two losses are not on one scale.');
  return { runs, comparison };
}

async function refuse(folder: string): Promise<never> {
  const problem = (await ifPresent(folder, stat)) ? `has no ${TRAINING_NAME}` : 'does not exist';
  const message = `a training folder compares only with another, and ${folder} ${problem}`;
  throw new CoppiceError('INVALID_INPUT', message);
}

async function readRun(folder: string, record: Training) {
  const { job, steps: plannedSteps, startedAt, createdWith, settings, sources } = record;
  const lines = await readMetrics(folder);
  const { step: steps = 0, seconds = 0 } = lines.at(-1) ?? {};
  const finished = steps >= plannedSteps;
  const series = toSeries(lines);
  const heldOut = inTopicOrder(series.keys()).filter(isHeldOut);
  const training = inTopicOrder(series.keys()).filter((name) => !isHeldOut(name));
  const byName = <T>(names: string[], summarize: (points: Point[]) => T) =>
    Object.fromEntries(names.map((name) => [name, summarize(series.get(name) ?? [])]));
  const unfinished = `The run is at step ${count(steps)} of ${count(plannedSteps)}: it is still going, or was stopped.`;
  const notes = [
    lines.length === 0 ? 'The run has no metrics yet.' : !finished && unfinished,
    finished &&
      heldOut.length === 0 &&
      'The run has no held-out evaluation, so its figures are on the data that it trained on.',
  ].filter((note) => note !== false);
  const summary = {
    ...{ run: folder, job, steps, plannedSteps, finished, seconds },
    heldOut: byName(heldOut, summarizeHeldOut),
    training: byName(training, summarizeTraining),
    ...{ notes, startedAt, createdWith, settings, sources },
  };
  return { series, summary };
}

function summarizeHeldOut(readings: Point[]) {
  const [first, last] = [readings[0], readings[readings.length - 1]];
  return { first, last, change: readings.length > 1 ? difference(first, last) : null, readings };
}

/** Single steps are noisy, so `start` and `end` are means over a tenth of them. */
function summarizeTraining(points: Point[]) {
  const tenth = Math.ceil(points.length / 10);
  const [min, max] = valueRange(points);
  const [start, end] = [points.slice(0, tenth), points.slice(-tenth)].map(meanValue);
  return { start, end, mean: meanValue(points), min, max, steps: points.length };
}

/** The interval takes the two for independent, since the metrics do not keep each task's result. */
function difference(from: Interval, to: Interval): Interval {
  const value = to.value - from.value;
  const reach = Math.hypot(...[from, to].map((each) => (each.interval?.[1] ?? NaN) - each.value));
  return { value, interval: Number.isNaN(reach) ? null : [value - reach, value + reach] };
}
