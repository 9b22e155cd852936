// What any report's page begins with: the runs' names, facts and notes, and tiles for the main figures.

import { clipped } from '../../text/format.js';
import { type Content, html, type Markup } from '../../text/html.js';
import { type AnyReport, type Line, MAIN_SOURCES, runNames, settingLines } from '../tables.js';
import { seriesKey } from './shell.js';

/** `facts` has a list for each run. */
export function heading(report: AnyReport, links: Content, facts: readonly Content[][]): Markup {
  const keyOf = (i: number) => report.runs.length > 1 && seriesKey(i);
  const names = runNames(report);
  const differing = settingLines(report)
    .filter(({ label, differs }) => differs && !MAIN_SOURCES.includes(label))
    .slice(0, 3);
  const runs = report.runs.map(({ summary: { sources } }, i) => {
    const items = [
      ...differing.flatMap(({ label, cells }) =>
        cells[i] ? html`<b>${label} ${clipped(cells[i].text, 40)}</b>` : [],
      ),
      ...MAIN_SOURCES.flatMap((role) => sources[role]?.name ?? []),
      ...facts[i],
    ];
    return html`<div><h1>${keyOf(i)} ${names[i]}</h1><ul class="facts">${items.map((item) => html`<li>${item}</li>`)}</ul></div>`;
  });
  const notes = report.runs.flatMap(({ summary }, i) =>
    summary.notes.map((note) => html`<p class="note">${keyOf(i)} ${note}</p>`),
  );
  return html`<header>
<nav><span class="brand">Coppice report</span>${links}</nav>
<div class="runs">${runs}</div>
</header>
${notes}`;
}

export function tile({ label, cells }: Line, isPair: boolean): Markup {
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
