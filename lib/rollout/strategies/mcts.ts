import * as option from '../../advantages/options.js';
import * as s from '../../core/schema.js';
import type { Episode } from '../episode.js';
import type { StrategyContext } from '../strategy.js';
import { bySample, isOver, isPaused, isSolved, taskStrategy, times } from './common.js';

interface Node {
  /** Undefined at the root. */
  episode?: Episode;
  parent?: Node;
  /** Those that go on, once the node has been expanded. */
  children?: Node[];
  visits: number;
  total: number;
}

const UNVISITED = { visits: 0, total: 0 };

/** rStar-Math's search. A step ends at `stepEnd` or with a turn, and each leaf backs up +1 if solved, else -1. */
export const mcts = taskStrategy(
  {
    iterations: option.count(48),
    children: option.count(12),
    depth: option.count(16),
    exploration: option.nonNegative(2),
    stepEnd: s.optional(s.string, '\n\n'),
  },
  async (context, { iterations, children, depth, exploration, stepEnd }) => {
    const root: Node = { ...UNVISITED };
    const leaves: Episode[] = [];
    for (let iteration = 0; iteration < iterations && isOpen(root); iteration++) {
      let node: Node | undefined = root;
      for (let level = 1; node; level++) {
        if (!node.children) {
          const steps = await expand(context, node, children, { stepEnd, isLast: level === depth });
          for (const leaf of steps.filter(isOver)) backUp(node, leaf);
          leaves.push(...steps.filter(isOver));
          node.children = steps.filter(isPaused).map((episode) => ({ episode, parent: node, ...UNVISITED }));
        }
        node = bestChild(node, exploration);
      }
    }
    return bySample(leaves);
  },
);

/** The distinct next steps. At the last level, one that would go on is cut short. */
async function expand(
  { start, fork, advance }: StrategyContext,
  { episode }: Node,
  width: number,
  { stepEnd, isLast }: { stepEnd: string; isLast: boolean },
): Promise<Episode[]> {
  const steps = times(width, async () => {
    const step = await advance(episode ? fork(episode) : start(), { turns: 1, pauseAt: stepEnd || [] });
    return isLast && isPaused(step) ? advance(step, { maxEpisodeTokens: step.completionIds.length }) : step;
  });
  const lastFirst = (await Promise.all(steps)).reverse(); // so that the first of equal steps stays
  const distinct = new Map(lastFirst.map((step) => [step.completionIds.join(), step]));
  return bySample([...distinct.values()]);
}

function backUp(from: Node, leaf: Episode): void {
  if (leaf.reward === null && leaf.error !== null) return;
  for (let node: Node | undefined = from; node; node = node.parent) {
    node.visits++;
    node.total += isSolved(leaf) ? 1 : -1;
  }
}

/** Whether anything below is still to be sampled. */
function isOpen({ children }: Node): boolean {
  return children?.some(isOpen) ?? true;
}

function bestChild(parent: Node, exploration: number): Node | undefined {
  const open = parent.children?.filter(isOpen) ?? [];
  const bounds = open.map(({ visits, total }) =>
    visits === 0 ? 0 : total / visits + exploration * Math.sqrt(Math.log(parent.visits) / visits),
  );
  return open[bounds.indexOf(Math.max(...bounds))];
}
