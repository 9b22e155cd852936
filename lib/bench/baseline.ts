// Compares results with earlier ones.
import { readFile } from 'node:fs/promises';
import { CoppiceError, describe, messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';
import { caseName, type PlannedCase } from './case.js';
import { summarize } from './harness.js';
import {
  type Change,
  type Comparison,
  FORMAT,
  FORMAT_VERSION,
  type Omission,
  OURS,
  resultId,
} from './results.js';

export const MIN_ROUNDS = 3;

const times = s.pipe(
  s.list(s.positive),
  s.check((all) => all.length > 0, 'at least one time'),
);
const storedResult = s.shape({
  case: s.string,
  contender: s.string,
  device: s.oneOf(['cpu', 'cuda']),
  instructionSet: s.string,
  threads: s.count,
  rounds: times,
  yardstick: s.nullable(times),
});
const hasAllRounds = ({ rounds, yardstick }: Stored) => !yardstick || yardstick.length === rounds.length;
const storedReport = s.shape({
  machine: s.shape({ cpu: s.string, gpu: s.nullable(s.string) }),
  settings: s.shape({ rotationBytes: s.number() }),
  results: s.list(s.pipe(storedResult, s.check(hasAllRounds, 'a yardstick time for each round'))),
});

type Stored = s.Output<typeof storedResult>;
export type Baseline = s.Output<typeof storedReport> & { path: string };

export function baselineError(path: string, problem: string): CoppiceError {
  return new CoppiceError('INVALID_INPUT', `\`baseline\` ${path}: ${problem}`);
}

export async function readBaseline(path: string): Promise<Baseline> {
  try {
    const content = JSON.parse(new TextDecoder().decode(await readFile(path)));
    if (content?.format !== FORMAT) throw new Error('expected what `coppice bench --json` prints');
    if (content.formatVersion !== FORMAT_VERSION)
      throw new Error(
        `formatVersion: this release reads ${FORMAT_VERSION}, got ${describe(content.formatVersion)}`,
      );
    return { ...s.parse('it', storedReport, content), path };
  } catch (error) {
    throw baselineError(path, `${error instanceof SyntaxError ? 'it is not JSON: ' : ''}${messageOf(error)}`);
  }
}

/** A gate that compares nothing must not pass, and should say so before the wait. */
export function requireOverlap({ path, results }: Baseline, planned: readonly PlannedCase[]): void {
  const known = new Set(results.filter(({ rounds }) => rounds.length >= MIN_ROUNDS).map(resultId));
  const ids = planned.flatMap((each) =>
    each.targets.map((target) => resultId({ ...target, case: caseName(each.case), contender: OURS })),
  );
  if (ids.some((id) => known.has(id))) return;
  throw baselineError(
    path,
    `it has none of the chosen cases, such as ${ids[0]}, with at least ${MIN_ROUNDS} rounds`,
  );
}

/** The order statistics that hold the median with about 95% confidence: for few rounds, the whole range. */
function medianInterval(values: readonly number[]): [low: number, high: number] {
  const sorted = values.toSorted((a, b) => a - b);
  const trimmed = Math.max(0, Math.floor((sorted.length - 1.96 * Math.sqrt(sorted.length)) / 2));
  return [sorted[trimmed], sorted[sorted.length - 1 - trimmed]];
}

function compareTimes(before: readonly number[], after: readonly number[]) {
  const [[oldLow, oldHigh], [low, high]] = [before, after].map(medianInterval);
  return {
    ratio: summarize(after).median / summarize(before).median,
    isClear: low > oldHigh || high < oldLow,
  };
}

function judge(before: Stored, after: Stored, limit: number): Change {
  const [was, is] = [before, after].map(({ rounds, yardstick }) =>
    yardstick?.map((unit, i) => rounds[i] / unit),
  );
  const raw = compareTimes(before.rounds, after.rounds);
  const adjusted = was && is && compareTimes(was, is);
  const clearly = (holds: (ratio: number) => boolean) =>
    [raw, adjusted ?? raw].every(({ ratio, isClear }) => isClear && holds(ratio));
  let verdict: Change['verdict'] = raw.ratio > 1 + limit ? 'unclear' : 'unchanged';
  if (clearly((ratio) => ratio > 1 + limit)) verdict = 'regressed';
  if (clearly((ratio) => ratio < 1 / (1 + limit))) verdict = 'improved';
  return { name: resultId(after), verdict, ratio: raw.ratio, adjustedRatio: adjusted?.ratio ?? null };
}

export function compare(
  baseline: Baseline,
  report: Omit<Baseline, 'path'>,
  maxRegression: number,
): Comparison {
  const left = new Map(baseline.results.map((result) => [resultId(result), result]));
  const changes: Change[] = [];
  const notCompared: Omission[] = [];
  for (const after of report.results) {
    const id = resultId(after);
    const before = left.get(id);
    left.delete(id);
    if (before && Math.min(before.rounds.length, after.rounds.length) >= MIN_ROUNDS)
      changes.push(judge(before, after, maxRegression));
    else
      notCompared.push({
        case: id,
        reason: before ? `fewer than ${MIN_ROUNDS} rounds` : 'not in the baseline',
      });
  }
  for (const id of left.keys()) notCompared.push({ case: id, reason: 'only in the baseline' });

  const cautions = [
    ['CPU', baseline.machine.cpu, report.machine.cpu],
    ['GPU', baseline.machine.gpu, report.machine.gpu],
    ['rotation size', baseline.settings.rotationBytes, report.settings.rotationBytes],
  ].flatMap(([what, before, after]) =>
    before === after
      ? []
      : `The baseline's ${what} was ${before ?? 'none'}, and this run's is ${after ?? 'none'}.`,
  );
  return { baseline: baseline.path, maxRegression, changes, notCompared, cautions };
}
