import { haveSignal } from '../../core/passing.js';
import type { Strategy } from '../strategy.js';
import { sampleGroup } from './common.js';
import { count, defineStrategy } from './options.js';

/** `n` independent samples of the prompt, as in GRPO. */
export const group = defineStrategy(
  { n: count(8) },
  ({ n }): Strategy =>
    (context) =>
      sampleGroup(context, n),
);

/** DAPO's dynamic sampling: a group of equal rewards is sampled afresh, `rounds` times in all, and then dropped. */
export const dapo = defineStrategy(
  { n: count(16, 2), rounds: count(1) },
  ({ n, rounds }): Strategy =>
    async (context) => {
      for (let round = 0; round < rounds; round++) {
        const episodes = await sampleGroup(context, n);
        // A group that failed or was aborted says nothing about its task, and must be seen.
        if (haveSignal(episodes) || episodes.some(({ reward }) => reward === null)) return episodes;
      }
      return [];
    },
);
