import type { Episode } from '../episode.js';
import type { Strategy, StrategyContext } from '../strategy.js';
import { advanceAll, bySample, perToken, sampledPositions, sampleGroup, times } from './common.js';
import { choice, count, defineStrategy } from './options.js';

/** From here on the reasoning is over, and a fork could only guess again. */
const CONCLUSION = /answer|conclusion/i;

interface Candidate {
  episode: Episode;
  at: number;
  score: number;
}

/** TreeRL's EPTree, and with `by: 'entropy'` ETTRL's: forks before each tree's most uncertain tokens. */
export const treeRl = defineStrategy(
  {
    chains: count(6),
    forks: count(2),
    branches: count(2),
    rounds: count(1),
    by: choice('surprisal', 'entropy'),
  },
  ({ chains, forks, branches, rounds, by }): Strategy =>
    async (context) => {
      const leaves = await sampleGroup(context, chains);
      let trees = leaves.map((chain) => ({ fresh: [chain], candidates: [] as Candidate[] }));
      for (let round = 0; round < rounds; round++) {
        const found = await Promise.all(trees.map(({ fresh }) => candidatesOf(context, fresh, by)));
        const growing = trees.map(async ({ candidates }, i) => {
          const ranked = [...candidates, ...found[i]].sort((a, b) => b.score - a.score);
          const children = ranked
            .slice(0, forks)
            .flatMap(({ episode, at }) => times(branches, () => context.fork(episode, at)));
          return { fresh: await advanceAll(context, children), candidates: ranked.slice(forks) };
        });
        trees = await Promise.all(growing);
        leaves.push(...trees.flatMap(({ fresh }) => fresh));
      }
      return bySample(leaves);
    },
);

/** Each branch's own tokens, without its first. */
async function candidatesOf(
  context: StrategyContext,
  episodes: readonly Episode[],
  by: 'surprisal' | 'entropy',
): Promise<Candidate[]> {
  const ends = await Promise.all(episodes.map((episode) => reasoningEnd(context, episode)));
  return episodes.flatMap((episode, i) => {
    const scores =
      by === 'entropy' ? perToken(episode, 'entropy') : perToken(episode, 'logprobs').map((value) => -value);
    const own = sampledPositions(episode).filter((at) => at > (episode.forkAt ?? 0) && at < ends[i]);
    return own.map((at) => ({ episode, at, score: scores[at] }));
  });
}

/** The position after the token of the last turn that completes the first such word. */
async function reasoningEnd(
  { decode }: StrategyContext,
  { text, turns, completionIds }: Episode,
): Promise<number> {
  if (!CONCLUSION.test(text)) return completionIds.length;
  const start = turns?.at(-1)?.start ?? 0;
  let [low, high] = [start, completionIds.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (CONCLUSION.test(await decode(completionIds.subarray(start, middle)))) high = middle;
    else low = middle;
  }
  return high;
}
