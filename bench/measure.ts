// Timing and Markdown for every benchmark.
import { availableParallelism } from 'node:os';
import { cpuName } from '../lib/bench/machine.js';
import type { Summary } from '../lib/bench/measure.js';

export * from '../lib/bench/measure.js';

/** Such as "1.20 (1.15 to 1.31)". */
export function formatSummary({ median, min, max }: Summary, scale = 1, digits = 2): string {
  const format = (value: number) => (value * scale).toFixed(digits);
  return `${format(median)} (${format(min)} to ${format(max)})`;
}

/** Markdown, with the first column aligned left and the others right. */
export function formatTable(header: string[], rows: string[][]): string {
  const widths = header.map((_, column) =>
    Math.max(3, ...[header, ...rows].map((row) => row[column].length)),
  );
  const rule = widths.map((width, column) =>
    column === 0 ? '-'.repeat(width) : `${'-'.repeat(width - 1)}:`,
  );
  const pad = (cell: string, column: number) =>
    column === 0 ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return [header, rule, ...rows].map((row) => `| ${row.map(pad).join(' | ')} |`).join('\n');
}

export function describeMachine(): string {
  return `${cpuName()}, ${availableParallelism()} cores, Node ${process.version}`;
}
