// Batches that the policy samples for itself.

import { CoppiceError } from '../core/errors.js';
import type { Policy } from '../core/policy.js';
import { taskSeed } from '../core/random.js';
import type { Task } from '../data/tasks/task.js';
import type { JobStrategy } from '../jobs/sampling.js';
import type { Scored } from '../jobs/score/estimator.js';
import type { Episode } from '../rollout/episode.js';
import { type Plan, runBatches, toBatches } from '../rollout/run-tasks.js';
import { scoreTokens } from '../rollout/score-tokens.js';
import { group } from '../rollout/strategies/index.js';
import type { Row } from '../text/record.js';
import { GREEDY_REWARD, type Method } from './method.js';
import type { ShuffledSampler } from './split.js';
import type { BatchSource, Group } from './update.js';

/** The episodes of each task, in an order that timing has no part in. */
export async function sampleTasks(
  tasks: readonly Task[],
  strategy: JobStrategy['run'],
  plan: Plan,
): Promise<Episode[][]> {
  const finished = new Map<string, Episode[]>();
  for await (const { task, episodes } of runBatches(toBatches<Row>(tasks, strategy), plan))
    finished.set(task.id, episodes);
  if (plan.signal?.aborted) throw new CoppiceError('ABORTED', 'sampling was aborted');
  return tasks.map(({ id }) => finished.get(id)?.toSorted((a, b) => a.sample - b.sample) ?? []);
}

export function onlineSource(
  method: Method,
  sampler: ShuffledSampler,
  base: Plan,
  reference: Policy,
): BatchSource {
  const { options, estimator } = method;
  const strategy = method.strategy as JobStrategy;

  /** ReMax's baseline, as the column that its estimator reads. */
  async function greedyRewards(tasks: Task[], plan: Plan): Promise<(Row | undefined)[]> {
    const sampling = { ...plan.sampling, temperature: 0, adaptiveTemperature: undefined };
    const greedy = await sampleTasks(tasks, group({ n: 1 }), { ...plan, sampling });
    return greedy.map(([{ reward }]) => (reward === null ? undefined : { [GREEDY_REWARD]: reward }));
  }

  async function asScored(episode: Episode, task: Row | undefined, signal: AbortSignal): Promise<Scored> {
    const { promptIds: prompt, completionIds: completion, logprobs } = episode;
    const extra = { behavior_logprobs: logprobs } as Scored['extra'];
    if (estimator?.needs.includes('ref_logprobs')) {
      const isEmpty = !prompt || completion.length === 0 || episode.error !== null;
      extra.ref_logprobs = isEmpty
        ? logprobs
        : (await scoreTokens(reference, { prompt, completion, signal }, episode.temperatures)).logprobs;
    }
    const failure = !task && { reward: null, error: episode.error ?? 'the greedy sample has no reward' };
    const logged = { task: task ?? { [GREEDY_REWARD]: 0 }, finishReason: 'stop' } as const;
    return { ...episode, ...failure, extra, logged };
  }

  return async (step, signal) => {
    const plan = { ...base, step, signal };
    const groups: Group[] = [];
    const ids = new Set<string>();
    let missing = Math.min(options.batchSize, sampler.size);
    // A strategy such as DAPO's drops groups, and further tasks take their places.
    for (let round = 0; round < options.samplingRounds && missing > 0; round++) {
      const tasks = sampler.draw(missing).map(({ task }) => {
        // A task that comes round twice in one step gets other samples the second time.
        while (ids.has(task.id)) task.id += "'";
        ids.add(task.id);
        return task;
      });
      const sampled = await sampleTasks(tasks, strategy.run, plan);
      const rows = estimator?.columns.includes(GREEDY_REWARD)
        ? await greedyRewards(tasks, plan)
        : tasks.map(({ row }) => row);
      const scored = await Promise.all(
        sampled.map((episodes, i) => Promise.all(episodes.map((each) => asScored(each, rows[i], signal)))),
      );
      for (const [i, { id, group: label }] of tasks.entries())
        groups.push({ label, seed: taskSeed(plan.sampling.seed, id, step), samples: scored[i] });
      missing = sampled.filter(({ length }) => length === 0).length;
    }
    return groups;
  };
}
