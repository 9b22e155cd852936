// The top of the page: what ran, its main figures and their distributions.
import { count, decimal, percent, plural, signed } from '../../text/format.js';
import { type Content, html, type Markup } from '../../text/html.js';
import { Distribution } from '../figures/distribution.js';
import type { Report, RunReport } from '../report-job.js';
import { type Line, mainLines, pairingSentence } from '../tables.js';
import { histogram, lines } from './charts.js';
import { heading, tile } from './heading.js';
import { card } from './shell.js';

export function overview(report: Report, links: Content): Markup {
  return html`${heading(report, links, report.runs.map(facts))}
<div class="tiles">${tileLines(report).map((line) => tile(line, report.runs.length > 1))}</div>
<p class="remark legend">Ranges are 95% intervals over tasks. ${pairingSentence(report)}</p>
<div class="charts">${charts(report)}</div>`;
}

function facts({ summary: { tasks, samples, errors } }: RunReport): Content[] {
  const failures =
    errors > 0 ? [html`<a class="failures" href="#errors">${plural(errors, 'error')}</a>`] : [];
  return [plural(tasks, 'task'), plural(samples, 'sample'), ...failures];
}

/** Of pass@k, only the first and the last, since it has a chart. */
function tileLines(report: Report): Line[] {
  const all = mainLines(report);
  const passes = all.filter(({ label }) => label.startsWith('pass@'));
  const shared = passes.filter(({ cells }) => cells.every(Boolean));
  const ends = [passes[0], shared.at(-1) ?? passes.at(-1)];
  const kept = all.filter((line) => !passes.includes(line) || ends.includes(line));
  if (report.runs.every(({ summary }) => summary.groupSize < 2)) return kept;
  const cells = report.runs.map(({ summary: { tasksWithSignal, tasks, droppedTasks } }) => {
    const groups = tasks - droppedTasks;
    const detail = `${count(tasksWithSignal)} of ${count(groups)}`;
    return groups > 0 ? { text: percent(tasksWithSignal / groups), detail } : null;
  });
  return [...kept, { label: 'groups with signal', cells }];
}

function charts(report: Report): Content[] {
  const { runs, rewardGaps } = report;
  const has = (name: keyof RunReport['distributions']) =>
    runs.some(({ distributions }) => distributions[name].count > 0);
  const spread = (
    name: keyof RunReport['distributions'],
    title: string,
    remark: string,
    format = decimal,
  ) => {
    const series = Distribution.histograms(runs.map(({ distributions }) => distributions[name]));
    return has(name) && card(title, remark, histogram(`${title}: ${remark}`, series, format));
  };
  const hasGroups = runs.some(({ summary }) => summary.groupSize > 1);
  const gaps = rewardGaps?.count ? Distribution.histograms([rewardGaps]) : undefined;
  return [
    spread('reward', 'Reward', 'share of samples'),
    hasGroups && passCurve(report),
    gaps
      ? card(
          'Reward, B − A',
          'share of paired tasks',
          histogram('Differences in reward', gaps, signed),
          'neutral',
        )
      : hasGroups &&
        spread('passShare', 'Difficulty', 'tasks by their pass rate', (share) => `${decimal(share * 100)}%`),
    has('tokens')
      ? spread('tokens', 'Length', 'samples by their tokens')
      : spread('characters', 'Length', 'samples by their characters'),
    spread('entropy', 'Entropy', 'sampled tokens by their nats'),
    spread('turns', 'Turns', 'share of episodes'),
  ];
}

function passCurve({ runs }: Report): Markup {
  const series = runs.map(({ summary }) =>
    Object.entries(summary.estimates.passAtK).map(([k, { value, interval, tasks }]) => ({
      ...{ x: Number(k), y: value, interval },
      title: `pass@${k}: ${percent(value)} over ${count(tasks)} tasks`,
    })),
  );
  const ks = [...new Set(series.flat().map(({ x }) => x))];
  const plot = lines('pass@k by k', series, {
    x: { type: 'log', ticks: ks, tickFormat: count, inset: 8 },
    y: { domain: [0, 1], ticks: [0, 0.25, 0.5, 0.75, 1], tickFormat: (share) => `${share * 100}%` },
  });
  return card('pass@k', `chance of a reward ≥ ${runs[0].summary.passingReward} in k samples`, plot);
}
