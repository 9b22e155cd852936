// `coppice bench`: from its options to its results.

import { badOptions, CoppiceError, invalid } from '../core/errors.js';
import { groupBy } from '../core/lists.js';
import type { CheckpointOptions } from '../model/checkpoint.js';
import { bytes } from '../text/format.js';
import { baselineError, compare, MIN_ROUNDS, readBaseline, requireOverlap } from './baseline.js';
import type { PlannedCase } from './case.js';
import { CEILINGS, prepareCeilings } from './ceilings.js';
import { type GroupOutcome, runGroup } from './group.js';
import { summarize } from './harness.js';
import { defaultRotationBytes, examineMachine, memoryBytes } from './machine.js';
import type { BenchOptions } from './options.js';
import { planBench } from './plan.js';
import { type BenchReport, type Ceilings, FORMAT, FORMAT_VERSION, resultId } from './results.js';

const ROUNDS = 9;
const SLOW_ROUNDS = 3;
/** At once, at the least: the memory ceiling's, and a case's. */
const ROTATIONS_HELD = 2;

export interface Hooks {
  onDownload?: CheckpointOptions['onProgress'];
  onGroup?(name: string, done: number, total: number): void;
  /** In milliseconds. */
  now?(): number;
}

/** Throws a WrongResult, and so gives no results, if anything that it times is wrong. */
export async function runBench(options: BenchOptions, hooks: Hooks = {}): Promise<BenchReport> {
  const { onDownload, onGroup, now = () => performance.now() } = hooks;
  const { rotate, rounds, maxRegression } = options;
  if (options.baseline !== undefined && rounds !== undefined && rounds < MIN_ROUNDS)
    throw invalid('`rounds`', `at least ${MIN_ROUNDS}, to tell a regression from noise`, rounds);
  const baseline = options.baseline === undefined ? undefined : await readBaseline(options.baseline);
  const maxRotation = memoryBytes() / ROTATIONS_HELD;
  if (rotate !== undefined && rotate > maxRotation)
    throw invalid('`rotate`', `at most ${bytes(maxRotation)} on this machine`, bytes(rotate));
  const { groups, skipped, engines, user } = await planBench(options, onDownload);
  if (baseline) requireOverlap(baseline, groups.flat());

  const settings = { sampleSeconds: options.sampleTime, rotationBytes: rotate ?? defaultRotationBytes() };
  const shared = { ...settings, now, user, ceilings: prepareCeilings(settings.rotationBytes) };
  const run = (group: PlannedCase[]) => {
    const [{ case: first }] = group;
    onGroup?.(first.group, groups.indexOf(group), groups.length);
    const groupSettings = { ...shared, rounds: rounds ?? (first.isSlow ? SLOW_ROUNDS : ROUNDS) };
    return runGroup(group, groupSettings).catch((error) => asOutOfMemory(first.group, error));
  };
  const { COPPICE_ISA: chosen } = process.env;
  try {
    const outcomes: GroupOutcome[] = [];
    for (const group of groups) outcomes.push(await run(group));
    const results = outcomes.flatMap((outcome) => outcome.results);
    if (results.length === 0)
      throw badOptions(`\`kernel\`: ${user?.name} declines every case that was chosen`);
    const report: BenchReport = {
      format: FORMAT,
      formatVersion: FORMAT_VERSION,
      createdAt: new Date().toISOString(),
      ...examineMachine(),
      settings,
      ceilings: summarizeCeilings(outcomes.flatMap(({ rates }) => rates)),
      results,
      skipped: [...skipped, ...outcomes.flatMap((outcome) => outcome.skipped)],
    };
    if (!baseline) return report;

    // A neighbour on the host can slow one kernel for seconds, and the ceilings hardly at all. So measure again.
    const { changes } = compare(baseline, report, maxRegression);
    if (changes.length === 0)
      throw baselineError(baseline.path, `it has only cases that ${user?.name} declines`);
    const suspects = changes.filter(({ verdict }) => verdict === 'regressed').map(({ name }) => name);
    for (const [i, group] of groups.entries()) {
      const firsts = outcomes[i].results;
      if (!firsts.some((result) => suspects.includes(resultId(result)))) continue;
      for (const [at, again] of (await run(group)).results.entries())
        if (suspects.includes(resultId(again))) results[results.indexOf(firsts[at])] = again;
    }
    return { ...report, comparison: compare(baseline, report, maxRegression) };
  } finally {
    if (chosen === undefined) delete process.env.COPPICE_ISA;
    else process.env.COPPICE_ISA = chosen;
    await engines.close();
  }
}

function asOutOfMemory(group: string, cause: unknown): never {
  if (!(cause instanceof RangeError && /array (length|buffer allocation)/i.test(cause.message))) throw cause;
  throw new CoppiceError('OUT_OF_MEMORY', `${group}: ${cause.message}; choose smaller sizes`, { cause });
}

function summarizeCeilings(rates: GroupOutcome['rates']): Ceilings[] {
  return [...groupBy(rates, ({ target }) => target)].map(([target, groups]) => {
    const rounds = groups.flatMap((each) => each.rounds);
    const [flops, bf16Ops, int8Ops, bytes] = CEILINGS.map((ceiling) => {
      const values = rounds.flatMap((round) => round[ceiling] ?? []);
      return values.length > 0 ? summarize(values) : null;
    });
    return { ...target, flops, bf16Ops, int8Ops, bytes };
  });
}
