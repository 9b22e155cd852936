// The figures of a run, gathered as its tasks pass.

import { haveSignal } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';
import { clipped } from '../../text/format.js';
import { isRow } from '../../text/record.js';
import { Distribution } from './distribution.js';
import { Divergences } from './divergence.js';
import { ErrorGroups } from './error-groups.js';
import { TaskMean } from './estimate.js';
import { eachSampled, hasReward, lengthOf, type Measure } from './measure.js';
import { PassCounts } from './pass-counts.js';

/** Of reward parts and finish reasons, which users' code and logs may name without end. */
const MAX_NAMES = 100;

export type Figures = ReturnType<ReportTally['figures']>;

export class ReportTally {
  readonly distributions = {
    reward: new Distribution(),
    /** Of each task. */
    passShare: new Distribution(),
    tokens: new Distribution(),
    characters: new Distribution(),
    /** Of each token. */
    entropy: new Distribution(),
    turns: new Distribution(),
  };
  private readonly counts = { tasks: 0, samples: 0, forkedSamples: 0, unscored: 0, errors: 0 };
  /** Tasks by their rewards: unequal, equal and passing, equal and failing, only one, or none. */
  private readonly groups = { withSignal: 0, allRight: 0, allWrong: 0, single: 0, unscored: 0 };
  private readonly means = {
    reward: new TaskMean(),
    loggedReward: new TaskMean(),
    vote: new TaskMean(),
    tokens: new TaskMean(),
    entropy: new TaskMean(),
  };
  private readonly passCounts = new PassCounts();
  private readonly rewardParts = new Map<string, TaskMean>();
  private readonly finishReasons = new Map<string, number>();
  private readonly errorGroups = new ErrorGroups();
  private readonly divergences = new Divergences();

  add(rows: readonly RunRow[], task: Measure): void {
    const { means } = this;
    this.counts.tasks++;
    for (const row of rows) this.addSample(row);
    this.groups[kindOfGroup(rows, task)]++;
    this.passCounts.add(task.rewarded, task.passes);
    this.distributions.passShare.add(task.passes / task.rewarded);
    means.reward.add(task.rewardSum, task.rewarded);
    means.vote.add(task.voteSum, task.votes);
    means.tokens.add(task.tokenSum, task.tokenized);
    means.entropy.add(task.entropySum, task.entropyTokens);
    addCells(means.loggedReward, rows, (row) => row.logged_reward);
    for (const [name, mean] of this.rewardParts) addCells(mean, rows, (row) => row.reward_parts?.[name]);
    this.divergences.add(rows);
  }

  /** A figure that has nothing to be computed from is null. */
  figures() {
    const { means } = this;
    const groupSize = this.passCounts.usualSize();
    return {
      ...this.counts,
      groupSize,
      groups: this.groups,
      estimates: {
        meanReward: means.reward.estimate(),
        meanLoggedReward: means.loggedReward.estimate(),
        passAtK: this.passCounts.curve(),
        majorityVote: groupSize > 1 ? means.vote.share() : null,
        meanTokens: means.tokens.estimate(),
        meanEntropy: means.entropy.estimate(),
      },
      rewardParts: byName(this.rewardParts, (mean) => mean.estimate()),
      kl: this.divergences.list(),
      finishReasons: byName(this.finishReasons, (count) => count),
      errorGroups: this.errorGroups.list(),
      distributions: byName(Object.entries(this.distributions), (values) => values.spread()),
    };
  }

  private addSample(row: RunRow): void {
    const { counts, distributions, finishReasons, rewardParts } = this;
    counts.samples++;
    if (row.parent !== null) counts.forkedSamples++;
    if (hasReward(row)) distributions.reward.add(row.reward);
    else if (row.error === null) counts.unscored++;
    if (row.error !== null) {
      counts.errors++;
      this.errorGroups.add(row.error, row.task_id);
    }

    const length = lengthOf(row);
    if (length !== null) distributions.tokens.add(length);
    if (row.finish_reason !== 'error') distributions.characters.add(row.text?.length ?? 0);
    if (Array.isArray(row.turns)) distributions.turns.add(row.turns.length);
    eachSampled(row, row.entropy, (entropy) => distributions.entropy.add(entropy));

    let reason = clipped(row.finish_reason ?? 'unknown', 100);
    if (finishReasons.size >= MAX_NAMES && !finishReasons.has(reason)) reason = '(others)';
    finishReasons.set(reason, (finishReasons.get(reason) ?? 0) + 1);
    for (const name of isRow(row.reward_parts) ? Object.keys(row.reward_parts) : []) {
      if (!rewardParts.has(name) && rewardParts.size < MAX_NAMES) rewardParts.set(name, new TaskMean());
    }
  }
}

function kindOfGroup(rows: readonly RunRow[], { rewarded, passes }: Measure) {
  if (rewarded < 2) return rewarded === 0 ? 'unscored' : 'single';
  if (haveSignal(rows.filter(hasReward))) return 'withSignal';
  return passes > 0 ? 'allRight' : 'allWrong';
}

function addCells(mean: TaskMean, rows: readonly RunRow[], cellOf: (row: RunRow) => unknown): void {
  const values = rows.map(cellOf).filter(Number.isFinite) as number[];
  mean.add(
    values.reduce((sum, value) => sum + value, 0),
    values.length,
  );
}

function byName<T, U>(entries: Iterable<[string, T]>, convert: (value: T) => U): Record<string, U> {
  const sorted = [...entries].sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(sorted.map(([name, value]) => [name, convert(value)]));
}
