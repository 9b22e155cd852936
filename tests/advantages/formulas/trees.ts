import type { Node } from '../batch.js';
import { type Formula, mean, std, sum, whitener } from './plain.js';

/** The scored ones. */
const leavesOf = (node: Node): Node[] =>
  node.children.length > 0 ? node.children.flatMap(leavesOf) : Number.isNaN(node.reward) ? [] : [node];
/** From the root down to the node. */
const pathOf = (node: Node): Node[] => (node.parent ? [...pathOf(node.parent), node] : [node]);
const meanReward = (leaves: Node[]) => mean(leaves.map((leaf) => leaf.reward));
const isLive = (node: Node) => leavesOf(node).length > 0;

export const treeFormulas: Record<string, Formula> = {
  treePo: {
    input: (c) => c.forest,
    variants: [{ weighting: 'leaves' }],
    expected({ nodes }, { weighting = 'equal' }) {
      const leaves = nodes.filter((node) => leavesOf(node)[0] === node);
      const marginOf = (leaf: Node) => {
        const subtrees = pathOf(leaf)
          .map(leavesOf)
          .filter((below, depth) => depth === 0 || below.length > 1);
        const weights = subtrees.map((below) => (weighting === 'leaves' ? below.length : 1));
        return sum(subtrees.map((below, i) => weights[i] * (leaf.reward - meanReward(below)))) / sum(weights);
      };
      const tokensOf = (leaf: Node) =>
        sum(
          pathOf(leaf)
            .slice(1)
            .map((node) => node.length),
        );
      const whiten = whitener(leaves.map((leaf) => ({ value: marginOf(leaf), count: tokensOf(leaf) })));
      return nodes.map((node) => (leaves.includes(node) ? whiten(marginOf(node)) : 0));
    },
  },
  segmentPo: {
    input: ({ forest: { parents, rewards } }) => ({ parents, rewards }),
    variants: [{ divideByStd: true }],
    expected({ nodes }, { divideByStd = false }) {
      const childValues = (node: Node): number[] => node.children.filter(isLive).map(value);
      const value = (node: Node) => (node.children.length > 0 ? mean(childValues(node)) : node.reward);
      return nodes.map((node) => {
        if (!node.parent || !isLive(node)) return 0;
        return (
          (value(node) - value(node.parent)) / (divideByStd ? std(childValues(node.parent), 0) + 1e-8 : 1)
        );
      });
    },
  },
  treeRl: {
    input: (c) => ({ ...c.forest, training: c.training }),
    optional: ['training'],
    expected: ({ nodes }) =>
      nodes.map((target) => {
        const trained = (node: Node) => leavesOf(node).filter((leaf) => leaf.training).length;
        const all = leavesOf(pathOf(target)[0]);
        if (!target.parent || trained(target) === 0 || all.length < 2) return 0;
        const rloo = (leaf: Node) => leaf.reward - meanReward(all.filter((other) => other !== leaf));
        const raw = (node: Node) => mean(leavesOf(node).map(rloo));
        const steps = all.flatMap((leaf) => pathOf(leaf).slice(1));
        const centre =
          sum(steps.map((step) => step.length * raw(step))) / sum(steps.map((step) => step.length));
        const value = (node: Node) => (raw(node) - centre) / Math.sqrt(trained(node));
        const gains = pathOf(target)
          .slice(1)
          .map((step) => value(step) - value(step.parent as Node));
        return value(target) + (gains.findLast((gain) => Math.abs(gain) >= 1e-8) ?? 0);
      }),
  },
};
