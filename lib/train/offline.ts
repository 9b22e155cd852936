// Batches from a log: its completions as episodes, with the logprobs of the policy that wrote them.
import { setMaxListeners } from 'node:events';
import { taskSeed } from '../core/random.js';
import { isPair } from '../data/logs/logged-row.js';
import type { LoggedSample } from '../data/logs/sample.js';
import type { Manifest } from '../data/run/manifest.js';
import type { Engine } from '../engine/engine.js';
import { failedReward } from '../envs/runtime/reward-result.js';
import type { Model } from '../jobs/model.js';
import type { Models } from '../jobs/models.js';
import type { Tools } from '../jobs/sampling.js';
import type { Scored } from '../jobs/score/estimator.js';
import { openScorer } from '../jobs/score/scorer.js';
import type { Learner } from '../learner/learner.js';
import { isTempered } from '../learner/packing.js';
import type { Example } from './corpus.js';
import type { Method } from './method.js';
import type { TrainOptions } from './options.js';
import type { Group } from './update.js';

/** Rejects with ABORTED once `signal` has aborted. */
export type LogReader = (examples: readonly Example[], step: number, signal: AbortSignal) => Promise<Group[]>;

export async function openLogReader(
  method: Method,
  run: Manifest | undefined,
  tools: Tools & { model: Model; learner: Learner },
): Promise<LogReader> {
  const { options, objective, estimator, storedAdvantage, isJudged } = method;
  const { model, learner, environments, seed } = tools;
  const { reference } = learner;
  const needs = (...inputs: string[]) => estimator?.needs.some((need) => inputs.includes(need));
  const readers: Models['readers'] = new Map();
  if (needs('logprobs', 'entropy')) readers.set(learner, ['logprobs']);
  if (needs('ref_logprobs', 'behavior')) readers.set(reference, ['ref_logprobs']);
  const asLogged = { ...options, seed: Number(run?.settings.seed ?? 0) };
  const score = await openScorer(asLogged, model, readers, isJudged ? environments : undefined);
  const readBehavior = behaviorReader(options, run);
  const hasReference = readers.has(reference) || isSame(options.temperature, run?.settings.temperature);
  const keepsTemperatures = isTempered(objective) && hasLoggedTemperature(options, run);

  function complete(scored: Scored): Scored {
    const { logged, extra } = scored;
    extra.behavior_logprobs = readBehavior(logged) ?? (hasReference ? extra.ref_logprobs : undefined);
    if (storedAdvantage && logged.stored) {
      const { advantage, token_advantages: perToken } = logged.stored;
      Object.assign(scored, { advantage, tokenAdvantages: perToken && Float32Array.from(perToken) });
    }
    const problem = scored.error === null && findMisfit(scored, learner.engine);
    return problem ? { ...scored, ...failedReward(problem) } : scored;
  }

  /** Preference rows that share a prompt stay pairs, in which the label decides and not the scores. */
  function toGroups(samples: Scored[]): Scored[][] {
    if (!samples.every(({ logged }) => isPair(logged.task, options.map))) return [samples];
    if (!objective.ranks) return [samples.filter(({ logged }) => logged.item === 0)];
    if (!objective.hasPairs) return [samples];
    const pairs = samples.flatMap((sample, i) => (i % 2 === 0 ? [[sample, samples[i + 1]]] : []));
    if (objective.reads('rewards') || options.minReward !== undefined) return pairs;
    return pairs.map((pair) => pair.map((sample, side) => ({ ...sample, reward: 1 - side })));
  }

  return async (examples, step, signal) => {
    setMaxListeners(0, signal); // one for each sample in flight
    const read = async ({ task: { id, group }, samples }: Example) => {
      for (const { stored } of samples) if (stored && !keepsTemperatures) stored.token_temperatures = null;
      const episodes = (await score({ id, group, samples }, signal)).map(complete);
      const groupSeed = taskSeed(seed, id, step);
      return toGroups(episodes).map((each) => ({ label: group, seed: groupSeed, samples: each }));
    };
    return (await Promise.all(examples.map(read))).flat();
  };
}

/** The logprobs of greedy samples are at 1. A file does not say, and is taken to agree. */
function isSame(temperature: number, logged: unknown = temperature): boolean {
  return logged !== null && (Number(logged) || 1) === (temperature || 1);
}

export function hasLoggedTemperature({ temperature }: TrainOptions, run: Manifest | undefined): boolean {
  const logged = run?.loggedTemperature === undefined ? run?.settings.temperature : run.loggedTemperature;
  return isSame(temperature, logged);
}

/** Logged logprobs count only at the job's temperature, and beside logged ids: text may have been cut into other tokens. */
export function behaviorReader(options: TrainOptions, run: Manifest | undefined) {
  const takesScored = isSame(options.temperature, run?.settings.temperature);
  const takesLogged = hasLoggedTemperature(options, run);
  return ({ stored, logprobs, completionIds }: LoggedSample): Float32Array | undefined => {
    const candidates = [takesScored && stored?.behavior_logprobs, takesLogged && logprobs];
    const found = candidates.find((values) => values && values.length === completionIds?.length);
    return found ? Float32Array.from(found) : undefined;
  };
}

function findMisfit({ promptIds: prompt, completionIds: completion }: Scored, { model }: Engine) {
  if (!prompt?.length) return 'INVALID_PROMPT: the prompt has no tokens';
  const length = prompt.length + completion.length;
  if (length > model.contextLength)
    return `CONTEXT_LENGTH: a row has ${length} tokens, more than the model's context length (${model.contextLength})`;
  const stray = [...prompt, ...completion].find((id) => id >= model.vocabSize);
  return stray === undefined ? undefined : `INVALID_PROMPT: the id ${stray} is not in the model's vocabulary`;
}
