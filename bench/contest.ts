// Systems take turns. One that fails drops out with all its figures, and the others go on.
import { messageOf } from '../lib/core/errors.js';
import { interleave, type Measurement, type Summary, summarize } from './measure.js';

export interface Named {
  name: string;
  settings?: string;
}

export interface Entrant<Run> extends Named {
  /** Verifies what it timed. */
  run(): Promise<Run>;
  warmUp?(): Promise<unknown>;
}

export interface Standing<Run = unknown> extends Named, Measurement {
  /** One for each round. */
  runs: Run[];
}

export interface Failure {
  label: string;
  error: string;
}

export const labelOf = ({ name, settings }: Named) => (settings ? `${name} ${settings}` : name);

/** Ratios are to the first entrant, so its failure ends the contest. */
export async function contest<Run extends { seconds: number }>(
  entrants: Entrant<Run>[],
  rounds: number,
  log: (line: string) => void = console.error,
): Promise<{ measurements: Standing<Run>[]; failures: Failure[] }> {
  const failures = new Map<Entrant<Run>, Failure>();
  const attempt = async (entrant: Entrant<Run>, action: () => unknown) => {
    try {
      if (!failures.has(entrant)) await action();
    } catch (error) {
      if (entrant === entrants[0]) throw error;
      failures.set(entrant, { label: labelOf(entrant), error: messageOf(error) });
      log(`  ${labelOf(entrant)} FAILED: ${messageOf(error)}`);
    }
  };
  for (const entrant of entrants) await attempt(entrant, () => entrant.warmUp?.());

  const runs = entrants.map((): Run[] => []);
  const turn = async (entrant: Entrant<Run>, i: number) => {
    await attempt(entrant, async () => {
      const run = await entrant.run();
      runs[i].push(run);
      log(`  ${labelOf(entrant)}: ${run.seconds.toFixed(2)} s`);
    });
    return runs[i].at(-1)?.seconds ?? Number.NaN;
  };
  const turns = entrants.map((entrant, i) => [i, () => turn(entrant, i)]);
  const measured = await interleave(Object.fromEntries(turns), rounds);
  const measurements = entrants.flatMap((entrant, i) =>
    failures.has(entrant)
      ? []
      : { ...measured[i], name: entrant.name, settings: entrant.settings, runs: runs[i] },
  );
  return { measurements, failures: [...failures.values()] };
}

export function summaryOf<Run>({ runs }: Standing<Run>, figure: (run: Run) => number): Summary {
  return summarize(runs.map(figure));
}

/** Of any figure of a run, formed within each round. */
export function ratioOf<Run>(
  over: Standing<Run>,
  under: Standing<Run>,
  figure: (run: Run) => number,
): Summary {
  return summarize(over.runs.map((run, round) => figure(run) / figure(under.runs[round])));
}

/** Where samples stop by themselves, a run that drew fewer tokens is no faster for that. */
function pace(run: unknown): number {
  const { seconds, generatedTokens = 1 } = run as { seconds: number; generatedTokens?: number };
  return seconds / generatedTokens;
}

/** Leaves out the systems for which `trial` knows a faster one of the same name. */
export function bestOf<T extends Named>(systems: T[], trial: Standing[] = []): T[] {
  const fastestFirst = trial
    .toSorted((a, b) => summaryOf(a, pace).median - summaryOf(b, pace).median)
    .map(labelOf);
  const rank = (system: T) => fastestFirst.indexOf(labelOf(system)) + 1 || Number.POSITIVE_INFINITY;
  return systems.filter(
    (system) => !systems.some((other) => other.name === system.name && rank(other) < rank(system)),
  );
}
