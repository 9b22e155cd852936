// Which samples of a group are exported.
import { sum } from '../../advantages/math/vector.js';
import { PASSING_REWARD, reaches } from '../../core/passing.js';
import { type ExportJob, isSft } from './options.js';
import type { Group, Sample } from './samples.js';
import type { Reason } from './tally.js';

export interface Selection {
  /** One for each row: a sample, or the chosen and the rejected one. */
  picks: Sample[][];
  /** A reason for each sample that is in no pick. */
  dropped: Reason[];
  /** Of the scored samples, under their names in verl's `extra_info`. Null without any. */
  stats: { samples: number; pass_rate: number | null; mean_reward: number | null };
}

export function passes(reward: number | null, job: ExportJob): boolean {
  return reaches(reward, job.passReward ?? PASSING_REWARD);
}

/** `parts` is one group, or with `pool` one from each run that has the task. */
export function select(parts: readonly Group[], job: ExportJob, isZeroWrong: boolean): Selection {
  const rewards = parts.flatMap((part) => part.rewards);
  const dropped = parts.flatMap((part) => part.dropped);
  const share = (total: number) => (rewards.length > 0 ? total / rewards.length : null);
  const passRate = share(rewards.filter((reward) => passes(reward, job)).length);
  const stats = { samples: rewards.length, pass_rate: passRate, mean_reward: share(sum(rewards)) };

  let samples = shareContexts(parts);
  const keep = (reason: Reason, isKept: (sample: Sample, index: number) => boolean) => {
    samples = samples.filter((sample, index) => isKept(sample, index) || !dropped.push(reason));
  };
  if (job.minPassRate !== undefined || job.maxPassRate !== undefined) {
    keep('unscored', () => passRate !== null);
    keep('minPassRate', () => reaches(passRate, job.minPassRate ?? 0));
    keep('maxPassRate', () => reaches(job.maxPassRate ?? 1, passRate ?? 0));
  }
  // The row stands for its task, and so for all its samples.
  if (job.as === 'verl') return { picks: samples.length > 0 ? [samples] : [], dropped, stats };

  // The sort is stable, so a tie goes to the earlier sample.
  samples.sort((a, b) => (b.reward ?? -Number.MAX_VALUE) - (a.reward ?? -Number.MAX_VALUE));
  const { minReward } = job;
  if (minReward !== undefined && job.as !== 'dpo')
    keep('minReward', ({ reward }) => reaches(reward, minReward));
  else if (isZeroWrong && isSft(job)) keep('wrong', ({ reward }) => reward !== 0);
  if (!job.keepDuplicates) {
    const seen = new Map(samples.map(({ context }) => [context, new Set<string>()]));
    keep('duplicate', ({ context, identity }) => {
      const identities = seen.get(context) as Set<string>;
      return !identities.has(identity) && Boolean(identities.add(identity));
    });
  }
  if (job.as !== 'dpo') {
    if (job.as !== 'kto') keep('notBest', (_, index) => index < (job.best ?? 1));
    return { picks: samples.map((sample) => [sample]), dropped, stats };
  }

  const { picks, whyNone } = choosePairs(samples, job);
  const paired = new Set(picks.flat());
  keep(picks.length > 0 ? 'unpaired' : whyNone, (sample) => paired.has(sample));
  return { picks, dropped, stats };
}

/** Equal contexts become one object, across runs too. */
function shareContexts(parts: readonly Group[]): Sample[] {
  const known = new Map<string, Sample['context']>();
  return parts.flatMap(({ contexts, samples }) => {
    const shared = contexts.map((context) => {
      const key = JSON.stringify(context);
      if (!known.has(key)) known.set(key, context);
      return known.get(key) as Sample['context'];
    });
    return samples.map((sample) => ({ ...sample, context: shared[sample.context] }));
  });
}

/** `ranked` runs from best to worst. `whyNone` names the last condition that any pair came to. */
function choosePairs(ranked: readonly Sample[], job: ExportJob): { picks: Sample[][]; whyNone: Reason } {
  const conditions: [Reason, (chosen: number, rejected: number) => boolean][] = [
    ['tie', (chosen, rejected) => !reaches(rejected, chosen)],
    ['minReward', (chosen) => reaches(chosen, job.minReward ?? -Infinity)],
    ['minMargin', (chosen, rejected) => reaches(chosen - rejected, job.minMargin ?? 0)],
  ];
  const picks: Sample[][] = [];
  let furthest = -1;
  for (const pair of candidatePairs(ranked)) {
    const [chosen, rejected] = pair.map(({ reward }) => reward as number);
    const at = conditions.findIndex(([, clears]) => !clears(chosen, rejected));
    furthest = Math.max(furthest, at);
    if (at < 0 && picks.push(pair) >= (job.pairs ?? 1)) break;
  }
  return { picks, whyNone: conditions[furthest]?.[0] ?? 'noPair' };
}

/** First those that share no sample: best with worst, second best with second worst. Then all the others. */
function* candidatePairs(ranked: readonly Sample[]): Generator<Sample[]> {
  const contexts = new Set(ranked.map(({ context }) => context));
  const lists = Array.from(contexts, (context) => ranked.filter((sample) => sample.context === context));
  for (const list of lists) {
    for (let i = 0, j = list.length - 1; i < j; i++, j--) yield [list[i], list[j]];
  }
  for (const list of lists) {
    for (let i = 0; i < list.length; i++) {
      for (let j = list.length - 1; j > i; j--) if (i + j !== list.length - 1) yield [list[i], list[j]];
    }
  }
}
