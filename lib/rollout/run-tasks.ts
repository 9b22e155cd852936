import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { EpisodeEstimator } from '../advantages/episodes.js';
import { invalid } from '../core/errors.js';
import type { SamplingOptions } from '../core/policy.js';
import { taskSeed } from '../core/random.js';
import type { Task } from '../data/tasks/task.js';
import type { EpisodeSettings } from './advance.js';
import { type Admit, startTask } from './context.js';
import type { Episode } from './episode.js';
import { FailureStreak } from './failure-streak.js';
import { type Admission, mapConcurrent } from './map-concurrent.js';
import { asBatched, type BatchStrategy, type Strategy } from './strategy.js';

/** The options of `rollout`, checked and with defaults filled in. The caller owns the environments. */
export interface Plan extends EpisodeSettings {
  estimator: EpisodeEstimator;
  sampling: SamplingOptions & { seed: number | bigint };
  concurrency: number;
  maxFailures: number;
  signal?: AbortSignal;
}

export interface Group<Row> {
  task: Row;
  episodes: Episode[];
}

/** Tasks that one call of a strategy serves. */
export interface Batch<Row extends object> {
  tasks: Task<Row>[];
  run: BatchStrategy<Row>['run'];
}

export interface Finished<Row extends object> extends Group<Task<Row>> {
  /** An abort reached it, even if the strategy then left those episodes out. */
  wasAborted: boolean;
}

export async function* toBatches<Row extends object>(
  tasks: AsyncIterable<Task<Row>> | Iterable<Task<Row>>,
  strategy: Strategy<Row> | BatchStrategy<Row>,
): AsyncGenerator<Batch<Row>> {
  const { batchSize, run } = asBatched(strategy);
  const batch: Task<Row>[] = [];
  for await (const task of tasks) if (batch.push(task) === batchSize) yield { tasks: batch.splice(0), run };
  if (batch.length > 0) yield { tasks: batch, run };
}

export async function* runBatches<Row extends object>(
  batches: AsyncIterable<Batch<Row>>,
  plan: Plan,
): AsyncGenerator<Finished<Row>> {
  const { dialogue, environments, concurrency } = plan;
  const leaving = new AbortController();
  const signal = AbortSignal.any(plan.signal ? [plan.signal, leaving.signal] : [leaving.signal]);
  setMaxListeners(0, signal); // one for each episode in flight

  // An episode holds its place until it is scored, so slow tools and rewards stop the reading of tasks too.
  const places = pLimit(Math.min(concurrency, environments?.interactive?.info.maxEpisodes ?? Infinity));
  const admission: Admission = {
    isOpen: (running) => places.activeCount < places.concurrency && running < concurrency,
  };
  const admit: Admit = (work) => places(work).finally(() => admission.onChange?.());

  async function runBatch({ tasks, run }: Batch<Row>): Promise<Finished<Row>[]> {
    const seeds = tasks.map(({ id }) => taskSeed(plan.sampling.seed, id, plan.step));
    const runs = tasks.map((given, i) => {
      const task = given.plainText && !dialogue.isChat ? { ...given, prompt: given.plainText } : given;
      const sampling = { ...plan.sampling, seed: seeds[i] };
      return startTask<Row>({ ...plan, task, sampling, signal }, admit);
    });
    const groups = await run(runs.map(({ context }) => context));
    if (groups?.length !== tasks.length)
      throw invalid('strategy', 'to resolve to a group for each task', groups);
    const results = await Promise.all(runs.map(({ finish }, i) => finish(groups[i])));
    const wasAborted = results.some((result) => result.wasAborted);
    return results.map(({ episodes }, i) => ({
      task: tasks[i],
      episodes: plan.estimator(episodes, seeds[i]),
      wasAborted,
    }));
  }

  const streak = new FailureStreak(plan.maxFailures);
  try {
    for await (const [groups, index] of mapConcurrent(batches, runBatch, admission, signal)) {
      yield* groups;
      const episodes = groups.map((each) => each.episodes);
      streak.record(index, episodes);
    }
  } finally {
    leaving.abort();
  }
}
