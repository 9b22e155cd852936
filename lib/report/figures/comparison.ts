// Two runs, task by task. Pairing takes the difficulty of the tasks out of the interval of a difference.
import { isDeepStrictEqual } from 'node:util';
import type { Manifest } from '../../data/run/manifest.js';
import { passAtK } from '../../jobs/summary.js';
import { Distribution } from './distribution.js';
import { type Estimate, TaskMean } from './estimate.js';
import { type Measure, measure } from './measure.js';
import type { Figures } from './tally.js';

const FIELDS = Object.keys(measure([], 0)) as (keyof Measure)[];

/** The measures of a run's tasks, packed, since there may be millions. Tasks with one key add up. */
export class TaskMeasures {
  readonly offsets = new Map<string, number>();
  private readonly values: number[] = [];

  add(key: string, task: Measure): void {
    const offset = this.offsets.get(key) ?? this.values.length;
    this.offsets.set(key, offset);
    for (const [i, field] of FIELDS.entries())
      this.values[offset + i] = (this.values[offset + i] ?? 0) + task[field];
  }

  get(key: string): Measure | undefined {
    const offset = this.offsets.get(key);
    if (offset === undefined) return undefined;
    const task = {} as Measure;
    for (const [i, field] of FIELDS.entries()) task[field] = this.values[offset + i];
    return task;
  }
}

/** Row numbers mean the same only to one job on one input. `group` is an id or a hash of the prompt. */
export function pairingColumn([a, b]: readonly Manifest[]): 'task_id' | 'group' {
  if (!b) return 'task_id';
  return a.job === b.job && a.sources.data?.fingerprint === b.sources.data?.fingerprint ? 'task_id' : 'group';
}

export interface Side {
  manifest: Manifest;
  figures: Figures;
  measures: TaskMeasures;
}

export type Comparison = ReturnType<typeof compare>['comparison'];

/** Differences are the second run's minus the first's, and each task counts once. */
export function compare(a: Side, b: Side) {
  const both = <T>(pick: (estimates: Figures['estimates']) => T) =>
    [a, b].map((run) => pick(run.figures.estimates));
  const [ksOfA, ksOfB] = both(({ passAtK }) => Object.keys(passAtK).map(Number));
  const reward = new Difference((task) => task.rewardSum / task.rewarded);
  const vote = new Difference((task) => task.voteSum / task.votes);
  const tokens = new Difference((task) => task.tokenSum / task.tokenized);
  const entropy = new Difference((task) => task.entropySum / task.entropyTokens);
  const passes = ksOfA
    .filter((k) => ksOfB.includes(k))
    .map((k) => ({
      k,
      gap: new Difference(({ rewarded, passes }) => (rewarded < k ? NaN : passAtK(rewarded, passes, k))),
    }));

  const others = [vote, tokens, entropy, ...passes.map(({ gap }) => gap)];
  const rewardGaps = new Distribution();
  const counts = { pairedTasks: 0, better: 0, worse: 0, equal: 0 };
  for (const key of a.measures.offsets.keys()) {
    const [first, second] = [a.measures.get(key), b.measures.get(key)];
    if (!first || !second) continue;
    counts.pairedTasks++;
    for (const difference of others) difference.add(first, second);
    const gap = Number(reward.add(first, second).toFixed(12)); // the order of a sum is no difference
    rewardGaps.add(gap);
    if (!Number.isNaN(gap)) counts[gap > 0 ? 'better' : gap < 0 ? 'worse' : 'equal']++;
  }

  const differences = {
    meanReward: reward.mean.estimate(),
    meanLoggedReward: null,
    passAtK: Object.fromEntries(
      passes.flatMap(({ k, gap }) => (gap.mean.estimate() ? [[k, gap.mean.estimate() as Estimate]] : [])),
    ),
    majorityVote: both(({ majorityVote }) => majorityVote).every(Boolean) ? vote.mean.estimate() : null,
    meanTokens: tokens.mean.estimate(),
    meanEntropy: entropy.mean.estimate(),
  };
  const comparison = {
    pairedBy: pairingColumn([a.manifest, b.manifest]),
    ...counts,
    unpairedTasks: [a, b].map(({ measures }) => measures.offsets.size - counts.pairedTasks),
    differences,
    ...differencesIn(a.manifest, b.manifest),
  };
  return { comparison, rewardGaps };
}

class Difference {
  readonly mean = new TaskMean();

  /** `figure` is NaN for a task that lacks it. */
  constructor(private readonly figure: (task: Measure) => number) {}

  add(first: Measure, second: Measure): number {
    const gap = this.figure(second) - this.figure(first);
    this.mean.add(gap);
    return gap;
  }
}

export function differencesIn(...[a, b]: Pick<Manifest, 'settings' | 'sources'>[]) {
  return {
    differingSettings: differing(a.settings, b.settings, (setting) => setting),
    differingSources: differing(a.sources, b.sources, (source) => source?.fingerprint),
  };
}

function differing<T>(a: Record<string, T>, b: Record<string, T>, identity: (value: T) => unknown): string[] {
  return Object.keys({ ...a, ...b }).filter(
    (name) => !isDeepStrictEqual(identity(a[name]) ?? null, identity(b[name]) ?? null),
  );
}
