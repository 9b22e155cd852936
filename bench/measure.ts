// Timing and reporting for every benchmark. Speed drifts on shared machines, so contenders take turns,
// and a ratio is formed within each round.
import { availableParallelism, cpus } from 'node:os';

export interface Summary {
  median: number;
  min: number;
  max: number;
}

/** Runs once and returns the seconds that count. */
export type Contender = () => number | Promise<number>;

export interface Measurement {
  name: string;
  /** One entry per round. */
  rounds: number[];
  seconds: Summary;
  /** Its time over the first contender's. */
  ratio: Summary;
}

export async function timed<T>(work: () => T | Promise<T>): Promise<{ seconds: number; result: T }> {
  const start = performance.now();
  const result = await work();
  return { seconds: (performance.now() - start) / 1000, result };
}

export function summarize(values: readonly number[]): Summary {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  return { median, min: Math.min(...values), max: Math.max(...values) };
}

/** Each round starts with the next contender, so that none always follows the same neighbour. */
export async function interleave(
  contenders: Record<string, Contender>,
  roundCount: number,
): Promise<Measurement[]> {
  const entries = Object.entries(contenders).map(([name, run]) => ({ name, run, rounds: [] as number[] }));
  for (let round = 0; round < roundCount; round++) {
    for (let turn = 0; turn < entries.length; turn++) {
      const { run, rounds } = entries[(round + turn) % entries.length];
      rounds.push(await run());
    }
  }
  return entries.map(({ name, rounds }) => ({
    name,
    rounds,
    seconds: summarize(rounds),
    ratio: summarize(rounds.map((seconds, round) => seconds / entries[0].rounds[round])),
  }));
}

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
  return `${cpus()[0]?.model.trim() ?? process.arch}, ${availableParallelism()} cores, Node ${process.version}`;
}
