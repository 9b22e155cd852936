// Advantages for the episodes of a step that have none, or whose rewards have changed.

import { episodeEstimator, isStale, type Rated } from '../advantages/episodes.js';
import { DEFAULT_ADVANTAGE } from '../advantages/estimator.js';
import { badOptions } from '../core/errors.js';
import { groupBy } from '../core/lists.js';
import { haveSignal } from '../core/passing.js';
import type { Objective } from '../kernels/loss/objective.js';
import { refuseOverlap } from '../objectives/overlaps.js';
import { type CheckedEpisode, splitByGroup } from './experience.js';
import type { GradientOptions } from './options.js';

/** In the same order. A named estimator replaces the advantage of every episode that has a reward. */
export function withAdvantages(
  episodes: readonly CheckedEpisode[],
  objective: Objective,
  { advantage, advantageOptions }: GradientOptions,
): CheckedEpisode[] {
  const isNamed = advantage !== undefined || advantageOptions !== undefined;
  const named = isNamed && { name: advantage ?? DEFAULT_ADVANTAGE, options: advantageOptions ?? {} };
  const estimated = new Map<CheckedEpisode, Rated>();

  for (const group of isNamed ? splitByGroup(episodes) : splitByEstimate(episodes)) {
    const earlier = group.find(({ estimate }) => estimate)?.estimate;
    const { name, options } = named || earlier || { name: DEFAULT_ADVANTAGE, options: {} };
    const isOutdated = isNamed || isStale(group);
    const scored = group.filter(({ reward }) => reward !== null).length;
    // Unless an estimator is named, a group with one reward gets no advantage.
    const mayFill = scored > 1 || earlier !== undefined;
    const due = group.filter(({ reward, estimate, advantage, tokenAdvantages }) => {
      if (reward === null) return isOutdated && estimate !== undefined && scored > 0;
      return isOutdated || (mayFill && (advantage ?? tokenAdvantages) === null);
    });
    // An advantage of 0 may as well be the caller's own.
    const isInUse = (episode: CheckedEpisode) =>
      episode.estimate?.advantage === episode.advantage && episode.advantage !== 0;
    if (due.length > 0 || group.some(isInUse)) refuseOverlap(name, objective);
    if (due.length === 0) continue;
    if (!isNamed && earlier) requireWhole(group, earlier.size);

    const results = episodeEstimator(name, options)(group, earlier?.seed ?? 0);
    const isDue = new Set(due);
    for (const [i, episode] of group.entries()) if (isDue.has(episode)) estimated.set(episode, results[i]);
  }
  return episodes.map((episode) => ({ ...episode, ...estimated.get(episode) }));
}

/** A part of a group has another mean and spread than the whole, so it needs an estimator that was named. */
function requireWhole(group: readonly CheckedEpisode[], size: number): void {
  const given = group.filter(({ estimate }) => estimate?.reward !== null).length;
  if (given >= size) return;
  throw badOptions(
    `episodes[${group[0].index}]: the advantages of its group are out of date, and only ${given} of its ${size} ` +
      'episodes are here. Give the whole group, set each `advantage`, or name an estimator in the option ' +
      '`advantage` to compare just these',
  );
}

/**
 * Why a batch whose rewards differ would teach nothing, or null. Zeros are accepted if an earlier estimate gave them for
 * the same rewards, since it saw each group whole. `rated` is what `withAdvantages` made of `given`.
 */
export function explainLostSignal(
  given: readonly CheckedEpisode[],
  rated: readonly CheckedEpisode[],
): string | null {
  if (rated.some(({ advantage, tokenAdvantages }) => tokenAdvantages?.some(Boolean) ?? advantage))
    return null;
  const scored = given.filter(({ reward }) => reward !== null);
  if (scored.every(({ reward, estimate }) => estimate?.reward === reward)) return null;
  const groups = splitByGroup(scored);
  if (groups.some(haveSignal))
    return "every advantage is 0, though a group's rewards differ; the option `advantage` names an estimator";
  if (groups.length === scored.length && haveSignal(scored))
    return 'every advantage is 0, since no episode has another of its group beside it';
  return null;
}

/** Episodes whose advantages were made apart stay apart, as those of two tasks with one prompt. */
function splitByEstimate(episodes: readonly CheckedEpisode[]): CheckedEpisode[][] {
  const estimated = episodes.filter(({ estimate }) => estimate);
  const seeds = new Map(estimated.map(({ group, estimate }) => [group, estimate?.seed]));
  const key = ({ group, estimate }: CheckedEpisode) => `${estimate?.seed ?? seeds.get(group)} ${group}`;
  return [...groupBy(episodes, key).values()];
}
