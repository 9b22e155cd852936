// From episodes to the packed batch that an objective reads.

import { badOptions, invalid } from '../core/errors.js';
import { haveSignal } from '../core/passing.js';
import { describeObjective, type LossBatch } from '../kernels/loss/batch.js';
import type { Objective } from '../kernels/loss/objective.js';
import { explainLostSignal, withAdvantages } from './advantages.js';
import { type CheckedEpisode, splitByGroup } from './experience.js';
import type { GradientSettings } from './options.js';
import type { SampledTemperatures } from './sampled-temperatures.js';

/** What an objective takes from its batch. */
export interface Needs {
  reads(input: string): boolean;
  hasPairs: boolean;
}

export interface PackedEpisodes {
  /** Those that are trained on. */
  episodes: readonly CheckedEpisode[];
  /** How many, and their unmasked tokens. */
  size: { episodes: number; tokens: number };
  objective: Objective;
  needs: Needs;
  options: GradientSettings;
  /** Why no update should be made on them, or null. */
  skipped: string | null;
  /** Without what other policies have to supply. */
  batch: LossBatch & { mask: Uint8Array };
  /** Zeros for an episode without. */
  logprobs: Float32Array;
  temperatures: Float32Array;
  /** What the sampler found, if one version of the weights sampled every token. */
  sampled?: { version: number; entropy: Float32Array };
}

export function findNeeds(objective: Objective, inputs: Partial<LossBatch>): Needs {
  const given = ['groups', 'samplingLogprobs', ...Object.keys(inputs).filter((name) => inputs[name])];
  const { reads, pairLists } = describeObjective(objective, given);
  return { reads: (input) => reads.includes(input), hasPairs: pairLists.length > 0 };
}

/** Imitation and preferences are about the model itself, whatever temperature wrote their text. */
export const isTempered = ({ reads }: Needs): boolean => reads('advantages') || reads('oldLogprobs');

/** What one episode lacks is filled in for it alone. An input that no episode has is left out. */
export function packEpisodes(
  given: readonly CheckedEpisode[],
  objective: Objective,
  options: GradientSettings,
  samples: SampledTemperatures,
): PackedEpisodes {
  const { inputs, temperature, advantage, advantageOptions } = options;
  const needs = findNeeds(objective, inputs);
  const wantsAdvantage = needs.reads('advantages') && !inputs.advantages && !inputs.sequenceAdvantages;
  if (!wantsAdvantage && (advantage ?? advantageOptions) !== undefined)
    throw invalid('advantage', 'none, since the objective reads no advantages of the episodes', advantage);
  const rated = wantsAdvantage ? withAdvantages(given, objective, options) : given;
  const episodes = chooseEpisodes(rated, needs, inputs, wantsAdvantage);

  const offsets = new Int32Array(episodes.length + 1);
  for (const [i, { completionIds }] of episodes.entries()) offsets[i + 1] = offsets[i] + completionIds.length;
  const pack = (read: (episode: CheckedEpisode) => ArrayLike<number> | number | null): Float32Array => {
    const values = new Float32Array(offsets[episodes.length]);
    for (const [i, episode] of episodes.entries()) {
      const own = read(episode) ?? 0;
      if (typeof own === 'number') values.fill(own, offsets[i], offsets[i + 1]);
      else values.set(own, offsets[i]);
    }
    return values;
  };
  const labels = new Map(episodes.map(({ group }, i) => [group, i]));
  const mask = Uint8Array.from(pack(({ lossMask }) => lossMask));
  const batch: PackedEpisodes['batch'] = {
    offsets,
    mask,
    groups: Int32Array.from(episodes, ({ group }) => labels.get(group) ?? 0),
    rewards: needs.reads('rewards') ? Float64Array.from(episodes, ({ reward }) => reward ?? NaN) : undefined,
  };
  if (needs.reads('demonstration') && episodes.some(({ versions }) => versions))
    batch.demonstration = pack((episode) => markDemonstration(episode, objective));
  if (wantsAdvantage && episodes.some(({ tokenAdvantages }) => tokenAdvantages))
    batch.advantages = pack(({ tokenAdvantages, advantage }) => tokenAdvantages ?? advantage);
  else if (wantsAdvantage)
    batch.sequenceAdvantages = Float64Array.from(episodes, ({ advantage }) => advantage ?? NaN);
  for (const [name, value] of Object.entries(inputs)) {
    if (name === 'offsets' || name === 'mask')
      throw invalid(`inputs.${name}`, 'none, since the episodes give it', value);
    if (value !== undefined) batch[name] = copyInput(name, value);
  }

  const [version, ...others] = new Set(pack(({ versions }) => versions).filter((_, t) => mask[t]));
  const findTemperatures = (episode: CheckedEpisode) =>
    temperature ?? episode.temperatures ?? (isTempered(needs) ? samples.find(episode) : 1);
  const lostSignal = wantsAdvantage ? explainLostSignal(given, rated) : null;
  const isWhole = episodes.every(({ logprobs, entropy, versions }) => logprobs && entropy && versions);
  return {
    ...{ episodes, batch, objective, needs, options },
    size: { episodes: episodes.length, tokens: mask.reduce((sum, bit) => sum + bit, 0) },
    skipped: episodes.length === 0 ? 'no episode could be trained on' : lostSignal,
    logprobs: pack(({ logprobs }) => logprobs),
    temperatures: pack(findTemperatures).map((value) => value || 1),
    sampled:
      isWhole && others.length === 0 ? { version, entropy: pack(({ entropy }) => entropy) } : undefined,
  };
}

