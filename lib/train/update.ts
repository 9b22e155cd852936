// From scored groups to updates of the learner.

import { recordEstimate } from '../advantages/episodes.js';
import { findEntry } from '../advantages/estimator.js';
import type { Tracker } from '../advantages/index.js';
import { haveSignal, reaches } from '../core/passing.js';
import type { TokenIds } from '../core/policy.js';
import { type Scored, toSample } from '../jobs/score/estimator.js';
import type { Experience } from '../learner/experience.js';
import type { Learner, StepResult } from '../learner/learner.js';
import type { GradientOptions } from '../learner/options.js';
import { scoreTokens } from '../rollout/score-tokens.js';
import type { Method } from './method.js';

/** The episodes that are compared with each other. */
export interface Group {
  /** Names the task from step to step. */
  label: string;
  seed: number;
  samples: Scored[];
}

/** The groups of a step, which counts from 0. It rejects with ABORTED once `signal` has aborted. */
export type BatchSource = (step: number, signal: AbortSignal) => Promise<Group[]>;

/** What the objective sees of each group. A group with nothing to train on is left out. */
export function toExperiences(groups: readonly Group[], method: Method, tracker: Tracker): Experience[][] {
  const { options, isOnline, objective, estimator, storedAdvantage, needsRewards } = method;
  const sampled = groups.filter(({ samples }) => samples.length > 0);
  const estimated = estimator?.estimate(
    sampled.map((group) => ({ ...group, samples: group.samples.map((each) => toSample(each, estimator)) })),
    tracker,
  );
  const onlyChains = findEntry(storedAdvantage ?? estimator?.name ?? '')?.skipsForks;

  const all = sampled.map(({ samples, seed }, g) => {
    const name = storedAdvantage ?? options.advantage;
    const how = { name, options: options.advantageOptions, seed, size: samples.length };
    const usable = samples.flatMap((sample, i): Experience | [] => {
      const { lossMask, reward, error, parent } = sample;
      const { advantage, tokenAdvantages } = estimated?.[g][i] ?? sample;
      if (error !== null || !lossMask.includes(1) || (onlyChains && parent !== null)) return [];
      if (reward === null && needsRewards) return [];
      if (objective.reads('advantages') && (advantage ?? tokenAdvantages) === null) return [];
      const { promptIds, completionIds, samplingLogprobs, versions, temperatures } = sample;
      const rated = { reward, rewardParts: null, advantage, tokenAdvantages };
      return {
        ...{ promptIds, completionIds, lossMask, samplingLogprobs, versions, temperatures, ...rated },
        logprobs: sample.extra.behavior_logprobs as Float32Array | undefined,
        // With the sampler's entropy, the learner takes the logprobs for its own.
        entropy: isOnline ? sample.entropy : null,
        temperature: options.temperature,
        estimate: recordEstimate(rated, how),
        group: String(g),
      };
    });
    const isGood = ({ reward }: Experience) =>
      options.minReward === undefined || reaches(reward, options.minReward);
    if (!objective.hasPairs) return usable.filter(isGood);
    return usable.some(isGood) && haveSignal(usable) ? usable : [];
  });
  return all.filter(({ length }) => length > 0);
}

/** `signal` reaches only the first update: once the adapter has changed, the step has to be finished. */
export async function update(
  learner: Learner,
  groups: readonly Experience[][],
  method: Method,
  learningRate: number,
  signal: AbortSignal,
): Promise<StepResult[]> {
  const { options, objective } = method;
  const count = Math.min(options.updates, groups.length);
  const edge = (i: number) => Math.ceil((i * groups.length) / count);
  const results: StepResult[] = [];
  for (let epoch = 0; epoch < options.epochs; epoch++) {
    for (let i = 0; i < count; i++) {
      const batch = groups.slice(edge(i), edge(i + 1));
      const how = await gradientOptions(learner, batch, method, results.length === 0 ? signal : undefined);
      results.push(await learner.step(batch.flat(), objective.objective, { ...how, learningRate }));
    }
  }
  return results;
}

export async function gradientOptions(
  learner: Learner,
  groups: readonly Experience[][],
  { isOnline, objective }: Method,
  signal: AbortSignal | undefined,
): Promise<GradientOptions> {
  const options = { signal, oldPolicy: isOnline ? undefined : ('reference' as const) };
  if (!objective.reads('mismatchedScores')) return options;
  // KTO's reference point: the log-ratio of each completion under the next group's prompt.
  const scores = groups.flatMap((episodes, g) =>
    episodes.map(async ({ promptIds, completionIds, lossMask, temperature, temperatures }) => {
      const other = groups[(g + 1) % groups.length][0].promptIds as TokenIds;
      const fits = other.length + completionIds.length <= learner.engine.model.contextLength;
      const prompt = fits ? other : (promptIds as TokenIds);
      const request = { prompt, completion: completionIds, temperature: temperature ?? 1, signal };
      const [own, reference] = await Promise.all(
        [learner, learner.reference].map((policy) => scoreTokens(policy, request, temperatures)),
      );
      const add = (sum: number, value: number, t: number) =>
        lossMask?.[t] ? sum + value - reference.logprobs[t] : sum;
      return own.logprobs.reduce(add, 0);
    }),
  );
  return { ...options, inputs: { mismatchedScores: Float64Array.from(await Promise.all(scores)) } };
}
