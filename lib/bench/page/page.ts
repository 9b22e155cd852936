// A report as one self-contained page.

import { card, pageOf, section } from '../../report/page/shell.js';
import { type Content, html } from '../../text/html.js';
import { idOf } from '../baseline.js';
import { familyOf, targetName } from '../case.js';
import { CEILINGS } from '../ceilings.js';
import { type BenchReport, OURS, type Result } from '../results.js';
import * as words from '../wording.js';
import { groupBy, roofline, rowScaling, threadScaling } from './plots.js';

const CEILING_TITLES = { flops: 'FMA peak', int8Ops: 'int8 peak', bytes: 'Memory' };

function tiles({ ceilings }: BenchReport): Content[] {
  return ceilings.flatMap((each) =>
    CEILINGS.map((ceiling) => {
      const rate = each[ceiling];
      if (!rate) return null;
      const [figure, unit] = words.rateText(rate.median, words.CEILING_UNITS[ceiling]).split(' ');
      return html`<div class="tile"><h3>${CEILING_TITLES[ceiling]}, ${targetName(each)}</h3><b>${figure}</b> ${unit}<small>${words.spreadText(rate)}</small></div>`;
    }),
  );
}

function table({ results, comparison }: BenchReport): Content {
  const changes = new Map(comparison?.changes.map((change) => [change.name, change]));
  const hasRival = results.some(({ speedup }) => speedup);
  const row = (result: Result) => {
    const { time, spread, rate, share, bound, speedup } = words.cellsOf(result);
    const change = changes.get(idOf(result));
    const bar =
      result.share &&
      html`<svg class="bar" viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true"><rect height="1" width="${Math.min(result.share.median, 1).toFixed(3)}"></rect></svg>`;
    return html`<tr class="${result.contender !== OURS && 'rival'}"><th>${result.contender === OURS ? result.case : result.contender}</th><td>${targetName(result)}</td><td>${time}</td><td><small>${spread}</small></td><td>${rate}</td><td>${share}${bar}<small class="bound">${bound}</small></td>${hasRival && html`<td>${speedup}</td>`}${comparison && html`<td class="${change?.verdict}">${change && words.changeText(change)}</td>`}</tr>`;
  };
  const headings = ['', 'On', 'Median', 'Spread', 'Rate', 'Share of the ceiling'];
  if (hasRival) headings.push('Speed over ours');
  if (comparison) headings.push('Time, from the baseline');
  const families = groupBy(results, (result) => familyOf(result.case));
  return html`<div class="card scroll"><table class="results"><thead><tr>${headings.map((text) => html`<th>${text}</th>`)}</tr></thead>${[...families.values()].map((members) => html`<tbody>${members.map(row)}</tbody>`)}</table></div>`;
}

export function benchPage(report: BenchReport): Promise<string> {
  const { machine, results, ceilings, comparison, skipped, createdAt } = report;
  const plots = (id: string, title: string, remark: string, cards: Content[]) =>
    cards.some(Boolean) && section(id, title, remark, html`<div class="plots">${cards}</div>`);
  const [verdict, ...details] = comparison ? words.comparisonLines(comparison) : [];
  const body = html`<header>
<nav><span class="brand">Coppice bench</span><a href="#results">Results</a></nav>
<div class="runs"><div><h1>${machine.cpu}</h1><ul class="facts">${[...words.factsOf(report), createdAt.slice(0, 10)].map((fact) => html`<li>${fact}</li>`)}</ul></div></div>
</header>
${words.cautionsOf(report).map((line) => html`<p class="note">${line}</p>`)}
<div class="tiles">${tiles(report)}</div>
${
  comparison &&
  section(
    'baseline',
    'Baseline',
    '',
    card(
      verdict,
      '',
      details.map(
        (line) => html`<p class="${line.startsWith('Regressed') ? 'regressed' : 'remark'}">${line}</p>`,
      ),
    ),
  )
}
${plots(
  'roofline',
  'Roofline',
  'Point at a dot for its case. The roofs are medians of the whole run, so drift can lift a dot above them.',
  ceilings.map((each) => roofline(each, results)),
)}
${plots('scaling', 'Scaling', '', [...rowScaling(results, ceilings), ...threadScaling(results)])}
${section('results', 'Results', 'Each was verified before and after its rounds. A share is of the ceiling in the same rounds.', table(report))}
${words.omissionLines('Skipped', skipped).map((line) => html`<p class="note">${line}</p>`)}`;
  return pageOf({ title: `Coppice bench: ${machine.cpu}`, body, styles: ['bench/page/bench.css'] });
}
