// Trees whose nodes are runs of tokens.

import * as option from '../../advantages/options.js';
import * as s from '../../core/schema.js';
import type { Episode } from '../episode.js';
import type { StrategyContext } from '../strategy.js';
import {
  advanceAll,
  bySample,
  isOver,
  isPaused,
  nonEmptyList,
  perToken,
  pick,
  sampleGroup,
  taskStrategy,
  times,
} from './common.js';

/** TreePO: paths grow a segment at a time, and at most double after each, until there are `n` leaves. */
export const treePo = taskStrategy(
  {
    n: option.count(16),
    segmentTokens: s.optional(s.count),
    minRoots: option.count(2),
    maxRoots: option.count(8),
  },
  async (context, { n, segmentTokens, minRoots, maxRoots }) => {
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
    const segmentStarts = sampledPositions(leaf).filter((_, i) => i > 0 && i % tokens === 0);
    const at = pick(context, segmentStarts);
    return times(2, () => ({ leaf, at }));
  });
  return cuts.slice(0, missing).map(({ leaf, at }) => context.fork(leaf, at));
}

/** Segment PO's tree: each level branches `widths[level]` ways and writes a segment, and the last runs to the end. */
export const segmentPo = taskStrategy(
  { widths: s.optional(nonEmptyList(s.count), [6, 6, 6]), segmentTokens: option.count(30) },
  async (context, { widths, segmentTokens }) => {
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
export const segmentPoChain = taskStrategy(
  { n: option.count(8), below: option.share(0.9), every: option.count(5), continuations: option.count(9) },
  async (context, { n, below, every, continuations }) => {
    const chains = await sampleGroup(context, n);
    const forks = chains.flatMap((chain) => {
      const isUncertain = (at: number) => Math.exp(perToken(chain, 'logprobs')[at]) < below;
      const uncertain = sampledPositions(chain).filter(isUncertain);
      const cuts = uncertain.filter((at, i) => at > 0 && i % every === every - 1);
      return cuts.flatMap((at) => times(continuations, () => context.fork(chain, at)));
    });
    return [...chains, ...(await advanceAll(context, forks))];
  },
);

/** From here on the reasoning is over, and a fork could only guess again. */
const CONCLUSION = /answer|conclusion/i;

interface Candidate {
  episode: Episode;
  at: number;
  score: number;
}

/** TreeRL's EPTree, and with `by: 'entropy'` ETTRL's: forks before each tree's most uncertain tokens. */
export const treeRl = taskStrategy(
  {
    chains: option.count(6),
    forks: option.count(2),
    branches: option.count(2),
    rounds: option.count(1),
    by: option.choice('surprisal', 'entropy'),
  },
  async (context, { chains, forks, branches, rounds, by }) => {
    const leaves = await sampleGroup(context, chains);
    let trees = leaves.map((chain) => ({ fresh: [chain], candidates: [] as Candidate[] }));
    for (let round = 0; round < rounds; round++) {
      const found = await Promise.all(trees.map(({ fresh }) => findCandidates(context, fresh, by)));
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
async function findCandidates(context: StrategyContext, episodes: Episode[], by: 'surprisal' | 'entropy') {
  const ends = await Promise.all(episodes.map((episode) => reasoningEnd(context, episode)));
  return episodes.flatMap((episode, i) => {
    const scores =
      by === 'entropy' ? perToken(episode, 'entropy') : perToken(episode, 'logprobs').map((value) => -value);
    const own = sampledPositions(episode).filter((at) => at > (episode.forkAt ?? 0) && at < ends[i]);
    return own.map((at): Candidate => ({ episode, at, score: scores[at] }));
  });
}

/** The position after the token of the last turn that completes the first such word. */
async function reasoningEnd({ decode }: StrategyContext, { text, turns, completionIds }: Episode) {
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

const isRising = (list: number[]) => list.every((each, i) => i === 0 || each > list[i - 1]);

/**
 * BRPO: `n` traces of thought are cut at every budget, closed, and summed up in a few answers. The rows are those
 * answers, trace by trace and budget by budget. The budgets default to quarters of `maxTokens`.
 */
export const brpo = taskStrategy(
  {
    n: option.count(8),
    budgets: s.optional(s.pipe(nonEmptyList(s.count), s.check(isRising, 'a rising list'))),
    summaries: option.count(4),
    summaryTokens: option.count(128),
    endOfThinking: s.optional(s.string, '</think>'),
    answerHeading: s.optional(s.string, '\n\n**Final Answer**\n\n'),
  },
  async (context, { n, budgets: given, summaries, summaryTokens, endOfThinking, answerHeading }) => {
    const budgets = given ?? times(4, (i) => shareOfMaxTokens(context, (i + 1) / 4, 8000));
    const tokens = budgets[budgets.length - 1];
    // One token of room, so that the trace pauses at its budget and is not scored.
    const options = { tokens, pauseAt: endOfThinking || [], sampling: { maxTokens: tokens + 1 } };
    const starts = times(n, () => context.start());
    const traces = await advanceAll(context, starts, options);

    async function summarize(trace: Episode, index: number): Promise<Episode> {
      const budget = budgets[index];
      const length = trace.turns?.[0]?.end ?? trace.completionIds.length;
      // A trace that ended its turn is kept without the token that did so.
      const whole = isPaused(trace) && !trace.turns?.length ? length : Math.max(length - 1, 0);
      const isClosed = budget >= length && endOfThinking !== '' && trace.text.includes(endOfThinking);
      const closing = isClosed ? answerHeading : `...\n${endOfThinking}${answerHeading}`;
      const cut = { budget: index, budgets: budgets.length, at: Math.min(budget, whole) };
      const closed = await context.append(context.fork(trace, cut.at), closing);
      const maxTokens = closed.completionIds.length + summaryTokens;
      const summary = await context.advance(closed, { sampling: { maxTokens } });
      return { ...summary, progress: { ...summary.progress, cut } };
    }
    const cuts = traces.flatMap((trace) => budgets.map((_, index) => ({ trace, index })));
    return Promise.all(cuts.flatMap(({ trace, index }) => times(summaries, () => summarize(trace, index))));
  },
);

/** A paused episode and its forks, `width` in all. */
function branch({ fork }: StrategyContext, episode: Episode, width: number): Episode[] {
  return times(width, (i) => (i === 0 ? episode : fork(episode)));
}

function sampledPositions({ lossMask }: Episode): number[] {
  return [...lossMask.keys()].filter((position) => lossMask[position] === 1);
}

/** A share of the rollout's `maxTokens`, for lengths that the papers set in proportion to theirs. */
function shareOfMaxTokens({ sampling }: StrategyContext, share: number, theirs: number): number {
  return Math.max(1, Math.ceil((sampling.maxTokens ?? theirs) * share));
}
