// Trees whose nodes are an agent's steps: forks begin after a tool's result.

import { mean, sum } from '../../advantages/math/vector.js';
import * as option from '../../advantages/options.js';
import * as s from '../../core/schema.js';
import type { Episode } from '../episode.js';
import type { StrategyContext } from '../strategy.js';
import {
  advanceAll,
  bySample,
  isOver,
  isPaused,
  perToken,
  pick,
  sampleGroup,
  taskStrategy,
  times,
} from './common.js';

const SCORED_TOKENS = 20;
/** The papers divide by the log of their vocabulary, Qwen's. Keeping it keeps the meaning of `weight`. */
const MAX_ENTROPY = Math.log(151_936);

/** How unsure the policy was as it began each turn. */
function turnScores(episode: Episode): number[] {
  return (episode.turns ?? []).map(({ start, end }) => {
    const entropy = perToken(episode, 'entropy').subarray(start, end);
    return sum(entropy.subarray(0, SCORED_TOKENS)) / MAX_ENTROPY;
  });
}

/** `forks` gets the rise in a path's score since its first turn, and the number of rounds in a row that forked. */
async function branchAfterTools(
  context: StrategyContext,
  { n, roots }: { n: number; roots: number },
  forks: (rise: number, streak: number) => boolean,
): Promise<Episode[]> {
  const leaves: Episode[] = [];
  let live = times(Math.min(roots, n), () => context.start());
  for (let streak = 0; live.length > 0; ) {
    const stepped = await advanceAll(context, live, { turns: 1 });
    leaves.push(...stepped.filter(isOver));
    const paths = stepped.filter(isPaused);
    live = [...paths];
    for (const path of paths) {
      const scores = turnScores(path);
      const rise = scores[scores.length - 1] - scores[0];
      if (leaves.length + live.length < n && forks(rise, streak)) live.push(context.fork(path));
    }
    streak = live.length > paths.length ? streak + 1 : 0;
    if (live.length === 0) live = times(n - leaves.length, () => context.start());
  }
  return bySample(leaves);
}

const BRANCHING = {
  n: option.count(16),
  roots: s.optional(s.count),
  probability: option.share(0.5),
  weight: option.nonNegative(0.2),
};

/** ARPO: after a tool's result, a path forks more readily the more its entropy has risen. `roots` default to half. */
export const arpo = taskStrategy(BRANCHING, (context, { n, roots = Math.ceil(n / 2), probability, weight }) =>
  branchAfterTools(context, { n, roots }, (rise) => context.random() - weight * rise <= probability),
);

/** AEPO: ARPO that holds back after rounds of forking. Without `roots`, a probe episode decides their number. */
export const aepo = taskStrategy(BRANCHING, async (context, { n, roots, probability, weight }) => {
  const probes = roots === undefined ? await sampleGroup(context, 1) : [];
  const scores = probes.flatMap(turnScores);
  const fall = scores.length > 0 ? scores[0] - mean(scores) : 0;
  const probed = Math.floor(n / (1 + Math.exp(-0.5 * fall))) + 1;
  const shape = { n: n - probes.length, roots: roots ?? Math.max(probed - probes.length, 1) };
  const forks = (rise: number, streak: number) =>
    (context.random() + weight * rise) * (1 - 0.05 * streak) >= probability;
  return [...probes, ...(await branchAfterTools(context, shape, forks))];
});

/** Tree-GRPO: each chain's tree grows from random steps, and `keep` random leaves of it stay. */
export const treeGrpo = taskStrategy(
  { chains: option.count(2), expansions: option.count(2), rounds: option.count(1), keep: option.count(3) },
  async (context, { chains, expansions, rounds, keep }) => {
    let trees = (await sampleGroup(context, chains)).map((chain) => [chain]);
    for (let round = 0; round < rounds; round++) {
      const growing = trees.map(async (tree) => {
        const nodes = [{ episode: tree[0], at: 0 }, ...tree.flatMap(innerSteps)];
        const picked = times(expansions, () => pick(context, nodes));
        const forks = picked.map(({ episode, at }) => context.fork(episode, at));
        return [...tree, ...(await advanceAll(context, forks))];
      });
      trees = await Promise.all(growing);
    }
    return bySample(trees.flatMap((tree) => shuffled(context, tree).slice(0, keep)));
  },
);

/** Where the episode's own turns begin, the first apart. */
function innerSteps(episode: Episode): { episode: Episode; at: number }[] {
  const own = (episode.turns ?? []).filter(({ start }) => start > (episode.forkAt ?? 0));
  return own.map(({ start }) => ({ episode, at: start }));
}

function shuffled<T>({ random }: StrategyContext, items: readonly T[]): T[] {
  const keyed = items.map((item) => ({ item, key: random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
}
