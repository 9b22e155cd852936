// The table model, and its rendering as terminal text, Markdown and HTML. A cell's text is never markup.
import { type Content, html, type Markup } from './html.js';
import { printable } from './printable.js';

export interface Cell {
  text: string;
  /** Secondary text, such as an interval. */
  detail?: string;
  /** From 0 to 1. A page draws it as a bar. */
  share?: number;
  /** A class name for a page. That of a row's first cell is the row's. */
  style?: string;
}

/** Null is a missing value, and is shown as a dash. */
export type Entry = Cell | string | null;

/** The first entry is the row's label. An empty row separates two groups of rows. */
export type Row = readonly Entry[];

export interface Table {
  /** Has a heading for the labels too. */
  header?: readonly string[];
  rows: readonly Row[];
}

export function toCell(entry: Entry, missing = '–'): Cell {
  return typeof entry === 'string' ? { text: entry } : (entry ?? { text: missing });
}

export function entryText(entry: Entry): string {
  const { text, detail } = toCell(entry, '-');
  return printable(detail ? `${text} (${detail})` : text);
}

function columnWidths(rows: readonly string[][]): number[] {
  const widths: number[] = [];
  for (const row of rows)
    for (const [at, text] of row.entries()) widths[at] = Math.max(widths[at] ?? 0, text.length);
  return widths;
}

/** Columns lined up with spaces, and no line break at the end. */
export function tableText({ header, rows }: Table, indent = ''): string {
  const texts = (header ? [header, ...rows] : rows).map((row) => row.map(entryText));
  const widths = columnWidths(texts);
  const line = (row: string[]) => indent + row.map((text, at) => text.padEnd(widths[at])).join('  ');
  return texts.map((row) => line(row).trimEnd()).join('\n');
}

/** A command's summary: two indented columns. A row without a value is left out. */
export function labelledText(rows: readonly [label: string, value: string | false | undefined][]): string {
  return tableText({ rows: rows.flatMap(([label, value]) => (value ? [[label, value]] : [])) }, '  ');
}

/** The labels are aligned left, and the other columns right. */
export function tableMarkdown({ header, rows }: Required<Table>): string {
  const texts = [header, ...rows].map((row) => row.map((entry) => entryText(entry).replaceAll('|', '\\|')));
  const widths = columnWidths(texts).map((width) => Math.max(3, width));
  const rule = widths.map((width, at) => (at === 0 ? '' : ':').padStart(width, '-'));
  const pad = (text: string, at: number) => (at === 0 ? text.padEnd(widths[at]) : text.padStart(widths[at]));
  return [texts[0], rule, ...texts.slice(1)].map((row) => `| ${row.map(pad).join(' | ')} |`).join('\n');
}

/** `heading` may decorate the header's cells. */
export function tableHtml({ header, rows }: Table, heading = (text: string): Content => text): Markup {
  const groups: Row[][] = [[]];
  for (const row of rows) {
    if (row.length === 0) groups.push([]);
    else groups[groups.length - 1].push(row);
  }
  const head = header?.map((text) => html`<th scope="col">${heading(text)}</th>`);
  const bodies = groups.map((group) => html`<tbody>${group.map(rowHtml)}</tbody>`);
  return html`<table>${head && html`<thead><tr>${head}</tr></thead>`}${bodies}</table>`;
}

function rowHtml(row: Row): Markup {
  const [label, ...cells] = row.map((entry) => toCell(entry));
  return html`<tr class="${label.style}"><th scope="row">${label.text}</th>${cells.map(cellHtml)}</tr>`;
}

function cellHtml({ text, detail, share, style }: Cell): Markup {
  const bar =
    share !== undefined &&
    html`<svg class="bar" viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true"><rect width="${Math.min(share, 1).toFixed(3)}" height="1"></rect></svg>`;
  return html`<td class="${style}">${text}${detail && html` <small class="detail">${detail}</small>`}${bar}</td>`;
}
