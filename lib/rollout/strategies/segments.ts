// Trees whose nodes are runs of tokens.
import type { Episode } from '../episode.js';
import type { Strategy, StrategyContext } from '../strategy.js';
import {
  advanceAll,
  branch,
  bySample,
  isOver,
  isPaused,
  perToken,
  pick,
  sampledPositions,
  sampleGroup,
  shareOfMaxTokens,
  times,
} from './common.js';
import { count, defineStrategy, list, optional, share } from './options.js';

/** TreePO: paths grow a segment at a time, and at most double after each, until there are `n` leaves. */
export const treePo = defineStrategy(
  { n: count(16), segmentTokens: optional(count(512)), minRoots: count(2), maxRoots: count(8) },
  ({ n, segmentTokens, minRoots, maxRoots }): Strategy =>
    async (context) => {
      const tokens = segmentTokens ?? shareOfMaxTokens(context, 1 / 14, 7168);
      const roots = minRoots + Math.floor(context.random() * (Math.max(maxRoots - minRoots, 0) + 1));
      const leaves: Episode[] = [];
      let live = times(Math.min(roots, n), () => context.start());
      while (live.length > 0) {
        const grown = await Promise.all(live.map((episode) => growSegment(context, episode, tokens)));
        const paths = grown.filter(isPaused);
        leaves.push(...grown.filter(isOver));
        const width = Math.min(n - leaves.length, 2 * grown.length);
        live = paths.flatMap((path, i) => branch(context, path, Math.ceil((width - i) / paths.length)));
        if (live.length === 0) live = fallBack(context, leaves, n - leaves.length, tokens);
      }
      return bySample(leaves);
    },
);

async function growSegment({ advance }: StrategyContext, episode: Episode, tokens: number): Promise<Episode> {
  const grown = await advance(episode, { tokens });
  const isStuck = isPaused(grown) && isRepetitive(grown.text.slice(episode.text.length));
  return isStuck ? advance(grown, { maxEpisodeTokens: grown.completionIds.length }) : grown;
}

/** Some 32 characters occur 8 times. */
function isRepetitive(text: string): boolean {
  const counts = new Map<string, number>();
  for (let i = 0; i + 32 <= text.length; i++) {
    const piece = text.slice(i, i + 32);
    counts.set(piece, (counts.get(piece) ?? 0) + 1);
    if (counts.get(piece) === 8) return true;
  }
  return false;
}

/** Every path has ended too soon: branch in two where one that ended cleanly began a segment. */
function fallBack(context: StrategyContext, leaves: Episode[], missing: number, tokens: number): Episode[] {
  const clean = leaves.filter(
    (leaf) => leaf.finishReason === 'stop' && sampledPositions(leaf).length > tokens,
  );
  if (clean.length === 0) return times(missing, () => context.start());
  const cuts = clean.flatMap((leaf) => {
    const at = pick(
      context,
      sampledPositions(leaf).filter((_, i) => i > 0 && i % tokens === 0),
    );
    return times(2, () => ({ leaf, at }));
  });
  return cuts.slice(0, missing).map(({ leaf, at }) => context.fork(leaf, at));
}

/** Segment PO's tree: each level branches `widths[level]` ways and writes a segment, and the last runs to the end. */
export const segmentPo = defineStrategy(
  { widths: list(count(6), [6, 6, 6]), segmentTokens: count(30) },
  ({ widths, segmentTokens }): Strategy =>
    async (context) => {
      const leaves: Episode[] = [];
      let live = times(widths[0], () => context.start());
      for (const width of widths.slice(1)) {
        const grown = await advanceAll(context, live, { tokens: segmentTokens });
        leaves.push(...grown.filter(isOver));
        live = grown.filter(isPaused).flatMap((path) => branch(context, path, width));
      }
      return bySample([...leaves, ...(await advanceAll(context, live))]);
    },
);

/** Segment PO's chain: `continuations` from before every few of the uncertain tokens, which estimate the value there. */
export const segmentPoChain = defineStrategy(
  { n: count(8), below: share(0.9), every: count(5), continuations: count(9) },
  ({ n, below, every, continuations }): Strategy =>
    async (context) => {
      const chains = await sampleGroup(context, n);
      const forks = chains.flatMap((chain) => {
        const uncertain = sampledPositions(chain).filter(
          (at) => Math.exp(perToken(chain, 'logprobs')[at]) < below,
        );
        const cuts = uncertain.filter((at, i) => at > 0 && i % every === every - 1);
        return cuts.flatMap((at) => times(continuations, () => context.fork(chain, at)));
      });
      return [...chains, ...(await advanceAll(context, forks))];
    },
);
