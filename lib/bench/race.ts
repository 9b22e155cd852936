// One race: its cases, a user's kernel and the machine's ceilings, all in the same rounds.
import { type Case, nameOf, type Prepared, type Target, type Trial } from './case.js';
import { CEILINGS, type Ceiling, type CeilingTrial, leastTime, type Rates, totalOf } from './ceilings.js';
import { summarize } from './measure.js';
import type { Entrant } from './plan.js';
import { type Omission, OURS, type Result } from './results.js';
import { blaming, type Lane, type Pace, type Timing, timeLanes } from './timing.js';
import type { UserModule } from './user-kernel.js';

export interface RaceSettings extends Pace {
  rotationBytes: number;
  ceilings: Record<Ceiling, CeilingTrial>;
  user?: UserModule;
}

export interface Outcome {
  results: Result[];
  /** Of each CPU target, in each round. */
  rates: Map<Target, Rates[]>;
  skipped: Omission[];
}

interface Entry {
  case: Case;
  ours: Lane;
  floor?: Lane;
  rival?: Lane;
}

export async function runRace(entrants: readonly Entrant[], settings: RaceSettings): Promise<Outcome> {
  const opened: Trial[] = [];
  try {
    const entries: Entry[] = [];
    const skipped: Omission[] = [];
    for (const entrant of entrants) {
      const its = await enter(entrant, settings, opened);
      entries.push(...its);
      if (its.length === 0)
        skipped.push({ case: nameOf(entrant.case), reason: `${settings.user?.name} declines it` });
    }
    return { ...(await measure(entries, settings)), skipped };
  } finally {
    for (const trial of opened) await trial.close?.();
  }
}

/** Nothing, if the user's kernel declines the case. */
async function enter(
  entrant: Entrant,
  { rotationBytes, user }: RaceSettings,
  opened: Trial[],
): Promise<Entry[]> {
  const { case: subject, targets } = entrant;
  const lanesOf = async (each: Case, prepared: Prepared) => {
    const lanes = new Map<Target, Lane>();
    for (const device of new Set(targets.map((target) => target.device))) {
      const its = targets.filter((target) => target.device === device);
      const trial = await prepared.open(device, its);
      opened.push(trial);
      for (const target of its)
        lanes.set(target, { label: nameOf(each), trial, target, isWorkload: each.isWorkload });
    }
    return lanes;
  };
  const prepared = await subject.prepare(rotationBytes);
  const label = `${user?.name}: ${nameOf(subject)}`;
  const rival =
    user && (await blaming(label, () => prepared.openRival?.(user.kernels[subject.contract ?? ''])));
  if (user && !rival) return [];
  const ours = await lanesOf(subject, prepared);
  const floors = subject.floor && (await lanesOf(subject.floor, await subject.floor.prepare(rotationBytes)));
  return [...ours].map(([target, lane]) => ({
    ...{ case: subject, ours: lane, floor: floors?.get(target) },
    rival: rival && { label, trial: rival, target },
  }));
}

async function measure(entries: readonly Entry[], settings: RaceSettings): Promise<Omit<Outcome, 'skipped'>> {
  const { ceilings, user } = settings;
  const needed = CEILINGS.filter(
    (ceiling) => ceiling === 'flops' || entries.some((entry) => totalOf(entry.case.phases, ceiling) > 0),
  );
  const cpus = [...new Set(entries.map(({ ours }) => ours.target))].filter(({ device }) => device === 'cpu');
  const gauges = cpus.flatMap((target) =>
    needed.map((ceiling) => ({
      label: `the ceiling of ${ceiling}`,
      trial: ceilings[ceiling],
      target,
      ceiling,
    })),
  );
  const lanes = entries.flatMap(({ ours, rival, floor }) => [ours, rival ?? [], floor ?? []].flat());
  const timings = await timeLanes([...lanes, ...gauges], settings);
  const timingOf = (lane: Lane) => timings.get(lane) as Timing;

  const rates = new Map(
    cpus.map((target) => [target, Array.from({ length: settings.rounds }, (): Rates => ({}))]),
  );
  for (const gauge of gauges) {
    const amount = gauge.trial.amount(gauge.target);
    for (const [round, each] of (rates.get(gauge.target) ?? []).entries())
      each[gauge.ceiling] = amount / timingOf(gauge).rounds[round];
  }
  const results = entries.flatMap(({ case: subject, ours, floor, rival }) => {
    const least = leastOf(subject, rates.get(ours.target), floor && timingOf(floor));
    const resultOf = (lane: Lane): Result => {
      const { calls, rounds } = timingOf(lane);
      const over = (others: number[]) => summarize(others.map((seconds, round) => seconds / rounds[round]));
      const [flops, int8Ops, bytes] = CEILINGS.map((ceiling) => totalOf(subject.phases, ceiling));
      return {
        case: nameOf(subject),
        contender: lane === ours ? OURS : `${user?.name}`,
        ...lane.target,
        calls,
        rounds,
        // Not the floor, which is our own code and may have slowed down with the case.
        yardstick:
          (!floor && least?.seconds) ||
          (rates.get(lane.target)?.map(({ flops = NaN }) => 1e9 / flops) ?? null),
        seconds: summarize(rounds),
        work: { ...subject.amount, flops, int8Ops, bytes },
        share: least ? { ...over(least.seconds), of: least.of } : null,
        speedup: lane === ours ? null : over(timingOf(ours).rounds),
      };
    };
    return [ours, rival ?? []].flat().map(resultOf);
  });
  return { results, rates };
}

/** The least time in each round, and what sets it. */
function leastOf({ phases }: Case, rates: Rates[] | undefined, floor: Timing | undefined) {
  if (floor) return { seconds: floor.rounds, of: 'floor' as const };
  if (!rates || phases.length === 0) return undefined;
  const least = rates.map((each) => leastTime(phases, each));
  const middle = least.toSorted((a, b) => a.seconds - b.seconds)[least.length >> 1];
  return { seconds: least.map(({ seconds }) => seconds), of: middle.bound };
}
