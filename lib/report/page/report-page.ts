// The page of `coppice report`.

import { locateTokenizer } from '../../jobs/run-tokenizer.js';
import { count, plural } from '../../text/format.js';
import { html } from '../../text/html.js';
import type { BrowserData, Task } from '../browser/data.js';
import { checkPagePath, writePage } from '../page-file.js';
import type { Report } from '../report-job.js';
import { sideOf } from '../samples/side.js';
import { spellerFor } from '../samples/token-text.js';
import { runNames } from '../tables.js';
import { details, errors, settings } from './details.js';
import { overview } from './overview.js';
import { pageOf, section } from './shell.js';

interface PageOptions {
  path: string;
  /** The one that gave the path. */
  flag: string;
  tokenizer?: string;
  onWarning(message: string): void;
}

/** Checks the flags at once, since a large run takes a while to read. */
export async function preparePage({ path, flag, tokenizer, onWarning }: PageOptions) {
  await checkPagePath(flag, path);
  const folder = tokenizer === undefined ? undefined : await locateTokenizer(tokenizer);
  return {
    async write(report: Report): Promise<void> {
      const { data, notes } = await browserData(report, folder);
      for (const note of notes) onWarning(note);
      await writePage(path, await reportPage(report, data, notes));
    },
  };
}

async function browserData(report: Report, tokenizer: string | undefined) {
  const tasks = new Map<string, Task>();
  const notes = new Set<string>();
  for (const [i, { run, selected }] of report.runs.entries()) {
    const rows = selected.flatMap(({ rows }) => rows);
    const { spell, problem } = await spellerFor(run.manifest, rows, tokenizer);
    if (problem) notes.add(`Samples are shown as plain text: ${problem}. Name the model with --tokenizer.`);
    for (const each of selected) {
      const task = tasks.get(each.key) ?? { id: each.rows[0].task_id, sides: report.runs.map(() => null) };
      tasks.set(each.key, task);
      task.sides[i] = await sideOf(each, run, spell);
    }
  }
  const data: BrowserData = {
    runs: runNames(report),
    passingReward: report.runs[0].summary.passingReward,
    tasks: [...tasks.values()].sort((a, b) => a.id.localeCompare(b.id, 'en', { numeric: true })),
  };
  return { data, notes: [...notes] };
}

function reportPage(report: Report, data: BrowserData, notes: string[]): Promise<string> {
  const hasSamples = data.tasks.length > 0;
  const errorTable = errors(report);
  const links = [hasSamples && 'Samples', 'Details', errorTable && 'Errors', 'Settings'].map(
    (name) => name && html`<a href="#${name.toLowerCase()}">${name}</a>`,
  );
  const browser = html`${notes.map((note) => html`<p class="note">${note}</p>`)}
<div id="browser"><noscript>The samples need JavaScript.</noscript></div>`;
  return pageOf({
    title: `${data.runs.join(' and ')}: Coppice report`,
    body: [
      overview(report, links),
      hasSamples && section('samples', 'Samples', selectionRemark(report), browser),
      section('details', 'Details', undefined, details(report)),
      errorTable && section('errors', 'Errors', undefined, errorTable),
      settings(report),
    ],
    styles: ['report/browser/browser.css'],
    script: hasSamples ? { module: 'report/browser/main.js', data } : undefined,
  });
}

function selectionRemark({ runs }: Report): string {
  const totals = runs.map(({ summary }) => summary.tasks - summary.droppedTasks);
  if (runs.every(({ selected }, i) => selected.length === totals[i])) return 'Every task is here.';
  const shares = runs.map(({ selected }, i) => `${count(selected.length)} of ${plural(totals[i], 'task')}`);
  const failed = runs.some(({ summary }) => summary.errors > 0) ? ', with a few that have errors' : '';
  return `A random draw of ${shares.join(' and ')}${failed}. The figures cover all.`;
}
