// A report as sections of blocks. It is built once, and render/ turns it into text or a page.
import type * as Plot from '@observablehq/plot';
import { type Content, html, type Markup } from '../text/html.js';
import type { Entry, Row, Table } from '../text/table.js';

export type Optional<T> = T | false | undefined;

export interface ReportDocument {
  title: string;
  /** What it is about. Two are told apart by their `LETTERS`. */
  subjects: { name: string; facts: Entry[]; warnings: string[] }[];
  sections: Section[];
  /** For the page: what its script finds in the element `#data`. */
  samples?: unknown;
}

export const LETTERS = ['A', 'B'];

/** For a table with a column for each subject. One subject needs none. */
export function subjectHeader(subjects: readonly unknown[], ...more: string[]): string[] | undefined {
  return subjects.length > 1 ? ['', ...LETTERS, ...more] : undefined;
}

/** One without blocks is left out. */
export interface Section {
  title?: string;
  remark?: Optional<string>;
  /** The class of the grid that holds its blocks on a page. */
  layout?: 'charts' | 'curves' | 'plots' | 'tables';
  blocks: Optional<Block>[];
}

interface Card {
  title?: string;
  /** For a page: a line under the title, and class names. */
  remark?: string;
  style?: string;
}

/** Text shows only tables and lines. A metric is a label, a value for each subject, and perhaps their difference. */
export type Block =
  | (Card & Table & { kind: 'table'; only?: Optional<'text' | 'page'> })
  | (Card & { kind: 'lines'; lines: Entry[] })
  | (Card & { kind: 'chart'; plot(): ChartSpec; legend?: Markup })
  | { kind: 'metrics'; rows: Row[] }
  | { kind: 'markup'; content: Markup };

/** Observable Plot's options, with marks as data, so that only a page loads Plot. */
export interface ChartSpec extends Omit<Plot.PlotOptions, 'marks'> {
  marks: Optional<Mark>[];
}

export type MarkName = 'areaY' | 'dot' | 'line' | 'rect' | 'rectY' | 'ruleX' | 'ruleY' | 'text';
export type Mark = { [Name in MarkName]: [Name, ...Parameters<(typeof Plot)[Name]>] }[MarkName];

const hasValues = (row: Row) => row.length === 0 || row.slice(1).some(Boolean);

/** Without the rows that have no values, and nothing if none is left. */
export function table(block: Omit<Extract<Block, { kind: 'table' }>, 'kind'>): Optional<Block> {
  const rows = block.rows.filter(hasValues);
  return rows.length > 0 && { ...block, kind: 'table', rows };
}

export function metrics(rows: Row[]): Block {
  return { kind: 'metrics', rows: rows.filter(hasValues) };
}

export function lines(entries: Entry[], card: Card = {}): Optional<Block> {
  return entries.length > 0 && { ...card, kind: 'lines', lines: entries };
}

export function chart(card: Card & { legend?: Markup }, plot: () => ChartSpec): Block {
  return { ...card, kind: 'chart', plot };
}

const SERIES_COLOURS = 9;

/** A colour of the style sheet, so that it follows the theme. */
export const seriesColour = (index: number): string => `var(--series-${index % SERIES_COLOURS})`;

export const seriesSymbol = (index: number): 'square' | 'circle' => (index % 2 ? 'square' : 'circle');

/** An icon is SVG shapes in a box of 22 by 14. */
export function legend(entries: Optional<[icon: Content, text: string]>[]): Markup {
  const item = ([icon, text]: [Content, string]) =>
    html`<li><svg viewBox="0 0 22 14" aria-hidden="true">${icon}</svg>${text}</li>`;
  return html`<ul class="legend">${entries.map((entry) => entry && item(entry))}</ul>`;
}
