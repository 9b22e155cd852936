// The page's tables.
import { count } from '../../text/format.js';
import { type Content, html, type Markup } from '../../text/html.js';
import type { Report } from '../report-job.js';
import * as tables from '../tables.js';
import { card, section, seriesKey } from './shell.js';

type Line = tables.Line & { differs?: boolean };

function bar(share: number): Markup {
  return html`<svg class="bar" viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true"><rect width="${share * 100}" height="1"></rect></svg>`;
}

export function table(headings: readonly Content[], lines: readonly Line[], hasBars = false): Markup {
  const cell = (cell: tables.Cell | null) => {
    const detail = cell?.detail && html` <small class="detail">${cell.detail}</small>`;
    return html`<td>${cell?.text ?? '–'}${detail}${hasBars && cell?.share !== undefined && bar(cell.share)}</td>`;
  };
  const rows = lines.map(
    ({ label, cells, differs }) =>
      html`<tr class="${differs && 'differs'}"><th scope="row">${label}</th>${cells.map(cell)}</tr>`,
  );
  const head =
    headings.length > 0 &&
    html`<thead><tr><td></td>${headings.map((each) => html`<th scope="col">${each}</th>`)}</tr></thead>`;
  return html`<div class="scroll"><table>${head}<tbody>${rows}</tbody></table></div>`;
}

const keysOf = ({ runs }: tables.AnyReport) => (runs.length > 1 ? runs.map((_, i) => seriesKey(i)) : []);

export function details(report: Report): Markup {
  const keys = keysOf(report);
  const titled = (title: string, remark: string, lines: Line[], hasBars = false) =>
    lines.length > 0 && card(title, remark, table(keys, lines, hasBars && keys.length === 0));
  const breakdowns = report.runs.map(({ summary: { by } }, i) => {
    if (!by) return undefined;
    const { headings, lines } = tables.sliceTable(by.slices);
    return card(`By ${by.column}`, keys[i], table(headings, lines, true), 'wide');
  });
  return html`<div class="tables">${[
    breakdowns,
    keys.length > 0 &&
      card(
        'Means',
        'with 95% intervals',
        table([...keys, 'B − A, paired'], tables.mainLines(report)),
        'wide',
      ),
    titled('Groups', 'equal rewards give no advantage to learn from', tables.groupLines(report), true),
    titled('Finish reasons', 'samples', tables.finishLines(report), true),
    titled('Reward parts', 'means, before weighting', tables.partLines(report)),
    titled(
      'KL divergence',
      'nats a token, if the first model wrote the samples',
      tables.divergenceLines(report),
    ),
    titled('Work', 'summed over the processes that reported it', tables.workLines(report)),
  ]}</div>`;
}

export function errors(report: Report): Markup | undefined {
  const keys = keysOf(report);
  const rows = report.runs.flatMap(({ summary }, i) =>
    summary.errorGroups.map(
      (group) =>
        html`<tr><th scope="row">${keys[i]} ${count(group.count)}</th><td><code>${group.message}</code></td><td><small>such as task ${group.taskId}</small></td></tr>`,
    ),
  );
  return rows.length > 0
    ? html`<div class="card errors"><table><tbody>${rows}</tbody></table></div>`
    : undefined;
}

export function settings(report: tables.AnyReport): Markup {
  const about = (label: string, pick: (run: tables.AnyReport['runs'][0]['summary']) => string | null) => ({
    label,
    cells: report.runs.map(({ summary }) => ({ text: pick(summary) ?? '–' })),
  });
  const lines: Line[] = [
    ...tables.settingLines(report),
    about('job', ({ job, shards = 1 }) => (shards > 1 ? `${job}, in ${shards} shards` : job)),
    about('started', ({ startedAt }) => startedAt),
    about('made with', ({ createdWith }) => `coppice ${createdWith.coppice}, ${createdWith.instructionSet}`),
  ];
  const isShared = ({ cells, differs }: Line) =>
    !differs && cells.every((cell) => cell?.text === cells[0]?.text);
  const own = lines.filter((line) => !isShared(line));
  const shared = lines
    .filter(isShared)
    .map(
      ({ label, cells: [cell] }) =>
        html`<div><dt>${label}</dt><dd>${cell?.text} <small>${cell?.detail}</small></dd></div>`,
    );
  const cards = html`${own.length > 0 && html`<div class="card settings">${table(keysOf(report), own)}</div>`}
<div class="card"><dl>${shared}</dl></div>`;
  return section(
    'settings',
    'Settings',
    report.comparison && 'What differs, and then what the runs share.',
    cards,
  );
}
