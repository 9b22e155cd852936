// A report for a terminal. Much of it comes from users' data, so control characters are spelt out.
import { clipped } from '../../text/format.js';
import { printable } from '../../text/printable.js';
import { entryText, type Row, tableText } from '../../text/table.js';
import { type Block, LETTERS, type Optional, type ReportDocument } from '../document.js';

/** Of any column but the last, which moves no other. */
const MAX_COLUMN_WIDTH = 100;
const MIN_LABEL_WIDTH = 24;

export function renderText({ subjects, sections }: ReportDocument): string {
  const isPair = subjects.length > 1;
  const headings = subjects.flatMap(({ name, facts }, i) => [
    isPair ? `${LETTERS[i]}  ${name}` : name,
    `${isPair ? '   ' : '  '}${facts.map(entryText).join(', ')}`,
  ]);
  const warnings = subjects.flatMap(({ warnings }, i) =>
    warnings.map((warning) => `Note${isPair ? ` on ${LETTERS[i]}` : ''}: ${warning}`),
  );
  const blocks = sections.flatMap(({ blocks }) => blocks.map(blockText));
  return [joinLines(headings), ...blocks, joinLines(warnings)].filter(Boolean).join('\n\n');
}

const joinLines = (lines: Row) => lines.map(entryText).join('\n');

function blockText(block: Optional<Block>): string {
  if (!block) return '';
  if (block.kind === 'lines') return joinLines(block.title ? [block.title, ...block.lines] : block.lines);
  if (block.kind !== 'table' || block.only === 'page') return '';
  const header = [(block.title ?? '').padEnd(MIN_LABEL_WIDTH), ...(block.header?.slice(1) ?? [])];
  const fit = (row: Row) =>
    row.map(entryText).map((text, at) => {
      const fitted = at === row.length - 1 ? text : clipped(text, MAX_COLUMN_WIDTH);
      return at === 0 ? `  ${fitted}` : fitted;
    });
  return tableText({ header, rows: block.rows.map(fit) });
}

/** The summary of one run, or those of two with their comparison. */
export function renderJson(report: { runs: { summary: object }[]; comparison?: object }): string {
  const runs = report.runs.map(({ summary }) => summary);
  return printable(JSON.stringify(report.comparison ? { runs, comparison: report.comparison } : runs[0]));
}
