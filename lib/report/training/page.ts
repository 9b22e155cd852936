// The page of learning curves. It has no script.
import { count, padded } from '../../text/format.js';
import { type Content, html, type Markup } from '../../text/html.js';
import { settings, table } from '../page/details.js';
import { heading, tile } from '../page/heading.js';
import { card, pageOf, section } from '../page/shell.js';
import { differenceCell, estimateCell, type Line, line, own, present, runNames, time } from '../tables.js';
import { type Curve, curveChart, hasSpikes, MAX_UNSMOOTHED } from './curve.js';
import { inTopicOrder, isHeldOut, rangeOf, TOPICS, topicOf } from './series.js';
import type { TrainingReport } from './summary.js';
import { factsOf, heldOutTable, labelOf, trainingTable } from './tables.js';

const MAX_CHARTS = 60;
const DOT = html`<circle cx="11" cy="7" r="3.2"></circle>`;
const REMARKS = new Map([
  ['entropy', 'nats a token'],
  ['length', 'tokens a sample'],
  ['kl', 'from the reference, nats a token'],
  ['clip_fraction', 'share of tokens'],
  ['gradient_norm', 'before clipping'],
  ['tokens_per_second', 'trained on'],
  ['seconds_per_step', 'with evaluations'],
]);

interface Topic {
  name: string;
  runs: Curve['runs'];
}

export function trainingPage(report: TrainingReport): Promise<string> {
  const topics = topicsOf(report);
  const hasFigures = topics.length > 0;
  const links = [hasFigures && 'Figures', 'Settings'].map(
    (name) => name && html`<a href="#${name.toLowerCase()}">${name}</a>`,
  );
  const facts = report.runs.map(({ summary }) => factsOf(summary));
  const lead = topics.find(({ name }) => name === leadOf(report));
  const others = topics.filter((topic) => topic !== lead && (TOPICS.has(topic.name) || varies(topic)));
  const charts = [
    lead && chartCard(report, lead, { isLarge: true }),
    lead && report.comparison && chartCard(report, lead, { x: 'seconds' }),
    others.slice(0, MAX_CHARTS).map((topic) => chartCard(report, topic)),
  ];
  return pageOf({
    title: `${runNames(report).join(' and ')}: Coppice report`,
    body: [
      heading(report, links, facts),
      hasFigures && [
        html`<div class="tiles">${tileLines(report).map((each) => tile(each, report.runs.length > 1))}</div>`,
        legend(topics),
        html`<div class="curves">${charts}</div>`,
        section('figures', 'Figures', undefined, figures(report)),
      ],
      settings(report),
    ],
    styles: ['report/training/curves.css'],
  });
}

/** What the runs are judged by. Offline, the training reward is that of the logged data, and may be beside the point. */
function leadOf({ runs }: TrainingReport): string {
  const names = ['eval/reward', 'eval/loss', 'train/reward'];
  return topicOf(names.find((name) => runs.some(({ series }) => series.has(name))) ?? 'loss');
}

function topicsOf({ runs }: TrainingReport): Topic[] {
  const names = inTopicOrder(runs.flatMap(({ series }) => [...series.keys()]));
  const topics = new Map<string, Topic>();
  for (const name of names) {
    // A metric without a prefix must not take the place of one with it.
    const key = topicOf(name) === name && names.includes(`train/${name}`) ? `${name} (other)` : topicOf(name);
    const topic = topics.get(key) ?? { name: key, runs: runs.map(() => ({ training: [], heldOut: [] })) };
    topics.set(key, topic);
    for (const [i, { series }] of runs.entries())
      topic.runs[i][isHeldOut(name) ? 'heldOut' : 'training'] = series.get(name) ?? [];
  }
  return [...topics.values()];
}

function varies({ runs }: Topic): boolean {
  const [min, max] = rangeOf(runs.flatMap(({ training, heldOut }) => [...training, ...heldOut]));
  return min < max;
}

function chartCard(
  report: TrainingReport,
  { name, runs }: Topic,
  { x = 'step', isLarge }: Partial<Curve> = {},
): Markup {
  const ends = report.runs.map(({ summary }) => (x === 'step' ? summary.steps : summary.seconds));
  const isExact = name === 'learning_rate';
  const isLog = !isExact && name !== 'reward' && hasSpikes(runs);
  const title = `${TOPICS.get(name) ?? labelOf(name).replace(/^./, (letter) => letter.toUpperCase())}${x === 'step' ? '' : ' by time'}`;
  const isZero =
    name === 'loss' &&
    runs.every(({ training }) => training.length > 0 && training.every(({ value }) => value === 0));
  const remark = [REMARKS.get(name), isZero && 'can be 0 while its gradient is not', isLog && 'log scale']
    .filter(Boolean)
    .join(', ');
  const plot = curveChart(x === 'step' ? `${title} by step` : title, {
    runs,
    x,
    until: Math.max(...ends) || 1,
    isLarge,
    isExact,
    isLog,
  });
  return card(title, remark, plot, isLarge ? 'lead' : '');
}

function legend(topics: Topic[]): Markup {
  const runs = topics.flatMap((topic) => topic.runs);
  const isSmoothed = runs.some(({ training }) => training.length > MAX_UNSMOOTHED);
  const heldOut = runs.flatMap((run) => run.heldOut);
  const entry = (shapes: Content, text: string) =>
    html`<span><svg viewBox="0 0 22 14" aria-hidden="true">${shapes}</svg>${text}</span>`;
  return html`<p class="remark legend marks">${[
    entry(html`<path d="M1 7h20" stroke-width="2"></path>`, isSmoothed ? 'training, smoothed' : 'training'),
    isSmoothed && entry(html`<path d="M1 9l4-6 4 8 4-7 4 6 4-5" opacity="0.4"></path>`, 'unsmoothed'),
    heldOut.some(({ interval }) => interval)
      ? entry(html`<path d="M11 0v14"></path>${DOT}`, 'held out, with its 95% interval')
      : heldOut.length > 0 && entry(DOT, 'held out'),
    html`<span>Curves are by step. Training figures above are means over the last tenth of the steps.</span>`,
  ]}</p>`;
}

function tileLines(report: TrainingReport): Line[] {
  const { comparison } = report;
  const name = `eval/${leadOf(report)}`;
  const last = line(report, `held-out ${labelOf(name)}`, ({ heldOut }) =>
    estimateCell(own(heldOut, name)?.last),
  );
  if (comparison) last.cells.push(differenceCell(own(comparison.differences, name), padded));
  const training = ['reward', 'loss', 'entropy', 'length'].map((topic) =>
    line(report, `training ${topic}`, (run) => {
      const figures = own(run.training, `train/${topic}`);
      return figures ? { text: padded(figures.end), detail: `from ${padded(figures.start)}` } : null;
    }),
  );
  return present([
    last,
    line(report, 'held-out change', ({ heldOut }) => differenceCell(own(heldOut, name)?.change, padded)),
    ...training,
    line(report, 'time', ({ seconds, steps }) => ({
      text: time(seconds),
      detail: `to step ${count(steps)}`,
    })),
  ]);
}

function figures(report: TrainingReport): Markup {
  const titled = (
    title: string,
    remark: string,
    { headings, lines }: { headings: string[]; lines: Line[] },
  ) => lines.length > 0 && card(title, remark, table(headings, lines));
  return html`<div class="tables figures">${[
    titled('Held out', 'the last evaluation and the first, with 95% intervals', heldOutTable(report)),
    titled('Training', 'start and end are means over a tenth of the steps', trainingTable(report)),
  ]}</div>`;
}