function copyInput<T>(name: string, value: T): T {
  try {
    return structuredClone(value);
  } catch {
    throw invalid(`inputs.${name}`, 'an array or a matrix that still has its memory', value);
  }
}

/**
 * Prefix-RFT's objective picks the most uncertain tokens of the demonstrations, and so does its strategy, which
 * leaves the others scored but masked. Those that are picked already count as any other token.
 */
function markDemonstration(
  { versions, lossMask, logprobs }: CheckedEpisode,
  { name }: Objective,
): Float32Array | null {
  const isPicked =
    name === 'prefixRft' && versions?.some((version, t) => version < 0 && !lossMask[t] && logprobs?.[t]);
  return isPicked ? null : (versions?.map((version) => Number(version < 0)) ?? null);
}

function chooseEpisodes(
  given: readonly CheckedEpisode[],
  needs: Needs,
  inputs: Partial<LossBatch>,
  wantsAdvantage: boolean,
): readonly CheckedEpisode[] {
  const wantsReward = needs.reads('rewards') && !inputs.rewards;
  const lacks = ({ advantage, tokenAdvantages, reward }: CheckedEpisode) =>
    (wantsAdvantage &&
      (advantage ?? tokenAdvantages) == null &&
      'an advantage, or a reward and another in its group') ||
    (wantsReward && reward == null && 'a reward');
  const candidates = given.filter(({ sequence }) => sequence);
  const usable = candidates.filter((episode) => !lacks(episode));
  if (usable.length === 0 && candidates.length > 0) {
    throw badOptions(`episodes: the objective needs ${lacks(candidates[0])}, and none has one`);
  }

  const hasInputs = Object.values(inputs).some((value) => value !== undefined);
  if (hasInputs && usable.length < given.length) {
    const at = given.findIndex((episode, i) => episode !== usable[i]);
    throw badOptions(
      `episodes[${at}] cannot be trained on, and leaving it out would put \`inputs\` out of step`,
    );
  }
  if (!needs.hasPairs || hasInputs) return usable;
  if (given.some(({ isJudged }) => isJudged)) {
    refuseListedPairs(given);
    return pairBestWithWorst(usable);
  }
  if (given.length % 2 === 1)
    throw invalid('episodes', 'rewards, or an even number: chosen, rejected, chosen, ...', given.length);
  // Leaving out half a pair would swap the sides of all the later ones.
  const isUsable = new Set(usable);
  return given.filter((episode, i) => isUsable.has(episode) && isUsable.has(given[i ^ 1]));
}

/** Beside groups with rewards, one without any may be a listed pair or one that could not be scored. */
function refuseListedPairs(episodes: readonly CheckedEpisode[]): void {
  const judged = new Set(episodes.flatMap(({ group, isJudged }) => (isJudged ? group : [])));
  const at = episodes.findIndex(
    ({ group, sequence, omitsReward }, i) =>
      sequence && omitsReward && !judged.has(group) && episodes[i + 1]?.group === group,
  );
  if (at < 0) return;
  throw badOptions(
    `episodes[${at}] has no reward, and others have. Give a listed pair the rewards 1 and 0, or null to leave it out`,
  );
}

/** Of each group whose rewards differ: chosen, rejected, chosen, ... Ties go to the earlier episode. */
function pairBestWithWorst(episodes: readonly CheckedEpisode[]): CheckedEpisode[] {
  const pairs = splitByGroup(episodes.filter(({ reward }) => reward !== null)).map((group) => [
    group.reduce((best, each) => (Number(each.reward) > Number(best.reward) ? each : best)),
    group.reduce((worst, each) => (Number(each.reward) < Number(worst.reward) ? each : worst)),
  ]);
  return pairs.filter(haveSignal).flat();
}
