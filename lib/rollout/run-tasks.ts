import { setMaxListeners } from 'node:events';
import type { Task } from '../data/input/task.js';
import type { Scorer } from '../envs/scorer.js';
import { Semaphore } from '../envs/semaphore.js';
import { invalid } from '../errors.js';
import type { Policy, SamplingOptions } from '../policy.js';
import { advance } from './advance.js';
import type { Estimator } from './advantage.js';
import { type Episode, newEpisode } from './episode.js';
import { FailureStreak } from './failure-streak.js';
import { type Admission, overlap } from './overlap.js';
import { taskSeed } from './seed.js';
import type { Strategy } from './strategy.js';

/** Enough to fill the engine's steps. More would only queue there, and be lost in a crash. */
export const DEFAULT_CONCURRENCY = 256;
export const DEFAULT_MAX_FAILURES = 100;

/** The options of `rollout`, checked and with defaults filled in. The caller owns the scorer. */
export interface Plan<Row> {
  policy: Policy;
  scorer: Scorer | undefined;
  strategy: Strategy<Row>;
  estimator: Estimator;
  sampling: SamplingOptions & { seed: number | bigint };
  step: number;
  chat: boolean;
  concurrency: number;
  maxFailures: number;
  signal: AbortSignal | undefined;
}

export interface Group<Row> {
  task: Row;
  episodes: Episode[];
}

export async function* runTasks<Row extends object>(
  tasks: AsyncIterable<Task<Row>>,
  plan: Plan<Row>,
): AsyncGenerator<Group<Row>> {
  const leaving = new AbortController();
  const signal = AbortSignal.any(plan.signal ? [plan.signal, leaving.signal] : [leaving.signal]);
  setMaxListeners(0, signal); // one for each episode in flight

  // An episode holds its place until it is scored, so slow rewards stop the reading of tasks too.
  const places = new Semaphore(plan.concurrency);
  const admission: Admission = { isOpen: (running) => places.hasRoom && running < plan.concurrency };

  async function runTask(task: Task<Row>): Promise<Group<Row>> {
    const prompt =
      plan.chat && typeof task.prompt === 'string' ? [{ role: 'user', content: task.prompt }] : task.prompt;
    const request = {
      ...plan.sampling,
      prompt,
      seed: taskSeed(plan.sampling.seed, task.id, plan.step),
      signal,
    };
    let samples = 0;
    const episodes = await plan.strategy({
      task: task.row,
      start: () => newEpisode(task.id, task.group, samples++),
      async advance(episode) {
        if (episode?.finishReason !== null) throw invalid('episode', 'a new episode, from start()', episode);
        const advancing = places.run(() => advance(episode, task, request, plan.policy, plan.scorer));
        return advancing.finally(() => admission.onChange?.());
      },
    });
    if (!Array.isArray(episodes)) throw invalid('strategy', 'to resolve to an array of episodes', episodes);
    return { task: task.row, episodes: plan.estimator(episodes, request.seed) };
  }

  const streak = new FailureStreak(plan.maxFailures);
  try {
    for await (const [group, index] of overlap(tasks, runTask, admission, signal)) {
      yield group;
      streak.record(index, group.episodes);
    }
  } finally {
    leaving.abort();
  }
}
