// What a job says before its first step, since much of how it trains follows from the data.
import type { Observer } from '../jobs/context.js';
import { hasRewards } from '../jobs/environments.js';
import type { TrainData } from './data.js';
import { hasLoggedTemperature } from './offline.js';
import type { Split } from './split.js';

export function announceMethod({ method, corpus }: TrainData, split: Split, observer: Observer): void {
  const { options, isOnline, objective, strategy, storedAdvantage, isJudged, needsRewards } = method;
  const { training, heldOut, leaks } = split;
  const { name, run } = corpus.scan.source;
  const readsAdvantages = objective.reads('advantages');
  const parts = [
    strategy && `strategy ${options.strategy}`,
    isJudged ? 'rewards from the environment' : needsRewards && 'logged rewards',
    readsAdvantages && `advantage ${storedAdvantage ? `${storedAdvantage} (stored)` : options.advantage}`,
    `objective ${objective.name}`,
  ];
  const what = `the ${isOnline ? 'prompts' : 'completions'} of ${name}`;
  const counts = `tasks: ${training.indices.length}${heldOut ? `, held out: ${heldOut.indices.length}` : ''}`;
  observer.onNotice(`training ${options.mode} on ${what} (${counts}): ${parts.filter(Boolean).join(', ')}`);

  const { onWarning: warn } = observer;
  const named = `\`objective: ${objective.name}\``;
  if (leaks > 0) warn(`left out of training, since the prompt is also held out: ${leaks} of the tasks`);
  if ((isOnline || (run && corpus.log?.has.reward)) && !objective.ranks && options.minReward === undefined)
    warn(`${named} does not read rewards; \`minReward\` keeps only the good completions`);
  if (options.given.has('advantage') && !readsAdvantages) warn(`${named} does not read \`advantage\``);
  if (isOnline && options.temperature === 0)
    warn('`temperature: 0` makes the samples of a group all the same');
  if (!isOnline && objective.reads('oldLogprobs') && !hasLoggedTemperature(options, run))
    warn("the run's logprobs are at another `temperature`, so the reference policy's take their place");
  if (heldOut && !hasRewards(options) && readsAdvantages)
    warn(
      `the held-out loss of ${named} is a surrogate, which may rise as the policy improves; \`env\` measures the reward`,
    );
}
