// The report as text. Every line passes through `printable`, since much of it comes from users' data.

import { clipped, count, decimal, plural } from '../text/format.js';
import { printable } from '../text/printable.js';
import { tableText } from '../text/table.js';
import type { Report } from './report-job.js';
import type { RunSummary } from './summary.js';
import * as tables from './tables.js';

export function reportJson({ runs, comparison }: tables.AnyReport): string {
  const summaries = runs.map(({ summary }) => summary);
  return printable(JSON.stringify(comparison ? { runs: summaries, comparison } : summaries[0]));
}

export function reportText(report: Report): string {
  const runs = report.runs.map(({ summary }) => summary);
  const letters = lettersOf(report);
  const of = (i: number) => (letters[i] ? ` in ${letters[i]}` : '');
  const facts = runs.map(({ tasks, samples, errors }) => [
    plural(tasks, 'task'),
    plural(samples, 'sample'),
    plural(errors, 'error'),
  ]);
  return framed(report, facts, [
    section(
      'Means (95% intervals)',
      report.comparison ? [...letters, 'B − A'] : [],
      tables.mainLines(report),
    ),
    [tables.pairingSentence(report) ?? []].flat(),
    section('Groups', letters, tables.groupLines(report)),
    section('Reward parts', letters, tables.partLines(report)),
    section('KL per token', letters, tables.divergenceLines(report)),
    ...runs.map((run, i) => section(`Distributions${of(i)}`, [...QUANTILES, ''], spreadLines(run))),
    section('Finish reasons', letters, tables.finishLines(report)),
    ...runs.map(({ by }, i) => {
      const { headings, lines } = tables.sliceTable(by?.slices ?? []);
      return section(`By ${by?.column}${of(i)}`, headings, lines);
    }),
    ...runs.map(({ errorGroups }, i) => {
      const lines = errorGroups.map((group) => `${count(group.count).padStart(7)}  ${group.message}`);
      return lines.length > 0 ? [`Errors${of(i)}`, ...lines] : [];
    }),
    section('Work', letters, tables.workLines(report)),
  ]);
}

export const lettersOf = ({ runs }: tables.AnyReport) => (runs.length > 1 ? ['A', 'B'] : []);

/** The blocks of lines, between the runs' headings and their settings and notes. `facts` has a list for each run. */
export function framed(report: tables.AnyReport, facts: string[][], blocks: string[][]): string {
  const runs = report.runs.map(({ summary }) => summary);
  const letters = lettersOf(report);
  const headings = runs.flatMap(({ run, sources }, i) => {
    const letter = letters[i] ? `${letters[i]}  ` : '';
    const named = tables.MAIN_SOURCES.flatMap((role) =>
      sources[role] ? `${role} ${sources[role].name}` : [],
    );
    return [
      `${letter}${run}: ${facts[i].join(', ')}`,
      ...(named.length > 0 ? [`${' '.repeat(letter.length || 2)}${named.join(', ')}`] : []),
    ];
  });
  const settings = tables.settingLines(report).filter(({ differs }) => differs);
  const notes = runs.flatMap(({ notes }, i) =>
    notes.map((note) => `Note${letters[i] ? ` on ${letters[i]}` : ''}: ${note}`),
  );
  return [headings, ...blocks, section('Settings that differ', letters, settings), notes]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map((line) => printable(line)).join('\n'))
    .join('\n\n');
}

const QUANTILES = ['min', 'p5', 'median', 'p95', 'max'] as const;

function spreadLines({ distributions }: RunSummary): tables.Line[] {
  return ['reward', distributions.tokens ? 'tokens' : 'characters', 'entropy', 'turns'].flatMap((label) => {
    const spread = distributions[label];
    if (!spread) return [];
    const tallest = Math.max(...spread.histogram.map((bin) => bin.count));
    const bars = spread.histogram.map((bin) => ' ▁▂▃▄▅▆▇█'[Math.ceil((8 * bin.count) / tallest)]).join('');
    return {
      label,
      cells: [...QUANTILES.map((name) => decimal(spread[name])), bars].map((text) => ({ text })),
    };
  });
}

export function section(title: string, headings: readonly string[], lines: readonly tables.Line[]): string[] {
  if (lines.length === 0) return [];
  const cellText = (cell: tables.Cell | null) =>
    cell?.detail ? `${cell.text} (${cell.detail})` : (cell?.text ?? '-');
  const rows = [
    [title.padEnd(24), ...headings],
    ...lines.map(({ label, cells }) => [`  ${label}`, ...cells.map(cellText)]),
  ].map((row) => row.map((text) => clipped(printable(text), 72)));
  return aligned(rows);
}

const aligned = (rows: string[][]) => tableText({ rows }).split('\n');
