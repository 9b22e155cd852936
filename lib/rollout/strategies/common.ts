// What the built-in strategies are made of.

import { invalid } from '../../core/errors.js';
import { PASSING_REWARD, reaches } from '../../core/passing.js';
import * as s from '../../core/schema.js';
import type { Frame } from '../dialogue.js';
import type { Episode } from '../episode.js';
import type { AdvanceOptions, Strategy, StrategyContext } from '../strategy.js';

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

/** For one that serves each task alone. */
export function taskStrategy<F extends s.Fields>(
  fields: F,
  run: (context: StrategyContext, options: s.OutputOf<F>) => Promise<Episode[]>,
): Factory<F, Strategy> {
  return defineStrategy(fields, (options) => (context) => run(context, options));
}

export function nonEmptyList(item: s.Schema<number>): s.Schema<readonly number[], number[]> {
  const hasItems = s.check((list: number[]) => list.length > 0, 'a non-empty array');
  return s.pipe(s.list(item, 'a non-empty array'), hasItems);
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
export function advanceAll({ advance }: StrategyContext, episodes: Episode[], options?: AdvanceOptions) {
  return Promise.all(episodes.map((episode) => advance(episode, options)));
}

export function sampleGroup(context: StrategyContext, n: number, frame?: Frame): Promise<Episode[]> {
  const episodes = times(n, () => context.start(frame));
  return advanceAll(context, episodes);
}

export function bySample(episodes: readonly Episode[]): Episode[] {
  return episodes.toSorted((a, b) => a.sample - b.sample);
}

export function pick<T>({ random }: StrategyContext, items: readonly T[]): T {
  return items[Math.floor(random() * items.length)];
}

export function perToken(episode: Episode, name: 'logprobs' | 'entropy'): Float32Array {
  const values = episode[name];
  if (values) return values;
  throw invalid('strategy', `a policy that reports ${name}`, values);
}
