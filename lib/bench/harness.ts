// The harness of `coppice bench` and of the scripts in bench/.
// Speed drifts on shared machines, so candidates take turns, and a ratio is formed within each round.
import { padded } from '../text/format.js';
import { tableMarkdown } from '../text/table.js';

const MAX_CALL_GROWTH = 16;

export type Summary = Record<'median' | 'min' | 'max', number>;
export type Timing = { seconds: number };

export interface Named {
  name: string;
  /** Tell apart candidates of one name. */
  settings?: string;
}

/** Both functions verify what they compute, and throw if it is wrong. */
export interface Candidate<Run extends Timing = Timing> extends Named {
  /** Fewer than the others', for one that takes long. */
  rounds?: number;
  warmUp?(): unknown;
  run(): Run | Promise<Run>;
}

export interface Measurement<Run extends Timing = Timing> extends Named {
  /** One for each round that it took part in, from the first. */
  runs: Run[];
  seconds: Summary;
}

export const label = ({ name, settings }: Named): string => (settings ? `${name} ${settings}` : name);

export async function timed<T>(work: () => T | Promise<T>): Promise<Timing & { result: T }> {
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

/** How many calls take `leastSeconds`. It goes by the fastest call so far, or one pause of the machine would end it. */
export async function calibrate(
  time: (calls: number) => Promise<number>,
  leastSeconds: number,
  fastestCall = Infinity,
): Promise<number> {
  for (let calls = 1; ; ) {
    const seconds = Math.min(await time(calls), calls * fastestCall);
    fastestCall = seconds / calls || fastestCall;
    if (seconds >= leastSeconds) return calls;
    calls = Math.ceil(calls * Math.min((1.2 * leastSeconds) / seconds, MAX_CALL_GROWTH));
  }
}

/** Each round starts with the next item, so that none always follows the same neighbour. */
export function* takeTurns<T>(items: readonly T[], rounds: number): Generator<T> {
  for (let round = 0; round < rounds; round++)
    for (const turn of items.keys()) yield items[(round + turn) % items.length];
}

/** With `onFailure`, one that throws drops out with all its runs, unless it is the first, the base of ratios. */
export async function interleave<Run extends Timing>(
  candidates: readonly Candidate<Run>[],
  rounds: number,
  onFailure?: (candidate: Named, error: unknown) => void,
): Promise<Measurement<Run>[]> {
  const running = new Map(candidates.map((candidate) => [candidate, [] as Run[]]));
  const attempt = async (candidate: Candidate<Run>, action: (runs: Run[]) => unknown) => {
    const runs = running.get(candidate);
    try {
      if (runs) await action(runs);
    } catch (error) {
      if (!onFailure || candidate === candidates[0]) throw error;
      running.delete(candidate);
      onFailure(candidate, error);
    }
  };
  for (const candidate of candidates) await attempt(candidate, () => candidate.warmUp?.());
  for (const candidate of takeTurns(candidates, rounds))
    await attempt(candidate, async (runs) => {
      if (runs.length < (candidate.rounds ?? rounds)) runs.push(await candidate.run());
    });
  return Array.from(running, ([{ name, settings }, runs]) => {
    return { name, settings, runs, seconds: summarize(runs.map(({ seconds }) => seconds)) };
  });
}

export type Column<Run extends Timing> = (measurement: Measurement<Run>) => string;

/** Such as "1.20 (1.15 to 1.31)". */
export function rangeText({ median, min, max }: Summary): string {
  return `${padded(median)} (${padded(min)} to ${padded(max)})`;
}

/** The median and the range of a metric over the rounds. */
export function column<Run extends Timing>(metric: (run: Run, round: number) => number): Column<Run> {
  return ({ runs }) => rangeText(summarize(runs.map(metric)));
}

/** A metric, by default the time, over that of `baseline`, in each round that both took part in. */
export function ratio<Run extends Timing>(
  { runs }: Measurement<Run>,
  baseline: Measurement<Run>,
  metric = (run: Run) => run.seconds,
): Summary {
  const shared = runs.slice(0, baseline.runs.length);
  return summarize(shared.map((run, round) => metric(run) / metric(baseline.runs[round])));
}

export function ratioColumn<Run extends Timing>(
  baseline: Measurement<Run>,
  metric?: (run: Run) => number,
): Column<Run> {
  return (measurement) => rangeText(ratio(measurement, baseline, metric));
}

/** Markdown, with a row for each measurement. */
export function measurementTable<Run extends Timing>(
  title: string,
  measurements: readonly Measurement<Run>[],
  columns: Record<string, Column<Run>>,
): string {
  const rows = measurements.map((each) => [label(each), ...Object.values(columns).map((cell) => cell(each))]);
  return tableMarkdown({ header: [title, ...Object.keys(columns)], rows });
}
