// The report on one or two training folders: learning curves.
import { count, padded, plural } from '../../text/format.js';
import { html } from '../../text/html.js';
import type { Entry, Row } from '../../text/table.js';
import { differenceCell, elapsed, intervalCell, namedRows } from '../cells.js';
import type { Block, Optional, ReportDocument } from '../document.js';
import { chart, LETTERS, legend, lines, metrics, subjectHeader, table } from '../document.js';
import { describeRuns, settingsSection } from '../settings.js';
import { allPoints, type Curve, hasSpikes, MAX_UNSMOOTHED, plotCurve } from './chart.js';
import type { TrainingReport, TrainingSummary } from './read.js';
import {
  inTopicOrder,
  isHeldOut,
  meanValue,
  splitEvenly,
  stripPrefix,
  TOPICS,
  topicRank,
  valueRange,
} from './series.js';

const MAX_CHARTS = 60;
const SPARKLINE_BARS = '▁▂▃▄▅▆▇█';
const SPARKLINE_WIDTH = 24;
const NOTE = 'Ranges are 95% intervals. Training starts and ends are means over a tenth of the steps.';

type Topics = Map<string, Curve['runs']>;
type HeldOut = TrainingSummary['heldOut'][string];

const toLabel = (name: string) => stripPrefix(name).replaceAll('_', ' ');

export function trainingDocument(report: TrainingReport): ReportDocument {
  const runs = report.runs.map(({ summary }) => summary);
  const topics = groupByTopic(report);
  // Offline, the training reward is that of the logged data, so a held-out loss comes first.
  const isLogged = (name: string) => report.runs.some(({ series }) => series.has(name));
  const main = stripPrefix(['eval/reward', 'eval/loss', 'train/reward'].find(isLogged) ?? 'loss');
  const overview = [metrics(mainRows(report, `eval/${main}`)), lines([NOTE]), curveLegend(topics)];
  return {
    title: 'Coppice report',
    subjects: describeRuns(runs, ({ steps, plannedSteps, finished, seconds }) => [
      finished ? plural(steps, 'step') : `${count(steps)} of ${plural(plannedSteps, 'step')}`,
      elapsed(seconds),
    ]),
    sections: [
      { blocks: topics.size > 0 ? overview : [] },
      { layout: 'curves', blocks: curveCharts(runs, topics, main) },
      { title: 'Metrics', layout: 'tables', blocks: [heldOutTable(report), trainingTable(report)] },
      settingsSection(runs),
    ],
  };
}

function groupByTopic({ runs }: TrainingReport): Topics {
  const names = inTopicOrder(runs.flatMap(({ series }) => [...series.keys()]));
  const topics: Topics = new Map();
  for (const name of names) {
    // A metric without a prefix must not take the place of one with it.
    const key =
      stripPrefix(name) === name && names.includes(`train/${name}`) ? `${name} (other)` : stripPrefix(name);
    const curves = topics.get(key) ?? runs.map(() => ({ training: [], heldOut: [] }));
    for (const [i, { series }] of runs.entries())
      curves[i][isHeldOut(name) ? 'heldOut' : 'training'] = series.get(name) ?? [];
    topics.set(key, curves);
  }
  return topics;
}

function curveCharts(summaries: TrainingSummary[], topics: Topics, main: string): Optional<Block>[] {
  const curve = (name: string, { x = 'step', isLarge }: Partial<Curve> = {}) => {
    const runs = topics.get(name);
    if (!runs) return undefined;
    const [title, unit] = TOPICS.get(name) ?? [toLabel(name).replace(/^./, (letter) => letter.toUpperCase())];
    const until = Math.max(...summaries.map((run) => (x === 'step' ? run.steps : run.seconds))) || 1;
    const isSchedule = name === 'learning_rate';
    const isLog = !isSchedule && name !== 'reward' && hasSpikes(allPoints(runs));
    const isZero =
      name === 'loss' && runs.every(({ training }) => valueRange(training).every((end) => end === 0));
    const remark = [unit, isZero && 'can be 0 while its gradient is not', isLog && 'log scale']
      .filter(Boolean)
      .join(', ');
    const card = { title: x === 'step' ? title : `${title} by time`, remark, style: isLarge ? 'large' : '' };
    return chart(card, () => plotCurve({ runs, x, until, isLarge, isSchedule, isLog }));
  };
  const others = [...topics].filter(([name, runs]) => {
    const [min, max] = valueRange(allPoints(runs));
    return name !== main && (TOPICS.has(name) || min < max);
  });
  return [
    curve(main, { isLarge: true }),
    summaries.length > 1 && curve(main, { x: 'seconds' }),
    ...others.slice(0, MAX_CHARTS).map(([name]) => curve(name)),
  ];
}

