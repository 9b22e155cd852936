// `coppice rollout` on a queue, from both ends. A unit is the tasks that one call of the strategy serves.

import { episodeEstimator } from '../advantages/episodes.js';
import type { Manifest } from '../data/run/manifest.js';
import type { Task } from '../data/tasks/task.js';
import { hasRewards, openJobEnvironments } from '../jobs/environments.js';
import { checkPolicyFlags, openPolicy, type PolicyObserver } from '../jobs/models.js';
import { planOf, type RolloutJob, type Sampler, samplingOf } from '../jobs/sampling.js';
import { findStrategy } from '../jobs/strategy.js';
import type { Episode } from '../rollout/episode.js';
import { FailureStreak } from '../rollout/failure-streak.js';
import { type Batch, runBatches } from '../rollout/run-tasks.js';
import { asBatched } from '../rollout/strategy.js';
import type { Row } from '../text/record.js';
import { Dispatcher, type QueueObserver } from './dispatcher.js';
import type { UnitRunner } from './protocol.js';

type Unit = Task<Row>[];
/** A group for each task. */
type Groups = Episode[][];

export function queueSampler(job: RolloutJob, manifest: Manifest, observer: QueueObserver): Sampler {
  const nameOf = (tasks: Unit) => tasks.map(({ id }) => `task '${id}'`).join(' with ');
  const dispatcher = new Dispatcher<Unit, Groups>(job, manifest, observer, nameOf);
  return {
    tokenCounts: () => dispatcher.tokenCounts(),
    async *run(batches, signal) {
      async function* units() {
        for await (const { tasks } of batches) yield { unit: tasks };
      }
      const streak = new FailureStreak(job.maxFailures);
      for await (const { index, item, result: groups = [] } of dispatcher.run(units(), signal)) {
        yield* groups.map((episodes, i) => ({ task: item.unit[i], episodes, wasAborted: false }));
        streak.record(index, groups);
      }
    },
  };
}

export async function openRolloutUnits(
  job: RolloutJob & { seed: number },
  startedAt: string | undefined,
  observer: PolicyObserver,
): Promise<UnitRunner<Unit, Groups>> {
  checkPolicyFlags(job);
  const estimator = episodeEstimator(job.advantage, job.advantageOptions, hasRewards(job));
  const strategy = await findStrategy(job);
  const { environments, source: env } = await openJobEnvironments(job);
  const model = await openPolicy(job, samplingOf(job), observer).catch(async (error) => {
    await environments?.close();
    throw error;
  });

  return {
    sources: { ...model.sources, env, strategy: strategy.source },
    instructionSet: model.instructionSet,
    tokenCounts: model.tokenCounts,
    async *run(units, signal) {
      type Held = typeof units extends AsyncIterable<infer Item> ? Item : never;
      const open = new WeakMap<Task<Row>, { held: Held; groups: Groups }>();
      async function* batches(): AsyncGenerator<Batch<Row>> {
        for await (const held of units) {
          const progress = { held, groups: [] };
          for (const task of held.unit) open.set(task, progress);
          yield { tasks: held.unit, run: asBatched<Row>(strategy.run).run };
        }
      }
      const plan = await planOf(job, { model, environments, estimator, seed: job.seed, startedAt }, observer);
      // Failures in a row are for the job to count, which knows the order of the input.
      for await (const finished of runBatches(batches(), { ...plan, maxFailures: Infinity, signal })) {
        const progress = open.get(finished.task);
        if (!progress || finished.wasAborted) continue;
        const { held, groups } = progress;
        groups.push(finished.episodes.map(({ state: _state, progress: _progress, ...stored }) => stored));
        if (groups.length === held.unit.length) yield [held, groups];
      }
    },
    close: () => model.close().finally(() => environments?.close()),
  };
}
