// Compares a report with an earlier one.
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { CoppiceError, describe, messageOf } from '../core/errors.js';
import { nameOf, type Target, targetName } from './case.js';
import { summarize } from './measure.js';
import type { Entrant } from './plan.js';
import { type BenchReport, FORMAT, FORMAT_VERSION, type Omission, OURS } from './results.js';

export const MIN_ROUNDS = 3;

const times = z.array(z.number().positive()).min(1);
const timed = z
  .object({
    case: z.string(),
    contender: z.string(),
    device: z.enum(['cpu', 'cuda']),
    instructionSet: z.string(),
    threads: z.int().positive(),
    rounds: times,
    yardstick: times.nullable(),
  })
  .refine(({ rounds, yardstick }) => !yardstick || yardstick.length === rounds.length, {
    path: ['yardstick'],
    error: 'expected a time for each round',
  });
const stored = z.object({
  machine: z.object({ cpu: z.string(), gpu: z.string().nullable() }),
  settings: z.object({ rotationBytes: z.number() }),
  results: z.array(timed),
});

type Timed = z.infer<typeof timed>;
export type Baseline = z.infer<typeof stored> & { path: string };

export interface Change {
  name: string;
  /** 'unclear' is slower by more than the limit, but within the noise or on a machine that has slowed too. */
  verdict: 'regressed' | 'unclear' | 'unchanged' | 'improved';
  /** The median time over the baseline's. */
  ratio: number;
  /** The same, with each time taken relative to its yardstick. Null on a GPU. */
  adjustedRatio: number | null;
}

export interface Comparison {
  baseline: string;
  maxRegression: number;
  changes: Change[];
  notCompared: Omission[];
  /** How the two runs' conditions differ. */
  cautions: string[];
}

export function idOf(result: Target & { case: string; contender: string }): string {
  const whose = result.contender === OURS ? '' : `${result.contender}: `;
  return `${whose}${result.case} on ${targetName(result)}`;
}

export async function readBaseline(path: string): Promise<Baseline> {
  const refuse = (problem: string) => new CoppiceError('INVALID_INPUT', `--baseline ${path}: ${problem}`);
  let content: { format?: unknown; formatVersion?: unknown } | null;
  try {
    content = JSON.parse(new TextDecoder().decode(await readFile(path)));
  } catch (error) {
    throw refuse(`${error instanceof SyntaxError ? 'it is not JSON: ' : ''}${messageOf(error)}`);
  }
  if (content?.format !== FORMAT) throw refuse('expected what `coppice bench --json` prints');
  if (content.formatVersion !== FORMAT_VERSION)
    throw refuse(
      `formatVersion: this release reads ${FORMAT_VERSION}, got ${describe(content.formatVersion)}`,
    );
  const { data, error } = stored.safeParse(content);
  if (error) throw refuse(`${error.issues[0].path.join('.')}: ${error.issues[0].message}`);
  return { ...data, path };
}

/** A gate that compares nothing must not pass, and should say so before the wait. */
export function requireOverlap({ path, results }: Baseline, entrants: readonly Entrant[]): void {
  const known = new Set(results.filter(({ rounds }) => rounds.length >= MIN_ROUNDS).map(idOf));
  const planned = entrants.flatMap((entrant) =>
    entrant.targets.map((target) => idOf({ ...target, case: nameOf(entrant.case), contender: OURS })),
  );
  if (planned.some((id) => known.has(id))) return;
  throw new CoppiceError(
    'INVALID_INPUT',
    `--baseline ${path}: it has none of the chosen cases, such as ${planned[0]}, with at least ${MIN_ROUNDS} rounds`,
  );
}

/** The order statistics that hold the median with about 95% confidence: for few rounds, the whole range. */
function medianInterval(values: readonly number[]): [low: number, high: number] {
  const sorted = values.toSorted((a, b) => a - b);
  const trimmed = Math.max(0, Math.floor((sorted.length - 1.96 * Math.sqrt(sorted.length)) / 2));
  return [sorted[trimmed], sorted[sorted.length - 1 - trimmed]];
}

function shiftOf(before: readonly number[], after: readonly number[]) {
  const [[oldLow, oldHigh], [low, high]] = [before, after].map(medianInterval);
  return {
    ratio: summarize(after).median / summarize(before).median,
    isClear: low > oldHigh || high < oldLow,
  };
}

function changeOf(before: Timed, after: Timed, limit: number): Change {
  const [was, is] = [before, after].map(({ rounds, yardstick }) =>
    yardstick?.map((unit, i) => rounds[i] / unit),
  );
  const raw = shiftOf(before.rounds, after.rounds);
  const adjusted = was && is && shiftOf(was, is);
  const clearly = (holds: (ratio: number) => boolean) =>
    [raw, adjusted ?? raw].every(({ ratio, isClear }) => isClear && holds(ratio));
  let verdict: Change['verdict'] = raw.ratio > 1 + limit ? 'unclear' : 'unchanged';
  if (clearly((ratio) => ratio > 1 + limit)) verdict = 'regressed';
  if (clearly((ratio) => ratio < 1 / (1 + limit))) verdict = 'improved';
  return { name: idOf(after), verdict, ratio: raw.ratio, adjustedRatio: adjusted?.ratio ?? null };
}

export function hasRegressed({ results }: Baseline, after: Timed, maxRegression: number): boolean {
  const before = results.find((result) => idOf(result) === idOf(after));
  return before !== undefined && changeOf(before, after, maxRegression).verdict === 'regressed';
}

export function compare(
  baseline: Baseline,
  report: Pick<BenchReport, keyof typeof stored.shape>,
  maxRegression: number,
): Comparison {
  const left = new Map(baseline.results.map((result) => [idOf(result), result]));
  const changes: Change[] = [];
  const notCompared: Omission[] = [];
  for (const after of report.results) {
    const before = left.get(idOf(after));
    left.delete(idOf(after));
    if (!before) notCompared.push({ case: idOf(after), reason: 'not in the baseline' });
    else if (Math.min(before.rounds.length, after.rounds.length) < MIN_ROUNDS)
      notCompared.push({ case: idOf(after), reason: `fewer than ${MIN_ROUNDS} rounds` });
    else changes.push(changeOf(before, after, maxRegression));
  }
  for (const id of left.keys()) notCompared.push({ case: id, reason: 'only in the baseline' });

  const conditions = {
    CPU: [baseline.machine.cpu, report.machine.cpu],
    GPU: [baseline.machine.gpu, report.machine.gpu],
    '--rotate': [baseline.settings.rotationBytes, report.settings.rotationBytes],
  };
  const cautions = Object.entries(conditions).flatMap(([what, [before, after]]) =>
    before === after
      ? []
      : `The baseline's ${what} was ${before ?? 'none'}, and this run's is ${after ?? 'none'}.`,
  );
  return { baseline: baseline.path, maxRegression, changes, notCompared, cautions };
}
