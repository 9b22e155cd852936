// One or two run folders in; figures, and perhaps a page, out. Each run is read once.

import { readTasks } from '../data/run/parts.js';
import type { VoteOptions } from './figures/answers.js';
import { Breakdown } from './figures/breakdown.js';
import { type Comparison, compare, pairingColumn, TaskMeasures } from './figures/comparison.js';
import type { Distribution } from './figures/distribution.js';
import { measure } from './figures/measure.js';
import { ReportTally } from './figures/tally.js';
import { majorityVote } from './figures/vote.js';
import { type OpenRun, openRun } from './open-run.js';
import { type Selected, Selection } from './samples/selection.js';
import { type RunSummary, summaryOf } from './summary.js';

export interface ReportOptions extends VoteOptions {
  by?: string;
  passReward: number;
  /** How many tasks to select for the page. */
  maxTasks: number;
}

export interface RunReport {
  run: OpenRun;
  summary: RunSummary;
  distributions: ReportTally['distributions'];
  selected: Selected[];
}

export interface Report {
  runs: RunReport[];
  comparison?: Comparison;
  /** The second run's mean reward minus the first's, for each task of both. */
  rewardGaps?: Distribution;
}

export async function buildReport(
  folders: readonly string[],
  options: ReportOptions,
  onSamples: (read: number) => void = () => {},
): Promise<Report> {
  const opened: OpenRun[] = [];
  for (const folder of folders) opened.push(await openRun(folder, options));
  const keyColumn = pairingColumn(opened.map(({ manifest }) => manifest));
  const { passReward, maxTasks } = options;

  const read = async (run: OpenRun, preferred: ReadonlySet<string>) => {
    const tally = new ReportTally();
    const measures = new TaskMeasures();
    const selection = new Selection(maxTasks, preferred);
    const breakdown = run.byColumn === undefined ? undefined : new Breakdown(run.byColumn, passReward);
    for await (const rows of readTasks(run.folder)) {
      const vote = run.readAnswers && (await majorityVote(rows, run.readAnswers, passReward));
      const task = measure(rows, passReward, vote);
      tally.add(rows, task);
      breakdown?.add(rows);
      if (opened.length > 1) measures.add(rows[0][keyColumn], task);
      if (maxTasks > 0) selection.add(rows[0][keyColumn], rows);
      onSamples(rows.length);
    }
    const figures = tally.figures();
    const summary = summaryOf(run, figures, passReward, breakdown);
    const { distributions } = tally;
    return {
      run,
      manifest: run.manifest,
      figures,
      measures,
      summary,
      distributions,
      selected: selection.tasks(),
    };
  };

  // The smaller run goes first and chooses the tasks to show, since the larger is likely to have them too.
  const runs: Awaited<ReturnType<typeof read>>[] = [];
  let shown = new Set<string>();
  for (const run of opened.toSorted((a, b) => a.bytes - b.bytes)) {
    const report = await read(run, shown);
    runs[opened.indexOf(run)] = report;
    shown = new Set(report.selected.map(({ key }) => key));
  }
  return { runs, ...(runs.length > 1 && compare(runs[0], runs[1])) };
}
