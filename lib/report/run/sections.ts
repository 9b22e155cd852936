// The report on one or two run folders.
import { count, decimal, type Format, percent, plural } from '../../text/format.js';
import type { Entry, Row } from '../../text/table.js';
import { BROWSER_FRAME } from '../browser/frame.js';
import { differenceCell, elapsed, intervalCell, namedRows } from '../cells.js';
import type { Block, Optional, ReportDocument } from '../document.js';
import { LETTERS, lines, metrics, subjectHeader, table } from '../document.js';
import { describeRuns, settingsSection } from '../settings.js';
import { runCharts } from './charts.js';
import type { Estimate } from './estimate.js';
import type { RunReport, RunSummary } from './read.js';
import type { PageSamples } from './samples.js';

const QUANTILES = ['min', 'p5', 'median', 'p95', 'max'] as const;
const DIVERGENCES = {
  reference: 'policy ‖ reference',
  behavior: 'behaviour ‖ policy',
  logged: 'logged ‖ policy',
};
/** The first three are shown even when empty. */
const GROUPS = [
  ['withSignal', 'rewards differ'],
  ['allRight', 'all right'],
  ['allWrong', 'all wrong'],
  ['single', 'one reward only'],
  ['unscored', 'no reward'],
] as const;

export function runDocument(report: RunReport, samples?: PageSamples): ReportDocument {
  const runs = report.runs.map(({ summary }) => summary);
  const isPair = runs.length > 1;
  const means = meanRows(runs, report.comparison?.differences);
  const meansCard = { title: 'Means', style: 'wide', header: subjectHeader(runs, 'B − A') };
  const eachRun = (build: (run: RunSummary, suffix: string) => Optional<Block>) =>
    runs.map((run, i) => build(run, isPair ? ` in ${LETTERS[i]}` : ''));
  const hasSamples = !!samples?.tasks.length;
  return {
    title: 'Coppice report',
    subjects: describeRuns(runs, ({ tasks, samples, errors }) => [
      plural(tasks, 'task'),
      plural(samples, 'sample'),
      ...(errors > 0 ? [{ text: plural(errors, 'error'), style: 'failure' }] : []),
    ]),
    sections: [
      {
        blocks: [
          table({ ...meansCard, only: 'text', rows: means }),
          metrics(mainRows(runs, means)),
          lines([`Ranges are 95% intervals over tasks.${describePairing(report)}`]),
        ],
      },
      { layout: 'charts', blocks: runCharts(report) },
      {
        title: 'Samples',
        remark: describeSelection(report),
        blocks: [
          lines(samples?.warnings ?? [], { style: 'note' }),
          hasSamples && { kind: 'markup', content: BROWSER_FRAME },
        ],
      },
      {
        title: 'Details',
        layout: 'tables',
        blocks: [
          ...eachRun(breakdownTable),
          isPair && table({ ...meansCard, only: 'page', remark: 'with 95% intervals', rows: means }),
          ...detailTables(runs),
          ...eachRun(distributionTable),
        ],
      },
      { title: 'Errors', blocks: eachRun(errorTable) },
      settingsSection(runs),
    ],
    samples: hasSamples ? samples : undefined,
  };
}

function meanRows(runs: RunSummary[], differences?: RunSummary['estimates']): Row[] {
  const row = (label: string, pick: (of: RunSummary['estimates']) => Estimate | null, format?: Format) => [
    label,
    ...runs.map(({ estimates }) => intervalCell(pick(estimates), format)),
    ...(differences ? [differenceCell(pick(differences), format)] : []),
  ];
  const ks = Object.keys(Object.assign({}, ...runs.map((run) => run.passAtK))); // integer keys ascend
  return [
    row('mean reward', (of) => of.meanReward),
    row('logged reward', (of) => of.meanLoggedReward),
    ...ks.map((k) => row(`pass@${k}`, (of) => of.passAtK[k], percent)),
    row('majority vote', (of) => of.majorityVote, percent),
    row('tokens per sample', (of) => of.meanTokens),
    row('entropy per token', (of) => of.meanEntropy),
  ];
}

/** Of pass@k, only the first and the last, since it has a chart. */
function mainRows(runs: RunSummary[], means: Row[]): Row[] {
  const passes = means.filter(([label]) => `${label}`.startsWith('pass@'));
  const ends = [passes[0], passes.findLast((row) => row.every(Boolean)) ?? passes.at(-1)];
  const kept = means.filter((row) => !passes.includes(row) || ends.includes(row));
  if (runs.every(({ groupSize }) => groupSize < 2)) return kept;
  const signal = runs.map(({ tasksWithSignal: some, tasks, droppedTasks }) => {
    const all = tasks - droppedTasks;
    return all > 0 ? { text: percent(some / all), detail: `${count(some)} of ${count(all)}` } : null;
  });
  return [...kept, ['groups with signal', ...signal]];
}

