// The report's figures as rows of text, which the terminal and the page both show.
import { basename, resolve } from 'node:path';
import type { Source } from '../data/run/manifest.js';
import { clipped, count, decimal, duration, padded, percent, signed, valueText } from '../text/format.js';
import type { Slice } from './figures/breakdown.js';
import type { Estimate } from './figures/estimate.js';
import type { Report } from './report-job.js';
import type { RunSummary } from './summary.js';

export interface Cell {
  text: string;
  /** An interval or a share. */
  detail?: string;
  /** From 0 to 1, for a bar. */
  share?: number;
  /** Of a difference: its interval leaves out 0. */
  isClear?: boolean;
}

/** A cell for each run, and where there are two, perhaps one for their difference. */
export interface Line {
  label: string;
  cells: (Cell | null)[];
}

/** Those that a run's heading names. */
export const MAIN_SOURCES = ['model', 'data', 'env'];

/** What reports on run folders and on training folders have in common. */
export interface AnyReport {
  runs: {
    summary: Pick<
      RunSummary,
      'run' | 'job' | 'notes' | 'startedAt' | 'createdWith' | 'settings' | 'sources'
    > & { shards?: number };
  }[];
  comparison?: { differingSettings: string[]; differingSources: string[] };
}

type Runs<Summary> = { runs: { summary: Summary }[] };
type Figure = Pick<Estimate, 'value' | 'interval'>;
type Format = (value: number) => string;
type Estimates = RunSummary['estimates'];

const points: Format = (share) => (share * 100).toFixed(1);

export function runNames({ runs }: AnyReport): string[] {
  const folders = runs.map(({ summary }) => summary.run);
  const names = folders.map((folder) => basename(resolve(folder)));
  return names[0] === names[1] ? folders : names;
}

export function estimateCell(estimate: Figure | null | undefined, format = padded): Cell | null {
  return estimate
    ? { text: format(estimate.value), detail: estimate.interval?.map(format).join(' to ') }
    : null;
}

export function differenceCell(estimate: Figure | null | undefined, format: Format): Cell | null {
  const cell = estimateCell(estimate, (value) => signed(value, format === percent ? points : format));
  const [low, high] = estimate?.interval ?? [0, 0];
  return (
    cell && { ...cell, text: `${cell.text}${format === percent ? ' pts' : ''}`, isClear: low > 0 || high < 0 }
  );
}

const summariesOf = <Summary>({ runs }: Runs<Summary>) => runs.map(({ summary }) => summary);

export function line<Summary>(
  report: Runs<Summary>,
  label: string,
  cellOf: (run: Summary) => Cell | null,
): Line {
  return { label, cells: summariesOf(report).map(cellOf) };
}

export const present = (lines: Line[]) => lines.filter(({ cells }) => cells.some(Boolean));

export function namesIn<Summary>(report: Runs<Summary>, pick: (run: Summary) => object): string[] {
  return [...new Set(summariesOf(report).flatMap((run) => Object.keys(pick(run))))];
}

function counted(part: number | undefined, whole: number): Cell | null {
  const share = (part ?? 0) / whole;
  return whole > 0 ? { text: count(part ?? 0), detail: percent(share), share } : null;
}

export function mainLines(report: Report): Line[] {
  const figure = (
    label: string,
    pick: (of: Estimates) => Estimate | null | undefined,
    format = padded,
  ): Line => {
    const { cells } = line(report, label, ({ estimates }) => estimateCell(pick(estimates), format));
    if (report.comparison) cells.push(differenceCell(pick(report.comparison.differences), format));
    return { label, cells };
  };
  const ks = namesIn(report, ({ passAtK }) => passAtK).map(Number);
  return present([
    figure('mean reward', (of) => of.meanReward),
    figure('logged reward', (of) => of.meanLoggedReward),
    ...ks.sort((a, b) => a - b).map((k) => figure(`pass@${k}`, (of) => of.passAtK[k], percent)),
    figure('majority vote', (of) => of.majorityVote, percent),
    figure('tokens per sample', (of) => of.meanTokens),
    figure('entropy per token', (of) => of.meanEntropy),
  ]);
}

const GROUP_LABELS = {
  withSignal: 'rewards differ',
  allRight: 'all right',
  allWrong: 'all wrong',
  single: 'one reward only',
  unscored: 'no reward',
} as const;

export function groupLines(report: Report): Line[] {
  const kinds = Object.keys(GROUP_LABELS) as (keyof typeof GROUP_LABELS)[];
  const runs = summariesOf(report);
  const hasGroups = runs.some(({ groupSize }) => groupSize > 1);
  return kinds
    .filter((kind, i) => (hasGroups && i < 3) || runs.some(({ groups }) => groups[kind] > 0))
    .map((kind) =>
      line(report, GROUP_LABELS[kind], (run) => counted(run.groups[kind], run.tasks - run.droppedTasks)),
    );
}

