// The metrics of a run, gathered as its tasks stream past.
import { sumBy } from '../../core/lists.js';
import { haveSignal } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';
import { passAtK } from '../../jobs/summary.js';
import { clipped } from '../../text/format.js';
import { isRow } from '../../text/record.js';
import { Distribution } from './distribution.js';
import { type Estimate, TaskMean } from './estimate.js';
import { AutoMap, ErrorGroups } from './groupings.js';
import { addTo, forEachSampled, perToken, type TaskTotals, type Total, tokenCount, total } from './totals.js';

/** Of reward parts and finish reasons, which users' code and logs may name without end. */
const MAX_NAMES = 100;

/** The columns of p and q in KL(p || q). The estimate holds when p wrote the samples. */
const KL_COLUMNS = {
  reference: ['logprobs', 'ref_logprobs'],
  behavior: ['behavior_logprobs', 'logprobs'],
  logged: ['logged_logprobs', 'logprobs'],
};

/** `passShare` is of tasks, `entropy` of tokens, and the others of samples. */
const DISTRIBUTIONS = ['characters', 'entropy', 'passShare', 'reward', 'tokens', 'turns'] as const;
export type DistributionName = (typeof DISTRIBUTIONS)[number];

type Tally = { count: number };
const newTally = (): Tally => ({ count: 0 });

export type Metrics = ReturnType<RunMetrics['result']>;

export class RunMetrics {
  readonly distributions = new AutoMap<DistributionName, Distribution>(() => new Distribution());
  private readonly counts = { tasks: 0, samples: 0, forkedSamples: 0, unscored: 0, errors: 0 };
  /** Tasks by their rewards: unequal, equal and passing, equal and failing, only one, or none. */
  private readonly groups = { withSignal: 0, allRight: 0, allWrong: 0, single: 0, unscored: 0 };
  private readonly means = new AutoMap<keyof TaskTotals | 'loggedReward', TaskMean>(() => new TaskMean());
  /** Tasks by their number of rewards and then of passes, from which any pass@k follows. */
  private readonly passCounts = new AutoMap((_rewards: number) => new AutoMap<number, Tally>(newTally));
  private readonly rewardParts = new AutoMap((_name: string) => new TaskMean());
  private readonly finishReasons = new AutoMap(newTally, { limit: MAX_NAMES, overflow: '(others)' });
  private readonly errorGroups = new ErrorGroups();
  private readonly divergences = new AutoMap((_other: string) => [new TaskMean(), new TaskMean()]);

  add(rows: readonly RunRow[], task: TaskTotals): void {
    const [passes, rewards] = task.pass;
    this.counts.tasks++;
    for (const row of rows) this.addSample(row);
    this.groups[classifyGroup(rows, task)]++;
    if (rewards > 0) this.passCounts.at(rewards).at(passes).count++;
    this.distributions.at('passShare').add(passes / rewards);
    for (const name of ['reward', 'vote', 'tokens', 'entropy'] as const)
      this.means.at(name).add(...task[name]);
    this.means.at('loggedReward').add(...total(rows.map((row) => row.logged_reward)));
    for (const [name, mean] of this.rewardParts)
      mean.add(...total(rows.map((row) => row.reward_parts?.[name])));
    for (const [other, [p, q]] of Object.entries(KL_COLUMNS)) this.addDivergence(rows, other, p, q);
  }

  /** A metric that has nothing to be computed from is null. */
  result() {
    const { means, distributions } = this;
    const groupSize = this.usualGroupSize();
    const kl = [...this.divergences].map(
      ([other, [k1, k3]]) => [other, { k1: k1.estimate(), k3: k3.estimate() }] as const,
    );
    return {
      ...this.counts,
      groupSize,
      groups: this.groups,
      estimates: {
        meanReward: means.at('reward').estimate(),
        meanLoggedReward: means.at('loggedReward').estimate(),
        passAtK: this.passCurve(groupSize),
        majorityVote: groupSize > 1 ? means.at('vote').share() : null,
        meanTokens: means.at('tokens').estimate(),
        meanEntropy: means.at('entropy').estimate(),
      },
      rewardParts: sortedRecord(this.rewardParts, (mean) => mean.estimate()),
      kl: Object.fromEntries(kl.filter(([, { k1 }]) => k1)),
      finishReasons: sortedRecord(this.finishReasons, ({ count }) => count),
      errorGroups: this.errorGroups.list(),
      distributions: Object.fromEntries(
        DISTRIBUTIONS.map((name) => [name, distributions.at(name).summary()]),
      ),
    };
  }

