// `coppice bench`: from its options to a report.
import { basename } from 'node:path';
import { CoppiceError, invalid } from '../core/errors.js';
import { type CheckpointOptions, openCheckpoint } from '../model/checkpoint.js';
import { bytes } from '../text/format.js';
import { compare, hasRegressed, idOf, readBaseline, requireOverlap } from './baseline.js';
import { type CaseSettings, nameOf, type Target } from './case.js';
import { CEILINGS, openCeilings, type Rates } from './ceilings.js';
import { defaultRotationBytes, examineMachine, memoryBytes } from './machine.js';
import { summarize } from './measure.js';
import { type Choices, type Entrant, planRaces } from './plan.js';
import { runRace } from './race.js';
import { type BenchReport, type Ceilings, FORMAT, FORMAT_VERSION, type Result } from './results.js';
import { parseShape, shapeOfSpec } from './shapes.js';
import { loadUserModule } from './user-kernel.js';
import { Engines } from './workloads/engines.js';

const ROUNDS = 9;
const SLOW_ROUNDS = 3;
/** At once, at the least: the memory ceiling's, and a case's. */
const ROTATIONS_HELD = 2;

export interface BenchOptions extends Choices, Omit<CaseSettings, 'shape'> {
  shape: string;
  model?: string;
  revision?: string;
  kernel?: string;
  baseline?: string;
  maxRegression: number;
  rounds?: number;
  sampleTime: number;
  rotate?: number;
}

export interface Hooks {
  onDownload?: CheckpointOptions['onProgress'];
  onRace?(name: string, done: number, total: number): void;
  /** In milliseconds. */
  now?(): number;
}

export async function planBench(options: BenchOptions, { onDownload }: Hooks = {}) {
  const { model, revision, kernel } = options;
  const user = kernel === undefined ? undefined : await loadUserModule(kernel);
  const checkpoint =
    model === undefined ? undefined : await openCheckpoint(model, { revision, onProgress: onDownload });
  const shape = checkpoint
    ? shapeOfSpec(basename(checkpoint.name), checkpoint.spec)
    : parseShape(options.shape);
  const engines = new Engines(shape, checkpoint);
  return { ...planRaces({ ...options, shape }, options, engines, user), engines, user };
}

/** Throws a WrongResult, and so gives no figure, if anything that it times is wrong. */
export async function runBench(options: BenchOptions, hooks: Hooks = {}): Promise<BenchReport> {
  const { onRace, now = () => performance.now() } = hooks;
  const baseline = options.baseline === undefined ? undefined : await readBaseline(options.baseline);
  const mostRotation = memoryBytes() / ROTATIONS_HELD;
  if (options.rotate !== undefined && options.rotate > mostRotation)
    throw invalid('--rotate', `at most ${bytes(mostRotation)} on this machine`, bytes(options.rotate));
  const { races, skipped, engines, user } = await planBench(options, hooks);
  if (baseline) requireOverlap(baseline, races.flat());
  const settings = {
    sampleSeconds: options.sampleTime,
    rotationBytes: options.rotate ?? defaultRotationBytes(),
  };
  const ceilings = openCeilings(settings.rotationBytes);
  const results: Result[] = [];
  const rates = new Map<Target, Rates[]>();
  const run = (entrants: readonly Entrant[], done: number) => {
    const [{ case: first }] = entrants;
    onRace?.(first.race, done, races.length);
    const rounds = options.rounds ?? (first.isSlow ? SLOW_ROUNDS : ROUNDS);
    return runRace(entrants, { ...settings, rounds, now, ceilings, user }).catch(tooLarge(first.race));
  };
  const { COPPICE_ISA: chosen } = process.env;
  try {
    for (const [done, entrants] of races.entries()) {
      const outcome = await run(entrants, done);
      results.push(...outcome.results);
      skipped.push(...outcome.skipped);
      for (const [target, each] of outcome.rates) rates.set(target, [...(rates.get(target) ?? []), ...each]);
    }
    // A neighbour on the host can slow one kernel for seconds, and the ceilings hardly at all.
    const suspects = results.filter(
      (result) => baseline && hasRegressed(baseline, result, options.maxRegression),
    );
    for (const [done, entrants] of races.entries()) {
      if (!entrants.some((entrant) => suspects.some((result) => result.case === nameOf(entrant.case))))
        continue;
      for (const again of (await run(entrants, done)).results) {
        const first = suspects.find((result) => idOf(result) === idOf(again));
        if (first) results[results.indexOf(first)] = again;
      }
    }
  } finally {
    if (chosen === undefined) delete process.env.COPPICE_ISA;
    else process.env.COPPICE_ISA = chosen;
    await engines.close();
  }
  if (results.length === 0)
    throw new CoppiceError('INVALID_ARGUMENT', `--kernel: ${user?.name} declines every case that was chosen`);
  const report: BenchReport = {
    format: FORMAT,
    formatVersion: FORMAT_VERSION,
    createdAt: new Date().toISOString(),
    ...examineMachine(),
    settings,
    ceilings: [...rates].map(([target, rounds]) => ceilingsOf(target, rounds)),
    results,
    skipped,
  };
  if (!baseline) return report;
  const comparison = compare(baseline, report, options.maxRegression);
  if (comparison.changes.length > 0) return { ...report, comparison };
  throw new CoppiceError(
    'INVALID_INPUT',
    `--baseline ${baseline.path}: it has only cases that ${user?.name} declines`,
  );
}

function tooLarge(race: string) {
  return (cause: unknown): never => {
    if (!(cause instanceof RangeError && /array (length|buffer allocation)/i.test(cause.message)))
      throw cause;
    throw new CoppiceError('OUT_OF_MEMORY', `${race}: ${cause.message}; choose smaller sizes`, { cause });
  };
}

function ceilingsOf(target: Target, rounds: readonly Rates[]): Ceilings {
  const [flops, int8Ops, traffic] = CEILINGS.map((ceiling) => {
    const rates = rounds.flatMap((each) => each[ceiling] ?? []);
    return rates.length > 0 ? summarize(rates) : null;
  });
  return { ...target, flops, int8Ops, bytes: traffic };
}
