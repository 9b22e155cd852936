import { haveSignal, PASSING_REWARD, reaches } from '../core/passing.js';
import type { Work } from '../data/run/manifest.js';
import type { Outcome } from '../data/run/writer.js';

export type Summary = ReturnType<Tally['summary']>;

/** Sums up groups as they pass, in constant memory. */
export class Tally {
  private readonly counts = {
    tasks: 0,
    samples: 0,
    /** Tasks whose rewards differ. The others have zero advantages, and teach nothing. */
    tasksWithSignal: 0,
    /** Tasks of which the strategy kept no sample. */
    droppedTasks: 0,
    /** Samples that were cut off by the token limit or the context. */
    truncated: 0,
    /** Samples with neither a reward nor an error. */
    unscored: 0,
    errors: 0,
  };
  private readonly reward = new Mean();
  private readonly tokens = new Mean();
  private readonly passAtK = new Map<number, Mean>();
  private firstError: string | null = null;

  constructor(groupSize: number) {
    for (let k = 1; k < groupSize; k *= 2) this.passAtK.set(k, new Mean());
    this.passAtK.set(groupSize, new Mean());
  }

  add(group: readonly Omit<Outcome, 'task_id'>[]): void {
    const { counts } = this;
    for (const { completion_ids: ids, finish_reason: finishReason, reward, error } of group) {
      counts.samples++;
      if (finishReason !== 'error') this.tokens.add(ids.length);
      if (finishReason === 'length') counts.truncated++;
      if (reward !== null) this.reward.add(reward);
      else if (error === null) counts.unscored++;
      else counts.errors++;
      this.firstError ??= error;
    }

    const rewards = group.flatMap(({ reward }) => reward ?? []);
    const passes = rewards.filter((reward) => reaches(reward, PASSING_REWARD)).length;
    for (const [k, mean] of this.passAtK)
      if (k <= rewards.length) mean.add(passAtK(rewards.length, passes, k));
    if (haveSignal(group)) counts.tasksWithSignal++;
    if (group.length === 0) counts.droppedTasks++;
    counts.tasks++;
  }

  /** A figure that has nothing to be computed from is null. */
  summary({ seconds, generatedTokens, prefilledTokens, cachedTokens }: Work) {
    const known = [...this.passAtK].flatMap(([k, { value }]) => (value === null ? [] : [[k, value]]));
    return {
      ...this.counts,
      firstError: this.firstError,
      meanReward: this.reward.value,
      /** By k: the powers of two below the group size, and the group size. */
      passAtK: Object.fromEntries(known) as Record<number, number>,
      meanTokens: this.tokens.value,
      tokensPerSecond: ratio(generatedTokens, seconds),
      /** The share of prompt tokens that came from the cache. */
      promptTokensSaved: ratio(cachedTokens, prefilledTokens + cachedTokens),
    };
  }
}

/** The chance that k of the n samples, drawn without replacement, hold a pass: 1 - C(n-c, k) / C(n, k). */
export function passAtK(n: number, passes: number, k: number): number {
  let allFail = 1;
  for (let i = 0; i < k && allFail > 0; i++) allFail *= (n - passes - i) / (n - i);
  return 1 - allFail;
}

class Mean {
  private sum = 0;
  private count = 0;

  add(value: number): void {
    this.sum += value;
    this.count++;
  }

  get value(): number | null {
    return ratio(this.sum, this.count);
  }
}

function ratio(part: number, whole: number): number | null {
  return whole > 0 ? part / whole : null;
}