  private addSample(row: RunRow): void {
    const { counts, distributions, rewardParts } = this;
    counts.samples++;
    if (row.parent !== null) counts.forkedSamples++;
    if (row.error !== null) {
      counts.errors++;
      this.errorGroups.add(row.error, row.task_id);
    } else if (!Number.isFinite(row.reward)) counts.unscored++;

    distributions.at('reward').add(row.reward ?? NaN);
    distributions.at('tokens').add(tokenCount(row) ?? NaN);
    if (row.finish_reason !== 'error') distributions.at('characters').add(row.text?.length ?? 0);
    if (Array.isArray(row.turns)) distributions.at('turns').add(row.turns.length);
    const entropy = distributions.at('entropy');
    forEachSampled(row, row.entropy, (value) => entropy.add(value));

    this.finishReasons.at(clipped(row.finish_reason ?? 'unknown', 100)).count++;
    for (const name of isRow(row.reward_parts) ? Object.keys(row.reward_parts) : []) {
      if (rewardParts.size < MAX_NAMES) rewardParts.at(name);
    }
  }

  /** In nats a token. k1 is the mean of log(p/q), and k3 that of q/p - 1 - log(q/p), which is never negative. */
  private addDivergence(rows: readonly RunRow[], other: string, p: string, q: string): void {
    const k1: Total = [0, 0];
    const k3: Total = [0, 0];
    for (const row of rows) {
      const logQ = perToken(row, row[q]);
      if (!logQ) continue;
      forEachSampled(row, row[p], (logP, at) => {
        if (!Number.isFinite(logQ[at])) return;
        const gap = logP - logQ[at];
        addTo(k1, gap);
        addTo(k3, Math.expm1(-gap) + gap);
      });
    }
    const [k1Mean, k3Mean] = this.divergences.at(other);
    k1Mean.add(...k1);
    k3Mean.add(...k3);
  }

  /** The most common number of rewards in a task; of several, the largest. 0 without any. */
  private usualGroupSize(): number {
    const sizes = [...this.passCounts].map(([size, byPasses]) => {
      return { size, tasks: sumBy([...byPasses.values()], ({ count }) => count) };
    });
    return sizes.sort((a, b) => b.tasks - a.tasks || b.size - a.size)[0]?.size ?? 0;
  }

  /** At the powers of two and the usual size, each over the tasks that have k rewards. */
  private passCurve(groupSize: number): Record<string, Estimate> {
    const curve: Record<string, Estimate> = {};
    for (let power = 1; power < 2 * groupSize; power *= 2) {
      const k = Math.min(power, groupSize);
      const mean = new TaskMean();
      for (const [size, byPasses] of this.passCounts) {
        if (size >= k)
          for (const [passes, { count }] of byPasses) mean.add(passAtK(size, passes, k), 1, count);
      }
      curve[k] = mean.share() as Estimate;
    }
    return curve;
  }
}

function classifyGroup(rows: readonly RunRow[], { pass: [passes, rewards] }: TaskTotals) {
  if (rewards < 2) return rewards === 0 ? 'unscored' : 'single';
  if (haveSignal(rows.filter(({ reward }) => Number.isFinite(reward)))) return 'withSignal';
  return passes > 0 ? 'allRight' : 'allWrong';
}

function sortedRecord<T, U>(entries: Map<string, T>, convert: (value: T) => U): Record<string, U> {
  const sorted = [...entries].sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(sorted.map(([name, value]) => [name, convert(value)]));
}