function curveLegend(topics: Topics): Block {
  const runs = [...topics.values()].flat();
  const isSmoothed = runs.some(({ training }) => training.length > MAX_UNSMOOTHED);
  const heldOut = runs.flatMap((run) => run.heldOut);
  const bar = heldOut.some(({ interval }) => interval) && html`<path d="M11 0v14"></path>`;
  const content = legend([
    [html`<path d="M1 7h20" stroke-width="2"></path>`, `training by step${isSmoothed ? ', smoothed' : ''}`],
    isSmoothed && [html`<path d="M1 9l4-6 4 8 4-7 4 6 4-5" opacity="0.4"></path>`, 'unsmoothed'],
    heldOut.length > 0 && [
      html`${bar}<circle cx="11" cy="7" r="3.2" fill="var(--page)"></circle>`,
      'held out',
    ],
  ]);
  return { kind: 'markup', content };
}

/** For each run. */
function heldOutCells({ runs }: TrainingReport, name: string, cell: (of: HeldOut) => Entry): Entry[] {
  return runs.map(({ summary }) => (summary.heldOut[name] ? cell(summary.heldOut[name]) : null));
}

function mainRows(report: TrainingReport, name: string): Row[] {
  const runs = report.runs.map(({ summary }) => summary);
  const last = heldOutCells(report, name, (of) => intervalCell(of.last));
  const training = ['reward', 'loss', 'entropy', 'length'].map((topic) => {
    const values = runs.map((run) => run.training[`train/${topic}`]);
    const cells = values.map((of) =>
      of ? { text: padded(of.end), detail: `from ${padded(of.start)}` } : null,
    );
    return [`training ${topic}`, ...cells];
  });
  const times = runs.map(({ seconds, steps }) => ({
    text: elapsed(seconds),
    detail: `to step ${count(steps)}`,
  }));
  return [
    [`held-out ${toLabel(name)}`, ...last, differenceCell(report.comparison?.differences[name])],
    ['held-out change', ...heldOutCells(report, name, (of) => differenceCell(of.change))],
    ...training,
    ['time', ...times],
  ];
}

/** Of one run, the first evaluation and the last. Of two, the last ones, and how their main metric came to it. */
function heldOutTable(report: TrainingReport): Optional<Block> {
  const { runs, comparison } = report;
  const names = inTopicOrder(runs.flatMap(({ summary }) => Object.keys(summary.heldOut)));
  if (names.length === 0) return undefined;
  const [main] = names;
  const first = (name: string) => heldOutCells(report, name, (of) => intervalCell(of.first));
  const last = (name: string) => heldOutCells(report, name, (of) => intervalCell(of.last));
  const change = (name: string) => heldOutCells(report, name, (of) => differenceCell(of.change));
  const steps = (end: 'first' | 'last') => heldOutCells(report, main, (of) => count(of[end].step));
  const card = { title: 'Held out', remark: 'the first evaluation and the last', style: 'stacked' };
  if (!comparison) {
    const rows = names.map((name) => [toLabel(name), ...first(name), ...last(name), ...change(name)]);
    const header = ['', 'first', 'last', 'change'];
    return table({ ...card, header, rows: [['at step', ...steps('first'), ...steps('last'), ''], ...rows] });
  }
  const [mainRow, ...others] = names.map((name) => [
    toLabel(name),
    ...last(name),
    differenceCell(comparison.differences[name]),
  ]);
  const history = [
    [`${toLabel(main)} at first`, ...first(main), ''],
    [`${toLabel(main)} change`, ...change(main), ''],
  ];
  const rows = [['at step', ...steps('last'), ''], mainRow, ...history, ...others];
  return table({ ...card, header: subjectHeader(runs, 'B − A'), rows });
}

function trainingTable(report: TrainingReport): Optional<Block> {
  const runs = report.runs.map(({ summary }) => summary.training);
  const columns = runs.length > 1 ? (['start', 'end'] as const) : (['start', 'end', 'min', 'max'] as const);
  const headings = runs.flatMap((_, i) =>
    columns.map((name) => (runs.length > 1 ? `${LETTERS[i]} ${name}` : name)),
  );
  const cells = namedRows(runs, (values) =>
    columns.map((column) => (values ? padded(values[column]) : null)),
  );
  const trend = (name: string) => ({ text: sparklines(report, name), style: 'sparkline' });
  cells.sort(([a], [b]) => topicRank(a) - topicRank(b));
  const rows = cells.map(([name, ...values]) => [toLabel(name), ...values, trend(name)]);
  return table({ title: 'Training', style: 'stacked', header: ['', ...headings, 'trend'], rows });
}

/** One for each run, on one scale. */
function sparklines({ runs }: TrainingReport, name: string): string {
  const means = runs.map(({ series }) =>
    splitEvenly(series.get(name) ?? [], SPARKLINE_WIDTH / runs.length).map(meanValue),
  );
  const [min, max] = [Math.min(...means.flat()), Math.max(...means.flat())];
  const bar = (value: number) =>
    SPARKLINE_BARS[Math.round(((value - min) / (max - min)) * (SPARKLINE_BARS.length - 1))];
  return min < max ? means.map((each) => each.map(bar).join('')).join('  ') : '';
}
