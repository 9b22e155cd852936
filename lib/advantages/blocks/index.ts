// `advantages.blocks`: the blocks behind every method, with checked arguments. They give Float64Arrays in
// which NaN still marks an unscored row or a masked token, so that they chain; `finish` ends the chain.
import * as s from '../../core/schema.js';
import { rowBlock, tokenBlock } from '../define.js';
import { Groups } from '../math/groups.js';
import { deviations, moments } from '../math/statistics.js';
import { finish as toAdvantages } from '../math/vector.js';
import * as option from '../options.js';
import * as read from '../readers.js';
import * as normalizing from './normalize.js';
import * as selection from './select.js';
import * as shaping from './shape.js';
import { type SavedTracker, Tracker } from './tracker.js';
import * as tree from './tree-value.js';

const { optional } = read;
const weights = read.numbers({ min: 0, absent: true });

/** Without `groups`, the whole batch is one. */
const groups: read.Reader<read.Labels | undefined, Groups> = (name, value, layout) =>
  value === undefined ? Groups.whole(layout.rows ?? 0) : read.labels(name, value, layout);
const keyed = { values: read.scores, groups };

/** From raw scores to rewards. */
export const shape = {
  combine: rowBlock(
    { parts: read.namedScores },
    {
      reduce: option.choice(...shaping.REDUCTIONS),
      weights: option.weights,
      variancePenalty: option.number(0),
      gate: s.optional(s.string),
    },
    ({ parts }, options) => shaping.combine(parts, options),
  ),
  byLength: rowBlock(
    { rewards: read.scores, lengths: read.counts },
    { curve: s.callback<shaping.LengthCurve>() },
    ({ rewards, lengths }, { curve }) => shaping.byLength(rewards, lengths, curve),
  ),
  klPenalty: tokenBlock(
    { rewards: read.tokenRewards, logprobs: read.tokenValues, refLogprobs: read.tokenValues },
    { coefficient: option.number(0.001) },
    ({ rewards, logprobs, refLogprobs }, { coefficient }) =>
      shaping.klPenalty(rewards, logprobs, refLogprobs, coefficient),
  ),
};

/** For each row: its answer's share of the group, the first row of the group's majority (or -1), and the group's entropy. */
export const consensus = rowBlock(
  { answers: read.answerLabels, groups: read.labels, weights: optional(weights) },
  {},
  ({ answers, groups, weights }) => {
    const { shares, majority, entropy } = shaping.consensus(answers, groups, weights);
    return { shares, majority: groups.ids.map((group) => majority[group]), entropy: groups.spread(entropy) };
  },
);

/** (value - baseline) / (scale + epsilon). The arrays `baselines` and `scales` take the place of the options. */
export const normalize = rowBlock(
  {
    ...keyed,
    scaleGroups: optional(read.labels),
    weights: optional(weights),
    baselines: optional(read.scores),
    scales: optional(read.scores),
  },
  {
    baseline: option.choice(...normalizing.BASELINES),
    scale: option.choice('none', 'sample', 'population'),
    epsilon: option.epsilon,
    varianceEpsilon: option.nonNegative(0),
    virtual: s.optional(s.list(s.number(), 'an array of numbers'), []),
    singleton: option.choice('zero', 'raw'),
  },
  ({ values, baselines, scales, ...keys }, options) => {
    const [baseline, scale] = [baselines ?? options.baseline, scales ?? options.scale];
    return normalizing.normalize(values, { ...keys, ...options, baseline, scale });
  },
);

/** y[t] = deltas[t] + decay * y[t + 1], over the unmasked tokens. `decays` gives each token its own. */
export const scan = tokenBlock(
  { deltas: read.tokenRewards, decays: optional(read.tokenValues), bootstrap: optional(read.finite) },
  { decay: option.number(1) },
  ({ deltas, decays, bootstrap, sequences }, { decay }) =>
    normalizing.scan(deltas, decays ?? decay, sequences, bootstrap),
);

/** value * multiplier + clip(bonus, ±limit * |value|), where the gate holds. */
export const modulate = rowBlock(
  {
    values: read.scores,
    gate: optional(read.flags),
    multipliers: optional(read.scores),
    bonuses: optional(read.scores),
  },
  { limit: s.optional(s.nonNegative) },
  ({ values, gate, multipliers, bonuses }, { limit }) =>
    normalizing.modulate(values, {
      gate: gate && ((i) => gate[i] > 0),
      multiplier: multipliers && ((i) => multipliers[i]),
      bonus: bonuses && ((i) => bonuses[i]),
      limit,
    }),
);

/** For each node: its value, leaf count and deviation, and the sum of `terms` (default: values) down to it. */
export const treeValue = rowBlock(
  { parents: read.nodeParents, rewards: read.scores, terms: optional(read.scores) },
  { over: option.choice('leaves', 'children') },
  ({ parents, rewards, terms }, { over }) => {
    const nodes = tree.treeValue(parents, rewards, over);
    return { ...nodes, pathSums: tree.pathSums(parents, terms ?? nodes.values) };
  },
);

type GroupTest = (group: { count: number; mean: number; std: number; min: number; max: number }) => boolean;

/** From scores to a mask, weights or indices, within each group. */
export const select = {
  where: rowBlock(keyed, { test: s.callback<GroupTest>() }, ({ values, groups }, { test }) => {
    const of = moments(values, groups);
    const passes = Array.from(deviations(of), (std, g) =>
      test({ count: of.count[g], mean: of.mean[g], std, min: of.min[g], max: of.max[g] }),
    );
    return selection.where(values, groups, (group) => passes[group]);
  }),
  top: rowBlock(keyed, { count: option.count(1) }, ({ values, groups }, { count }) =>
    selection.top(values, groups, () => count),
  ),
  topShare: rowBlock(keyed, { share: option.share(0.2) }, ({ values, groups }, { share }) =>
    selection.topShare(values, groups, share),
  ),
  maxVariance: rowBlock(keyed, { count: option.count(2) }, ({ values, groups }, { count }) =>
    selection.maxVariance(values, groups, count),
  ),
  softmax: rowBlock(keyed, { temperature: option.positive(1) }, ({ values, groups }, { temperature }) =>
    selection.softmax(values, groups, temperature),
  ),
  resample: rowBlock({ ...keyed, values: weights }, { seed: option.seed }, ({ values, groups }, { seed }) =>
    selection.resample(values, groups, seed),
  ),
};

/** An empty tracker, or one restored from what `JSON.stringify` made of another, parsed. */
export function tracker(saved?: SavedTracker): Tracker {
  return new Tracker(saved);
}

/** Copies each sequence's value to its unmasked tokens. */
export const toTokens = tokenBlock({ values: read.scores }, {}, ({ values, sequences }) =>
  sequences.spread(values),
);

/** A Float32Array for a loss, with 0 in place of NaN. */
export function finish(values: read.Floats): Float32Array {
  return toAdvantages(read.scores('values', values, { rows: values?.length }));
}
