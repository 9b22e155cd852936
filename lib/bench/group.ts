// Verifies and times one group: its cases, a user's kernel and the machine's ceilings, all in the same rounds.
import { setImmediate } from 'node:timers/promises';
import type { Case, Opener, PlannedCase, Resources, Target, Trial } from './case.js';
import { caseName, targetName } from './case.js';
import { CEILINGS, type Ceiling, type CeilingOpeners, leastTime, type Rates, totalWork } from './ceilings.js';
import { calibrate, summarize, takeTurns } from './harness.js';
import { type Omission, OURS, type Result } from './results.js';
import type { UserModule } from './user-kernel.js';
import { inContext } from './verify.js';

export interface GroupSettings {
  rounds: number;
  /** The least that a trial runs for in each round. */
  sampleSeconds: number;
  rotationBytes: number;
  ceilings: CeilingOpeners;
  user?: UserModule;
  /** In milliseconds. */
  now(): number;
}

export interface GroupOutcome {
  results: Result[];
  /** What each CPU target reached in each round. */
  rates: { target: Target; rounds: Rates[] }[];
  skipped: Omission[];
}

/** `rounds` has the seconds of one call. A workload's first call is warm-up enough. */
type Timed = {
  name: string;
  target: Target;
  trial: Trial;
  isWorkload?: boolean;
  calls: number;
  rounds: number[];
};

/** One case on one target. */
type Entry = { case: Case; ours: Timed; theirs?: Timed; lowerBound?: Timed };

/** The library's functions take their instruction set from the environment, at each call. */
function onTarget<T>(name: string, target: Target, action: () => T | Promise<T>): Promise<T> {
  if (target.device === 'cpu') process.env.COPPICE_ISA = target.instructionSet;
  return inContext(`${name} on ${targetName(target)}`, action);
}

export async function runGroup(planned: PlannedCase[], settings: GroupSettings): Promise<GroupOutcome> {
  const { rotationBytes, user } = settings;
  const releases: (() => unknown)[] = [];
  const resources: Resources = { rotationBytes, onClose: (release) => releases.push(release) };
  try {
    const entries: Entry[] = [];
    const skipped: Omission[] = [];
    for (const each of planned) {
      const opened = await openCase(each, resources, user);
      if (opened) entries.push(...opened);
      else skipped.push({ case: caseName(each.case), reason: `${user?.name} declines it` });
    }
    return { ...(await measure(entries, settings)), skipped };
  } finally {
    for (const release of releases) await release();
  }
}

/** Undefined if the user's kernel declines the case. */
async function openCase({ case: subject, targets }: PlannedCase, resources: Resources, user?: UserModule) {
  const [name, userName] = [caseName(subject), `${user?.name}: ${caseName(subject)}`];
  const { open, openUser } = subject.prepare(resources);
  const openTheirs =
    user && (await inContext(userName, () => openUser?.(user.kernels[subject.contract ?? ''])));
  if (user && !openTheirs) return undefined;
  const openBound = subject.lowerBound?.prepare(resources).open;
  const entries: Entry[] = [];
  for (const target of targets) {
    const timed = async (name: string, opener: Opener): Promise<Timed> => {
      const trial = await onTarget(name, target, () => opener(target));
      return { name, target, trial, isWorkload: subject.isWorkload, calls: 1, rounds: [] };
    };
    entries.push({
      case: subject,
      ours: await timed(name, open),
      theirs: openTheirs && (await timed(userName, openTheirs)),
      lowerBound: openBound && (await timed(`the lower bound of ${name}`, openBound)),
    });
  }
  return entries;
}

async function measure(entries: readonly Entry[], settings: GroupSettings) {
  const isNeeded = (ceiling: Ceiling) =>
    ceiling === 'flops' || entries.some((each) => totalWork(each.case.phases, ceiling) > 0);
  const cpus = [...new Set(entries.map(({ ours }) => ours.target))].filter(({ device }) => device === 'cpu');
  const peaks = cpus.flatMap((target) =>
    CEILINGS.filter(isNeeded).map((ceiling) => {
      const trial = settings.ceilings[ceiling](target);
      return { name: `the ceiling of ${ceiling}`, target, trial, ceiling, calls: 1, rounds: [] as number[] };
    }),
  );
  const trials = entries.flatMap(({ ours, theirs, lowerBound }) => [ours, theirs, lowerBound]);
  await timeTrials([...trials.filter((trial) => !!trial), ...peaks], settings);

  const rates = cpus.map((target) => {
    const own = peaks.filter((peak) => peak.target === target);
    const inRound = (_: unknown, round: number): Rates =>
      Object.fromEntries(own.map(({ ceiling, trial, rounds }) => [ceiling, trial.amount / rounds[round]]));
    return { target, rounds: Array.from({ length: settings.rounds }, inRound) };
  });
  const results = entries.flatMap((entry) =>
    toResults(entry, rates.find(({ target }) => target === entry.ours.target)?.rounds, settings.user),
  );
  return { results, rates };
}

/** Sets the `calls` and the `rounds` of each. */
async function timeTrials(trials: Timed[], { rounds, sampleSeconds, now }: GroupSettings) {
  const verify = ({ name, target, trial }: Timed) => onTarget(name, target, () => trial.verify());
  const time = async ({ name, target, trial }: Timed, calls: number) => {
    await setImmediate(); // for the progress line, and for finalizers
    return onTarget(name, target, async () => {
      const start = now();
      await trial.run(calls);
      return (now() - start) / 1000;
    });
  };

  const firstCalls = new Map<Timed, number>();
  for (const each of trials) {
    firstCalls.set(each, (await time(each, 1)) || Infinity);
    await verify(each);
  }
  for (const each of trials.filter(({ isWorkload }) => !isWorkload))
    each.calls = await calibrate((calls) => time(each, calls), sampleSeconds, firstCalls.get(each));
  for (const each of takeTurns(trials, rounds)) each.rounds.push((await time(each, each.calls)) / each.calls);
  // Again, for a kernel that is right only the first time.
  for (const each of trials) {
    if (!each.isWorkload) await time(each, 1);
    await verify(each);
  }
}

function toResults({ case: subject, ours, theirs, lowerBound }: Entry, rates?: Rates[], user?: UserModule) {
  const least = subject.phases.length > 0 ? rates?.map((each) => leastTime(subject.phases, each)) : undefined;
  const roofline = least?.map(({ seconds }) => seconds);
  const ceiling = least?.toSorted((a, b) => a.seconds - b.seconds)[least.length >> 1].bound;
  const [flops, bf16Ops, int8Ops, bytes] = CEILINGS.map((each) => totalWork(subject.phases, each));
  return [ours, theirs ?? []].flat().map((trial): Result => {
    const { target, calls, rounds } = trial;
    const over = (others: number[]) => summarize(others.map((seconds, round) => seconds / rounds[round]));
    const shareOfCeiling = roofline && ceiling ? { ...over(roofline), of: ceiling } : null;
    return {
      case: caseName(subject),
      contender: trial === ours ? OURS : `${user?.name}`,
      ...target,
      calls,
      rounds,
      // Not the lower bound, which is our own code and may have slowed down with the case.
      yardstick: roofline ?? rates?.map(({ flops = NaN }) => 1e9 / flops) ?? null,
      seconds: summarize(rounds),
      work: { ...subject.amount, flops, bf16Ops, int8Ops, bytes },
      share: lowerBound ? { ...over(lowerBound.rounds), of: 'floor' } : shareOfCeiling,
      speedup: trial === ours ? null : over(ours.rounds),
    };
  });
}
