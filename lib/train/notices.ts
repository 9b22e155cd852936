// What a job says before its first step, since much of how it trains follows from the data.
import { hasRewards } from '../jobs/environments.js';
import type { TrainData } from './data.js';
import { hasLoggedTemperature } from './offline.js';
import type { Split } from './split.js';

export function openingNotice({ method, corpus }: TrainData, { training, heldOut }: Split): string {
  const { job, mode, objective, strategy, storedAdvantage, isJudged, needsRewards } = method;
  const advantage = storedAdvantage ? `${storedAdvantage} (stored)` : job.advantage;
  const parts = [
    strategy && `strategy ${job.strategy}`,
    isJudged ? 'rewards from the environment' : needsRewards && 'logged rewards',
    objective.reads('advantages') && `advantage ${advantage}`,
    `objective ${objective.name}`,
  ];
  const what = `the ${mode === 'online' ? 'prompts' : 'completions'} of ${corpus.source.name}`;
  const counts = `tasks: ${training.indices.length}${heldOut ? `, held out: ${heldOut.indices.length}` : ''}`;
  return `training ${mode} on ${what} (${counts}): ${parts.filter(Boolean).join(', ')}`;
}

export function cautionsOf({ method, corpus }: TrainData, { heldOut, leaks }: Split): string[] {
  const { job, mode, objective } = method;
  const isOnline = mode === 'online';
  const flag = `--objective ${objective.name}`;
  const hasUnreadRewards = isOnline || (corpus.source.run && corpus.survey?.has.reward);
  const cautions: [applies: unknown, message: string][] = [
    [leaks > 0, `left out of training, since the prompt is also held out: ${leaks} of the tasks`],
    [
      hasUnreadRewards && !objective.ranks && job.minReward === undefined,
      `${flag} does not read rewards; --min-reward keeps only the good completions`,
    ],
    [job.given.has('advantage') && !objective.reads('advantages'), `${flag} does not read --advantage`],
    [isOnline && job.temperature === 0, '--temperature 0 makes the samples of a group all the same'],
    [
      !isOnline && objective.reads('oldLogprobs') && !hasLoggedTemperature(job, corpus.source.run),
      "the run's logprobs are at another --temperature, so the reference policy's take their place",
    ],
    [
      heldOut && !hasRewards(job) && objective.reads('advantages'),
      `the held-out loss of ${flag} is a surrogate, which may rise as the policy improves; --env measures the reward`,
    ],
  ];
  return cautions.flatMap(([applies, message]) => (applies ? message : []));
}
