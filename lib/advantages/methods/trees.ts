// Rollouts that branch. Where there are `parents`, a row is a node, and a root stands for the prompt.

import { centre, normalize, whiten, zScore } from '../blocks/normalize.js';
import { atLeaves, groupByRoot, pathSums, ROOT, treeValue } from '../blocks/tree-value.js';
import { overRows } from '../define.js';
import * as input from '../inputs.js';
import { only, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon } from '../options.js';
import * as read from '../readers.js';

/** Only the rewards of leaves are read. */
const forest = { parents: input.parents, rewards: input.nodeRewards };

const belowRoots = (parents: Int32Array, values: Vector) => only(values, (node) => parents[node] !== ROOT);

/** A row is a whole path: GRPO among those of its prompt, plus GRPO among those of its tree. */
export const treeGrpo = overRows('group', {
  inputs: { ...input.grouped, trees: input.trees },
  options: { epsilon },
  formula({ rewards, groups, trees }, { epsilon }) {
    const inTree = zScore(rewards, groups.splitBy(trees.ids), epsilon);
    return zScore(rewards, groups, epsilon).map((inPrompt, row) => inPrompt + inTree[row]);
  },
});

/** Each leaf gets the advantage of its whole path: its mean margin over the subtrees that hold it, whitened. */
export const treePo = overRows('group', {
  inputs: { ...forest, lengths: input.nodeLengths },
  options: { weighting: option.choice('equal', 'leaves') },
  formula({ parents, rewards, lengths }, { weighting }) {
    // Margins ignore a shift, and with this one a tree of equal rewards is all exact zeros.
    const centred = centre(atLeaves(parents, rewards), groupByRoot(parents));
    const { values, leaves } = treeValue(parents, centred, 'leaves');
    const weights = leaves.map((count, node) => {
      if (count < 2 && parents[node] !== ROOT) return 0;
      return weighting === 'leaves' ? count : 1;
    });
    const totals = pathSums(parents, weights);
    const weighted = values.map((value, node) => weights[node] * value);
    const baselines = pathSums(parents, weighted);
    const margins = centred.map((reward, node) => reward - baselines[node] / totals[node]);
    return whiten(margins, pathSums(parents, belowRoots(parents, lengths)));
  },
  adapter: { run: ({ tree }, call) => tree.atLeaves(call()) },
});

/** Segment PO on a tree: a node's value less its parent's, where a value is the mean of the children's. */
export const segmentPo = overRows('group', {
  inputs: forest,
  options: { divideByStd: option.flag(false), epsilon: option.nonNegative(1e-8) },
  formula({ parents, rewards }, { divideByStd, epsilon }) {
    const { values, std } = treeValue(parents, rewards, 'children');
    const ofParent = (perNode: Vector) => perNode.map((_, node) => perNode[parents[node]] ?? NaN);
    const scale = divideByStd ? ofParent(std) : 'none';
    return normalize(values, { baseline: ofParent(values), scale, epsilon });
  },
  adapter: {
    options: { split: option.flag(false) },
    run: ({ tree }, call, { split }) => tree.toTokens(call(), split === true),
  },
});

/** A gain in value below this counts as none. */
const NO_GAIN = 1e-8;

/** A node's value plus its gain over its parent's. `training` marks the leaves to train on; default all. */
export const treeRl = overRows('group', {
  inputs: { ...forest, lengths: input.nodeLengths, training: read.optional(read.flags) },
  formula({ parents, rewards, lengths, training }) {
    const groups = groupByRoot(parents);
    const margins = normalize(atLeaves(parents, rewards), { groups, baseline: 'leave-one-out' });
    const { values: means, leaves } = treeValue(parents, margins, 'leaves');
    const chosen = only(margins, (node) => !training || training[node] > 0);
    const trained = treeValue(parents, chosen, 'leaves').leaves;
    // A node's tokens count once for each path through it.
    const weights = belowRoots(parents, lengths).map((length, node) => length * leaves[node]);
    const values = normalize(means, { groups, weights, scale: trained.map(Math.sqrt) });

    const gains = new Float64Array(parents.length);
    parents.forEach((parent, node) => {
      if (parent === ROOT) return;
      const gain = values[node] - values[parent];
      gains[node] = Math.abs(gain) < NO_GAIN ? gains[parent] : gain;
    });
    const sums = values.map((value, node) => value + gains[node]);
    return only(belowRoots(parents, sums), (node) => trained[node] > 0);
  },
  adapter: { run: ({ tree }, call) => tree.toTokens(call(), false) },
});
