// Compares results with earlier ones.
import { readFile } from 'node:fs/promises';
import { CoppiceError, describe, messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';
import { caseName, type PlannedCase } from './case.js';
import { summarize } from './harness.js';
import type { Change, Comparison, Omission } from './results.js';
import { FORMAT, FORMAT_VERSION, OURS, resultId } from './results.js';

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
const hasEnoughRounds = ({ rounds }: Stored) => rounds.length >= MIN_ROUNDS;
const storedReport = s.shape({
  machine: s.shape({ cpu: s.string, gpu: s.nullable(s.string) }),
  settings: s.shape({ rotationBytes: s.number() }),
  results: s.list(s.pipe(storedResult, s.check(hasAllRounds, 'a yardstick time for each round'))),
});

type Stored = s.Output<typeof storedResult>;
type StoredReport = s.Output<typeof storedReport>;
export type Baseline = StoredReport & { path: string };

export function baselineError(path: string, problem: string): CoppiceError {
  return new CoppiceError('INVALID_INPUT', `\`baseline\` ${path}: ${problem}`);
}

export async function readBaseline(path: string): Promise<Baseline> {
  try {
    const content = JSON.parse(new TextDecoder().decode(await readFile(path)));
    if (content?.format !== FORMAT) throw new Error('expected what `coppice bench --json` prints');
    const { formatVersion: version } = content;
    if (version !== FORMAT_VERSION)
      throw new Error(`formatVersion: this release reads ${FORMAT_VERSION}, got ${describe(version)}`);
    return { ...s.parse('it', storedReport, content), path };
  } catch (error) {
    throw baselineError(path, `${error instanceof SyntaxError ? 'it is not JSON: ' : ''}${messageOf(error)}`);
  }
}

/** A gate that compares nothing must not pass, and should say so before the wait. */
export function requireOverlap({ path, results }: Baseline, planned: readonly PlannedCase[]): void {
  const known = new Set(results.filter(hasEnoughRounds).map(resultId));
  const ids = planned.flatMap((each) =>
    each.targets.map((target) => resultId({ ...target, case: caseName(each.case), contender: OURS })),
  );
  const problem = `it has none of the chosen cases, such as ${ids[0]}, with at least ${MIN_ROUNDS} rounds`;
  if (!ids.some((id) => known.has(id))) throw baselineError(path, problem);
}

/** The order statistics that hold the median with about 95% confidence: for few rounds, the whole range. */
function medianInterval(values: readonly number[]): [low: number, high: number] {
  const sorted = values.toSorted((a, b) => a - b);
  const trimmed = Math.max(0, Math.floor((sorted.length - 1.96 * Math.sqrt(sorted.length)) / 2));
  return [sorted[trimmed], sorted[sorted.length - 1 - trimmed]];
}

function compareTimes(before: readonly number[], after: readonly number[]) {
  const [[oldLow, oldHigh], [low, high]] = [before, after].map(medianInterval);
  const ratio = summarize(after).median / summarize(before).median;
  return { ratio, isClear: low > oldHigh || high < oldLow };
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

export function compare(baseline: Baseline, report: StoredReport, maxRegression: number): Comparison {
  const left = new Map(baseline.results.map((result) => [resultId(result), result]));
  const changes: Change[] = [];
  const notCompared: Omission[] = [];
  for (const after of report.results) {
    const id = resultId(after);
    const before = left.get(id);
    left.delete(id);
    if (!before) notCompared.push({ case: id, reason: 'not in the baseline' });
    else if ([before, after].every(hasEnoughRounds)) changes.push(judge(before, after, maxRegression));
    else notCompared.push({ case: id, reason: `fewer than ${MIN_ROUNDS} rounds` });
  }
  for (const id of left.keys()) notCompared.push({ case: id, reason: 'only in the baseline' });

  const cautions = [
    ['CPU', baseline.machine.cpu, report.machine.cpu],
    ['GPU', baseline.machine.gpu, report.machine.gpu],
    ['rotation size', baseline.settings.rotationBytes, report.settings.rotationBytes],
  ]
    .filter(([, was, is]) => was !== is)
    .map(
      ([what, was, is]) => `The baseline's ${what} was ${was ?? 'none'}, and this run's is ${is ?? 'none'}.`,
    );
  return { baseline: baseline.path, maxRegression, changes, notCompared, cautions };
}
