// `advantages.blocks`: the blocks behind every method, with checked arguments. They give Float64Arrays in
// which NaN still marks an unscored row or a masked token, so that they chain; `finish` ends the chain.
import * as s from '../../core/schema.js';
import { Groups } from '../math/groups.js';
import { deviations, moments } from '../math/statistics.js';
import { finish as toAdvantages, type Vector } from '../math/vector.js';
import * as option from '../options.js';
import * as read from '../readers.js';
import { rowFunction, tokenFunction } from '../signature.js';
import * as normalizing from './normalize.js';
import * as selection from './select.js';
import * as shaping from './shape.js';
import { type SavedTracker, Tracker } from './tracker.js';
import * as tree from './tree-value.js';

const { optional } = read;
const weights = read.numbers({ min: 0, absent: true });

/** Without `groups`, the whole batch is one. */
const keyed = { values: read.scores, groups: optional(read.labels) };
const groupsOrWhole = (batch: { values: Vector; groups: Groups | undefined }) =>
  batch.groups ?? Groups.whole(batch.values.length);

/** From raw scores to rewards. */
export const shape = {
  combine: rowFunction(
    { parts: read.namedScores },
    {
      reduce: option.choice(...shaping.REDUCTIONS),
      weights: option.weights,
      variancePenalty: option.number(0),
      gate: s.optional(s.string),
    },
    ({ parts }, options) => shaping.combine(parts, options),
  ),
  byLength: rowFunction(
    { rewards: read.scores, lengths: read.counts },
    { curve: s.callback<shaping.LengthCurve>() },
    ({ rewards, lengths }, { curve }) => shaping.byLength(rewards, lengths, curve),
  ),
  klPenalty: tokenFunction(
    { rewards: read.tokenRewards, logprobs: read.tokenValues, refLogprobs: read.tokenValues },
    { coefficient: option.number(0.001) },
    ({ rewards, logprobs, refLogprobs }, { coefficient }) =>
      shaping.klPenalty(rewards, logprobs, refLogprobs, coefficient),
  ),
};

/** For each row: its answer's share of the group, the first row of the group's majority (or -1), and the group's entropy. */
export const consensus = rowFunction(
  { answers: read.answerLabels, groups: read.labels, weights: optional(weights) },
  {},
  ({ answers, groups, weights }) => {
    const { shares, majority, entropy } = shaping.consensus(answers, groups, weights);
    return { shares, majority: groups.ids.map((group) => majority[group]), entropy: groups.spread(entropy) };
  },
);

/** (value - baseline) / (scale + epsilon). The arrays `baselines` and `scales` take the place of the options. */
export const normalize = rowFunction(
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
  ({ values, baselines, scales, ...keys }, { baseline, scale, ...rest }) =>
    normalizing.normalize(values, {
      ...keys,
      ...rest,
      baseline: baselines ?? baseline,
      scale: scales ?? scale,
    }),
);

/** y[t] = deltas[t] + decay * y[t + 1], over the unmasked tokens. `decays` gives each token its own. */
export const scan = tokenFunction(
  { deltas: read.tokenRewards, decays: optional(read.tokenValues), bootstrap: optional(read.finite) },
  { decay: option.number(1) },
  ({ deltas, decays, bootstrap, sequences }, { decay }) =>
    normalizing.scan(deltas, decays ?? decay, sequences, bootstrap),
);

/** value * multiplier + clip(bonus, ±limit * |value|), where the gate holds. */
export const modulate = rowFunction(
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
export const treeValue = rowFunction(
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
  where: rowFunction(keyed, { test: s.callback<GroupTest>() }, (batch, { test }) => {
    const groups = groupsOrWhole(batch);
    const of = moments(batch.values, groups);
    const passes = Array.from(deviations(of), (std, g) =>
      test({ count: of.count[g], mean: of.mean[g], std, min: of.min[g], max: of.max[g] }),
    );
    return selection.where(batch.values, groups, (group) => passes[group]);
  }),
  top: rowFunction(keyed, { count: option.count(1) }, (batch, { count }) =>
    selection.top(batch.values, groupsOrWhole(batch), () => count),
  ),
  topShare: rowFunction(keyed, { share: option.share(0.2) }, (batch, { share }) =>
    selection.topShare(batch.values, groupsOrWhole(batch), share),
  ),
  maxVariance: rowFunction(keyed, { count: option.count(2) }, (batch, { count }) =>
    selection.maxVariance(batch.values, groupsOrWhole(batch), count),
  ),
  softmax: rowFunction(keyed, { temperature: option.positive(1) }, (batch, { temperature }) =>
    selection.softmax(batch.values, groupsOrWhole(batch), temperature),
  ),
  resample: rowFunction({ ...keyed, values: weights }, { seed: option.seed }, (batch, { seed }) =>
    selection.resample(batch.values, groupsOrWhole(batch), seed),
  ),
};

/** An empty tracker, or one restored from what `JSON.stringify` made of another, parsed. */
export function tracker(saved?: SavedTracker): Tracker {
  return new Tracker(saved);
}

/** Copies each sequence's value to its unmasked tokens. */
export const toTokens = tokenFunction({ values: read.scores }, {}, ({ values, sequences }) =>
  sequences.spread(values),
);

/** A Float32Array for a loss, with 0 in place of NaN. */
export function finish(values: read.Floats): Float32Array {
  return toAdvantages(read.scores('values', values, { rows: undefined }));
}