function detailTables(runs: RunSummary[]): Optional<Block>[] {
  const card = (title: string, remark: string, rows: Row[]) =>
    table({ title, remark, header: subjectHeader(runs), rows });
  const row = (label: string, cell: (run: RunSummary) => Entry) => [label, ...runs.map(cell)];
  const amount = (value: number | null, format = count) => (value ? format(value) : null);
  const portion = (part = 0, whole = 0, hasBar = runs.length === 1) =>
    whole > 0
      ? { text: count(part), detail: percent(part / whole), share: hasBar ? part / whole : undefined }
      : null;

  const hasGroups = runs.some(({ groupSize }) => groupSize > 1);
  const groups = GROUPS.filter(
    ([kind], i) => (hasGroups && i < 3) || runs.some((run) => run.groups[kind] > 0),
  ).map(([kind, label]) => row(label, (run) => portion(run.groups[kind], run.tasks - run.droppedTasks)));
  const [reasons, parts] = [runs.map((run) => run.finishReasons), runs.map((run) => run.rewardParts)];
  const reasonRows = namedRows(reasons, (samples, run) => portion(samples, runs[run].samples));
  const partRows = namedRows(parts, (part) => intervalCell(part));
  const divergences = Object.entries(DIVERGENCES).flatMap(([other, label]) =>
    (['k1', 'k3'] as const).map((k) => row(`${label}, ${k}`, ({ kl }) => intervalCell(kl[other]?.[k]))),
  );
  return [
    card('Groups', 'equal rewards give no advantage to learn from', groups),
    card('Finish reasons', 'samples', reasonRows),
    card('Reward parts', 'means, before weighting', partRows),
    card('KL per token', 'nats, if the first model wrote the samples', divergences),
    card('Work', 'summed over the processes that reported it', [
      row('time', ({ work }) => amount(work.seconds, elapsed)),
      row('tokens generated', ({ work }) => amount(work.generatedTokens)),
      row('tokens per second', (run) => amount(run.tokensPerSecond)),
      row('prompt tokens computed', ({ work }) => amount(work.prefilledTokens)),
      row('prompt tokens saved', ({ work }) =>
        portion(work.cachedTokens, work.cachedTokens + work.prefilledTokens, false),
      ),
    ]),
  ];
}

/** Without the columns that are empty. */
function breakdownTable({ by }: RunSummary, suffix: string): Optional<Block> {
  if (!by) return undefined;
  const rows = by.slices.map(({ value, samples, meanReward, passAt1, meanTokens }): Row => {
    const pass = intervalCell(passAt1, percent);
    const passBar = pass && { ...pass, share: passAt1?.value };
    return [value ?? '(none)', count(samples), intervalCell(meanReward), passBar, intervalCell(meanTokens)];
  });
  const isUsed = (_: unknown, at: number) => rows.some((row) => row[at] !== null);
  const header = ['', 'samples', 'mean reward', 'pass@1', 'tokens per sample'].filter(isUsed);
  const used = rows.map((row) => row.filter(isUsed));
  return table({ title: `By ${by.column}${suffix}`, style: 'wide', header, rows: used });
}

/** In place of a page's histograms. */
function distributionTable({ distributions }: RunSummary, suffix: string): Optional<Block> {
  const rows = ['reward', distributions.tokens ? 'tokens' : 'characters', 'entropy', 'turns'].map((name) => {
    const values = distributions[name];
    if (!values) return [name];
    const tallest = Math.max(...values.histogram.map((bin) => bin.count));
    const bars = values.histogram.map((bin) => ' ▁▂▃▄▅▆▇█'[Math.ceil((8 * bin.count) / tallest)]);
    return [name, ...QUANTILES.map((quantile) => decimal(values[quantile])), bars.join('')];
  });
  return table({ only: 'text', title: `Distributions${suffix}`, header: ['', ...QUANTILES], rows });
}

function errorTable({ errorGroups }: RunSummary, suffix: string): Optional<Block> {
  const rows = errorGroups.map((each) => [
    count(each.count),
    { text: each.message, detail: `such as task ${each.taskId}` },
  ]);
  return table({ title: `Errors${suffix}`, style: 'errors', rows });
}

function describePairing({ comparison }: RunReport): string {
  if (!comparison) return '';
  const { pairedTasks, unpairedTasks, better, worse, equal } = comparison;
  if (pairedTasks === 0) return ' The runs have no task in common, so there are no paired differences.';
  const [onlyA, onlyB] = unpairedTasks.map(count);
  const without = unpairedTasks.some(Boolean) ? `, without ${onlyA} of A and ${onlyB} of B` : '';
  const isRewarded = better + worse + equal > 0;
  const wins = isRewarded ? ` B's reward is higher on ${count(better)} and lower on ${count(worse)}.` : '';
  return ` Differences are B − A on the ${count(pairedTasks)} tasks that both runs have${without}.${wins}`;
}

function describeSelection({ runs }: RunReport): string {
  const totals = runs.map(({ summary }) => summary.tasks - summary.droppedTasks);
  if (runs.every(({ selected }, i) => selected.length === totals[i])) return 'Every task is here.';
  const shares = runs.map(({ selected }, i) => `${count(selected.length)} of ${plural(totals[i], 'task')}`);
  const failed = runs.some(({ summary }) => summary.errors > 0) ? ', with a few that have errors' : '';
  return `A random draw of ${shares.join(' and ')}${failed}. The metrics cover all.`;
}
