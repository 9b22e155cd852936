// What the built-in strategies are made of.

import { invalid } from '../../core/errors.js';
import { PASSING_REWARD, reaches } from '../../core/passing.js';
import * as s from '../../core/schema.js';
import type { Frame } from '../dialogue.js';
import type { Episode } from '../episode.js';
import type { AdvanceOptions, StrategyContext } from '../strategy.js';

export type Factory<F extends s.Fields, Made> = ((options?: s.InputOf<F>) => Made) & {
  /** @internal */
  optionNames: string[];
};

/** A function from options to a strategy, which refuses bad ones at once. */
export function defineStrategy<F extends s.Fields, Made>(
  fields: F,
  make: (options: s.OutputOf<F>) => Made,
): Factory<F, Made> {
  const factory = (given: unknown = {}) => make(s.parse('options', s.options(fields), given));
  return Object.assign(factory, { optionNames: Object.keys(fields) });
}

export function nonEmptyList(item: s.Schema<number>): s.Schema<readonly number[], number[]> {
  return s.pipe(
    s.list(item, 'a non-empty array'),
    s.check((list) => list.length > 0, 'a non-empty array'),
  );
}

export const isPaused = (episode: Episode): boolean => episode.finishReason === null;
export const isOver = (episode: Episode): boolean => episode.finishReason !== null;
/** As for pass@k. */
export const isSolved = ({ reward }: Episode): boolean => reaches(reward, PASSING_REWARD);
export const isWrong = (episode: Episode): boolean => episode.reward !== null && !isSolved(episode);

export function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

/** One round: every episode advances, and the order stays. */
export function advanceAll(
  { advance }: StrategyContext,
  episodes: readonly Episode[],
  options?: AdvanceOptions,
): Promise<Episode[]> {
  return Promise.all(episodes.map((episode) => advance(episode, options)));
}

export function sampleGroup(context: StrategyContext, n: number, frame?: Frame): Promise<Episode[]> {
  const episodes = times(n, () => context.start(frame));
  return advanceAll(context, episodes);
}

/** A paused episode and its forks, `width` in all. */
export function branch({ fork }: StrategyContext, episode: Episode, width: number): Episode[] {
  return times(width, (i) => (i === 0 ? episode : fork(episode)));
}

export function sampledPositions({ lossMask }: Episode): number[] {
  return [...lossMask.keys()].filter((position) => lossMask[position] === 1);
}

export function bySample(episodes: readonly Episode[]): Episode[] {
  return episodes.toSorted((a, b) => a.sample - b.sample);
}

export function pick<T>({ random }: StrategyContext, items: readonly T[]): T {
  return items[Math.floor(random() * items.length)];
}

export function shuffled<T>({ random }: StrategyContext, items: readonly T[]): T[] {
  const keyed = items.map((item) => ({ item, key: random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
}

export function perToken(episode: Episode, name: 'logprobs' | 'entropy'): Float32Array {
  const values = episode[name];
  if (values) return values;
  throw invalid('strategy', `a policy that reports ${name}`, values);
}

/** A share of the rollout's `maxTokens`, for lengths that the papers set in proportion to theirs. */
export function shareOfMaxTokens({ sampling }: StrategyContext, share: number, theirs: number): number {
  return Math.max(1, Math.ceil((sampling.maxTokens ?? theirs) * share));
}
