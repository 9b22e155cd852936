// The top of the page: what ran, its main figures and their distributions.
import { count, percent, plural } from '../../format.js';
import { Distribution } from '../figures/distribution.js';
import type { Report, RunReport } from '../report-job.js';
import { type Line, MAIN_SOURCES, mainLines, pairingSentence, runNames, settingLines } from '../tables.js';
import { clipped, decimal, signed } from '../wording.js';
import { histogram, lines } from './charts.js';
import { type Content, html, type Markup } from './markup.js';
import { card, seriesKey } from './shell.js';

export function overview(report: Report, links: Content): Markup {
  const isPair = report.runs.length > 1;
  const names = runNames(report);
  const differing = settingLines(report)
    .filter(({ label, differs }) => differs && !MAIN_SOURCES.includes(label))
    .slice(0, 3);
  const notes = report.runs.flatMap(({ summary }, i) =>
    summary.notes.map((note) => html`<p class="note">${isPair && seriesKey(i)} ${note}</p>`),
  );
  return html`<header>
<nav><span class="brand">Coppice report</span>${links}</nav>
<div class="runs">${report.runs.map(
    (run, i) =>
      html`<div><h1>${isPair && seriesKey(i)} ${names[i]}</h1>${facts(
        run,
        differing.flatMap(({ label, cells }) => (cells[i] ? `${label} ${clipped(cells[i].text, 40)}` : [])),
      )}</div>`,
  )}</div>
</header>
${notes}
<div class="tiles">${tileLines(report).map((line) => tile(line, isPair))}</div>
<p class="remark legend">Ranges are 95% intervals over tasks. ${pairingSentence(report)}</p>
<div class="charts">${charts(report)}</div>`;
}

function facts({ summary }: RunReport, ownSettings: string[]): Markup {
  const { sources, tasks, samples, errors } = summary;
  const named = MAIN_SOURCES.flatMap((role) => sources[role]?.name ?? []);
  const counts = [plural(tasks, 'task'), plural(samples, 'sample')];
  const items = [
    ownSettings.map((setting) => html`<li><b>${setting}</b></li>`),
    [...named, ...counts].map((fact) => html`<li>${fact}</li>`),
  ];
  return html`<ul class="facts">${items}${errors > 0 && html`<li><a class="failures" href="#errors">${plural(errors, 'error')}</a></li>`}</ul>`;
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

function tile({ label, cells }: Line, isPair: boolean): Markup {
  const [first, , difference] = cells;
  if (!isPair)
    return html`<div class="tile"><h3>${label}</h3><b>${first?.text}</b><small>${first?.detail}</small></div>`;
  const sides = cells
    .slice(0, 2)
    .map((cell, i) => html`<div title="${cell?.detail}">${seriesKey(i)} <b>${cell?.text ?? '–'}</b></div>`);
  const gap =
    difference &&
    html`<div class="gap ${difference.isClear && 'clear'}"><span>${difference.text}</span> <small>${difference.detail}</small></div>`;
  return html`<div class="tile pair"><h3>${label}</h3>${sides}${gap}</div>`;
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
