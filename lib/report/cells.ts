// Cells and rows of the reports on run folders and on training folders.
import { decimal, duration, type Format, padded, percent, signed } from '../text/format.js';
import type { Cell, Entry, Row } from '../text/table.js';

export interface Interval {
  value: number;
  /** At 95%. */
  interval: [low: number, high: number] | null;
}

export const elapsed: Format = (seconds) => (seconds < 10 ? `${decimal(seconds)} s` : duration(seconds));

export function intervalCell(estimate?: Interval | null, format: Format = padded): Cell | null {
  if (!estimate) return null;
  return { text: format(estimate.value), detail: estimate.interval?.map(format).join(' to ') };
}

/** A difference of shares is in points. It is `clear` when its interval leaves out 0. */
export function differenceCell(estimate?: Interval | null, format: Format = padded): Cell | null {
  const cell = intervalCell(estimate, (value) => signed(value, format).replace('%', ''));
  const [low, high] = estimate?.interval ?? [0, 0];
  const style = low > 0 || high < 0 ? 'clear' : undefined;
  return cell && { ...cell, text: format === percent ? `${cell.text} pts` : cell.text, style };
}

/** A row for each name that any run has, with a cell for each run. A name may be that of a method of every object. */
export function namedRows<T>(
  records: Record<string, T>[],
  cell: (value: T | undefined, run: number) => Entry | Entry[],
): [string, ...Row][] {
  return [...new Set(records.flatMap(Object.keys))].map((name) => [
    name,
    ...records.flatMap((record, run) => cell(Object.hasOwn(record, name) ? record[name] : undefined, run)),
  ]);
}