/** By a name from users' data, which may be that of a method of every object. */
export const own = <T>(values: Record<string, T>, name: string) =>
  Object.hasOwn(values, name) ? values[name] : undefined;

export function finishLines(report: Report): Line[] {
  return namesIn(report, (run) => run.finishReasons).map((reason) =>
    line(report, reason, (run) => counted(own(run.finishReasons, reason), run.samples)),
  );
}

export function partLines(report: Report): Line[] {
  const names = namesIn(report, (run) => run.rewardParts);
  return present(names.map((name) => line(report, name, (run) => estimateCell(own(run.rewardParts, name)))));
}

export function divergenceLines(report: Report): Line[] {
  const labels = [
    ['reference', 'policy ‖ reference'],
    ['behavior', 'behaviour ‖ policy'],
    ['logged', 'logged ‖ policy'],
  ] as const;
  return present(
    labels.flatMap(([other, label]) =>
      (['k1', 'k3'] as const).map((k) =>
        line(report, `${label}, ${k}`, ({ kl }) => estimateCell(kl[other]?.[k])),
      ),
    ),
  );
}

export const time: Format = (seconds) => (seconds < 10 ? `${decimal(seconds)} s` : duration(seconds));

export function workLines(report: Report): Line[] {
  const amount = (value: number | null, format: Format = count) => (value ? { text: format(value) } : null);
  return present([
    line(report, 'time', ({ work }) => amount(work.seconds, time)),
    line(report, 'tokens generated', ({ work }) => amount(work.generatedTokens)),
    line(report, 'tokens per second', (run) => amount(run.tokensPerSecond)),
    line(report, 'prompt tokens computed', ({ work }) => amount(work.prefilledTokens)),
    line(report, 'prompt tokens saved', ({ work }) =>
      counted(work.cachedTokens, work.cachedTokens + work.prefilledTokens),
    ),
  ]);
}

export function settingLines(report: AnyReport): (Line & { differs: boolean })[] {
  const { differingSources = [], differingSettings = [] } = report.comparison ?? {};
  const sourceCell = (source: Source | null | undefined) =>
    source
      ? { text: `${source.name}`, detail: /^[0-9a-f]{8}/.exec(source.revision ?? source.fingerprint)?.[0] }
      : null;
  const settingCell = (value: unknown) => (value == null ? null : { text: clipped(valueText(value), 2000) });
  return [
    ...namesIn(report, (run) => run.sources).map((name) => ({
      ...line(report, name, (run) => sourceCell(own(run.sources, name))),
      differs: differingSources.includes(name),
    })),
    ...namesIn(report, (run) => run.settings).map((name) => ({
      ...line(report, name, (run) => settingCell(own(run.settings, name))),
      differs: differingSettings.includes(name),
    })),
  ].filter(({ cells }) => cells.some(Boolean));
}

/** One run's breakdown, without the columns that are empty. */
export function sliceTable(slices: readonly Slice[]): { headings: string[]; lines: Line[] } {
  const all: [string, (slice: Slice) => Cell | null][] = [
    ['samples', ({ samples }) => ({ text: count(samples) })],
    ['mean reward', ({ meanReward }) => estimateCell(meanReward)],
    [
      'pass@1',
      ({ passAt1 }) => passAt1 && { ...(estimateCell(passAt1, percent) as Cell), share: passAt1.value },
    ],
    ['tokens per sample', ({ meanTokens }) => estimateCell(meanTokens)],
  ];
  const columns = all.filter(([, cellOf]) => slices.some(cellOf));
  return {
    headings: columns.map(([heading]) => heading),
    lines: slices.map((slice) => ({
      label: slice.value ?? '(none)',
      cells: columns.map(([, cellOf]) => cellOf(slice)),
    })),
  };
}

export function pairingSentence({ comparison }: Report): string | undefined {
  if (!comparison) return undefined;
  const { pairedTasks, unpairedTasks, better, worse, equal } = comparison;
  if (pairedTasks === 0) return 'The runs have no task in common, so there are no paired differences.';
  const [onlyA, onlyB] = unpairedTasks.map(count);
  return [
    `Differences are B − A on the ${count(pairedTasks)} tasks that both runs have`,
    unpairedTasks.some(Boolean) ? `, without ${onlyA} of A and ${onlyB} of B.` : '.',
    better + worse + equal > 0
      ? ` B's reward is higher on ${count(better)} and lower on ${count(worse)}.`
      : '',
  ].join('');
}
