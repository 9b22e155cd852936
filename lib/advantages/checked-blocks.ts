// `advantages.blocks`: the blocks behind every method, with checked arguments. They give Float64Arrays in
// which NaN still marks an unscored row or a masked token, so that they chain; `finish` ends the chain.
import * as check from '../core/check.js';
import { consensus as countVotes } from './blocks/consensus.js';
import { modulate as applyModulation } from './blocks/modulate.js';
import { normalize as applyNormalization, BASELINES } from './blocks/normalize.js';
import { scan as scanBackwards } from './blocks/scan.js';
import * as selection from './blocks/select.js';
import * as shaping from './blocks/shape.js';
import { type SavedTracker, Tracker } from './blocks/tracker.js';
import * as tree from './blocks/tree-value.js';
import { Groups } from './core/groups.js';
import { deviations, moments } from './core/statistics.js';
import { finish as toAdvantages, type Vector } from './core/vector.js';
import { overRows, overTokens } from './signature/define.js';
import * as input from './signature/inputs.js';
import * as option from './signature/options.js';

const { optional } = input;
const weights = input.numbers({ min: 0, absent: true });

/** Without `groups`, the whole batch is one. */
const keyed = { values: input.scores, groups: optional(input.groups) };
const groupsOf = (batch: { values: Vector; groups: Groups | undefined }) =>
  batch.groups ?? Groups.whole(batch.values.length);

/** From raw scores to rewards. */
export const shape = {
  combine: overRows(
    { parts: input.parts },
    {
      reduce: option.choice(shaping.REDUCTIONS, 'sum'),
      weights: option.weights,
      variancePenalty: option.number(0),
      gate: option.unset<string>(check.string),
    },
    ({ parts }, options) => shaping.combine(parts, options),
  ),
  byLength: overRows(
    { rewards: input.scores, lengths: input.lengths },
    { curve: option.callback<shaping.LengthCurve>() },
    ({ rewards, lengths }, { curve }) => shaping.byLength(rewards, lengths, curve),
  ),
  klPenalty: overTokens(
    { rewards: input.tokenRewards, logprobs: input.tokenValues, refLogprobs: input.tokenValues },
    { coefficient: option.number(0.001) },
    ({ rewards, logprobs, refLogprobs }, { coefficient }) =>
      shaping.klPenalty(rewards, logprobs, refLogprobs, coefficient),
  ),
};

/** For each row: its answer's share of the group, the first row of the group's majority (or -1), and the group's entropy. */
export const consensus = overRows(
  { answers: input.answers, groups: input.groups, weights: optional(weights) },
  {},
  ({ answers, groups, weights }) => {
    const { shares, majority, entropy } = countVotes(answers, groups, weights);
    return { shares, majority: groups.ids.map((group) => majority[group]), entropy: groups.spread(entropy) };
  },
);

/** (value - baseline) / (scale + epsilon). The arrays `baselines` and `scales` take the place of the options. */
export const normalize = overRows(
  {
    ...keyed,
    scaleGroups: optional(input.groups),
    weights: optional(weights),
    baselines: optional(input.scores),
    scales: optional(input.scores),
  },
  {
    baseline: option.choice(BASELINES, 'mean'),
    scale: option.choice(['none', 'sample', 'population'], 'none'),
    epsilon: option.epsilon,
    varianceEpsilon: option.nonNegative(0),
    virtual: option.list([]),
    singleton: option.choice(['zero', 'raw'], 'zero'),
  },
  ({ values, baselines, scales, ...keys }, { baseline, scale, ...rest }) =>
    applyNormalization(values, { ...keys, ...rest, baseline: baselines ?? baseline, scale: scales ?? scale }),
);

/** y[t] = deltas[t] + decay * y[t + 1], over the unmasked tokens. `decays` gives each token its own. */
export const scan = overTokens(
  { deltas: input.tokenRewards, decays: optional(input.tokenValues), bootstrap: optional(input.finite) },
  { decay: option.number(1) },
  ({ deltas, decays, bootstrap, sequences }, { decay }) =>
    scanBackwards(deltas, decays ?? decay, sequences, bootstrap),
);

/** value * multiplier + clip(bonus, ±limit * |value|), where the gate holds. */
export const modulate = overRows(
  {
    values: input.scores,
    gate: optional(input.flags),
    multipliers: optional(input.scores),
    bonuses: optional(input.scores),
  },
  { limit: option.unset<number>((name, value) => check.finite(name, value, 0)) },
  ({ values, gate, multipliers, bonuses }, { limit }) =>
    applyModulation(values, {
      gate: gate && ((i) => gate[i] > 0),
      multiplier: multipliers && ((i) => multipliers[i]),
      bonus: bonuses && ((i) => bonuses[i]),
      limit,
    }),
);

/** For each node: its value, leaf count and deviation, and the sum of `terms` (default: values) down to it. */
export const treeValue = overRows(
  { parents: input.parents, rewards: input.scores, terms: optional(input.scores) },
  { over: option.choice(['leaves', 'children'], 'leaves') },
  ({ parents, rewards, terms }, { over }) => {
    const nodes = tree.treeValue(parents, rewards, over);
    return { ...nodes, pathSums: tree.pathSums(parents, terms ?? nodes.values) };
  },
);

type GroupTest = (group: { count: number; mean: number; std: number; min: number; max: number }) => boolean;

/** From scores to a mask, weights or indices, within each group. */
export const select = {
  where: overRows(keyed, { test: option.callback<GroupTest>() }, (batch, { test }) => {
    const groups = groupsOf(batch);
    const of = moments(batch.values, groups);
    const passes = Array.from(deviations(of), (std, g) =>
      test({ count: of.count[g], mean: of.mean[g], std, min: of.min[g], max: of.max[g] }),
    );
    return selection.where(batch.values, groups, (group) => passes[group]);
  }),
  top: overRows(keyed, { count: option.count(1) }, (batch, { count }) =>
    selection.top(batch.values, groupsOf(batch), () => count),
  ),
  topShare: overRows(keyed, { share: option.share(0.2) }, (batch, { share }) =>
    selection.topShare(batch.values, groupsOf(batch), share),
  ),
  maxVariance: overRows(keyed, { count: option.count(2) }, (batch, { count }) =>
    selection.maxVariance(batch.values, groupsOf(batch), count),
  ),
  softmax: overRows(keyed, { temperature: option.positive(1) }, (batch, { temperature }) =>
    selection.softmax(batch.values, groupsOf(batch), temperature),
  ),
  resample: overRows({ ...keyed, values: weights }, { seed: option.seed }, (batch, { seed }) =>
    selection.resample(batch.values, groupsOf(batch), seed),
  ),
};

/** An empty tracker, or one restored from what `JSON.stringify` made of another, parsed. */
export function tracker(saved?: SavedTracker): Tracker {
  return new Tracker(saved);
}

/** Copies each sequence's value to its unmasked tokens. */
export const toTokens = overTokens({ values: input.scores }, {}, ({ values, sequences }) =>
  sequences.spread(values),
);

/** A Float32Array for a loss, with 0 in place of NaN. */
export function finish(values: input.Floats): Float32Array {
  return toAdvantages(input.scores('values', values, { rows: undefined }));
}
