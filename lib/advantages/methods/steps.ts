// One advantage for each step or segment. `offsets` packs the steps of each episode.

import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import type { Batch, Sample } from '../batch.js';
import { centre, modulate, normalize, scan, zScore } from '../blocks/normalize.js';
import { type Call, overRows, overTokens } from '../define.js';
import * as input from '../inputs.js';
import { packOffsets } from '../math/sequences.js';
import { moments, overall } from '../math/statistics.js';
import { alongside, mean, sum } from '../math/vector.js';
import * as option from '../options.js';
import { epsilon } from '../options.js';
import * as read from '../readers.js';
import { grpo } from './baselines.js';

/** The episode's standing in its group, plus the step's among those of the group that saw the same state. */
export const gigpo = overTokens('group', {
  inputs: { rewards: read.tokenRewards, groups: input.groups, states: read.perToken(read.labels) },
  options: {
    gamma: option.share(0.95),
    stepWeight: option.nonNegative(1),
    divideByStd: option.flag(false),
    epsilon,
  },
  formula({ rewards, groups, states, sequences }, { gamma, stepWeight, divideByStd, epsilon }) {
    const scale = divideByStd ? 'sample' : 'none';
    const byPrompt = sequences.groupTokens(groups);
    const totals = alongside(sequences.spread(moments(rewards, sequences.rows).sum), rewards);
    const episodes = normalize(totals, { groups: byPrompt, scale, epsilon });
    const byState = byPrompt.splitBy(states.ids);
    const steps = normalize(scan(rewards, gamma, sequences), { groups: byState, scale, epsilon });
    return episodes.map((episode, step) => episode + stepWeight * steps[step]);
  },
  adapter: { needs: ['rewards', 'tokens', 'turns'], run: gigpoOfTurns },
});

/** Scales each step's share of GRPO by its confidence, and adds a bonus for a confident next step. */
export const empg = overTokens('batch', {
  inputs: { ...input.grouped, entropy: input.entropy },
  options: { sharpness: option.nonNegative(1), bonus: option.nonNegative(0.05), epsilon },
  formula({ rewards, groups, entropy, sequences }, { sharpness, bonus, epsilon }) {
    const advantages = sequences.spread(zScore(rewards, groups, epsilon));
    const scored = alongside(entropy, advantages);
    const { min, max } = overall(scored);
    const confidence = scored.map((nats) => Math.exp((sharpness * (min - nats)) / (max - min + 1e-8)));
    const { mean } = overall(confidence);
    const next = sequences.next(confidence);
    const modulated = modulate(advantages, {
      multiplier: (step) => confidence[step] / mean,
      bonus: (step) => bonus * next[step],
    });
    return centre(modulated);
  },
  adapter: { needs: ['turns'], run: empgOfTurns },
});

/**
 * For anytime reasoning: a sequence has one step for each thinking budget, rewarded for the answer given
 * there. The baseline moves from the group's return to the sequence's own earlier rewards.
 */
export const brpo = overTokens('group', {
  inputs: { rewards: read.tokenRewards, groups: input.groups },
  options: {
    priors: s.optional(s.list(s.nonNegative, 'an array of numbers'), [0.25, 0.25, 0.25, 0.25]),
    recency: option.positive(2),
  },
  formula({ rewards, groups, sequences }, { priors, recency }) {
    const budgets = new Int32Array(rewards.length);
    const pastMeans = new Float64Array(rewards.length);
    for (let row = 0; row < sequences.count; row++) {
      const steps = sequences.unmasked(row);
      if (steps.length > 0 && steps.length !== priors.length) {
        const expected = `${priors.length} steps in sequence ${row}, one for each of the priors`;
        throw invalid('offsets', expected, steps.length);
      }
      let [mean, weight] = [0, 0];
      steps.forEach((step, budget) => {
        budgets[step] = budget;
        pastMeans[step] = mean;
        weight = weight / recency + 1;
        mean += (rewards[step] - mean) / weight;
      });
    }

    const expected = rewards.map((reward, step) => priors[budgets[step]] * reward);
    const returns = scan(expected, 1, sequences);
    const priorsLeft = priors.map((_, budget) => sum(priors.slice(budget)));
    const againstGroup = centre(returns, sequences.groupTokens(groups).splitBy(budgets));
    return returns.map((toGo, step) => {
      const progress = budgets[step] / priors.length;
      const againstPast = toGo - pastMeans[step] * priorsLeft[budgets[step]];
      return progress * againstPast + (1 - progress) * againstGroup[step];
    });
  },
  adapter: { needs: ['rewards', 'tokens', 'tree', 'cuts'], run: brpoOfCuts },
});

/** Segment PO on a chain. A row is a segment, with Monte Carlo values of the states around it. */
export const segmentPoChain = overRows('group', {
  inputs: { rewards: read.scores, startValues: read.scores, endValues: read.scores },
  formula: ({ rewards, startValues, endValues }) =>
    rewards.map((reward, row) => reward + (endValues[row] - startValues[row])),
  adapter: { needs: ['rewards', 'tokens', 'tree'], run: segmentPoOfChains },
  skipsForks: true,
});

/** Where each turn after the first begins. */
const laterTurns = ({ turns }: Sample) => (turns ?? []).slice(1).map(({ start }) => start);

/** Steps count as one state when they follow the same reply. What `reward` adds goes to the last step. */
function gigpoOfTurns({ samples, groups }: Batch, call: Call): Float32Array[] {
  const steps = samples.map(({ turns, reward }) => {
    if (reward === null) return [];
    const own = turns?.length ? turns : [{ reward: 0, messages: [] }];
    const rest = reward - sum(own.map((turn) => turn.reward ?? 0));
    return own.map((turn, i) => ({
      state: i === 0 ? '' : JSON.stringify(own[i - 1].messages, withoutCallIds),
      reward: (turn.reward ?? 0) + (i === own.length - 1 ? rest : 0),
    }));
  });
  const offsets = packOffsets(steps);
  const rewards = Float64Array.from(steps.flat(), ({ reward }) => reward);
  const perStep = call({ offsets, groups, rewards, states: steps.flat().map(({ state }) => state) });
  return samples.map((sample, row) =>
    inSegments(sample.lossMask.length, laterTurns(sample), perStep.subarray(offsets[row], offsets[row + 1])),
  );
}

const withoutCallIds = (key: string, value: unknown) => (key === 'tool_call_id' ? 0 : value);

/** A step is a turn, and its entropy the mean over the turn's tokens. */
function empgOfTurns(batch: Batch, call: Call): Float32Array[] {
  const { samples, rewards, groups, offsets } = batch;
  const [mask, perToken] = [batch.mask(), batch.reported('entropy')];
  const steps = samples.map((sample, row) => {
    const starts = [0, ...laterTurns(sample)].map((at) => offsets[row] + at);
    const turns = starts.map((start, turn) => ({ start, end: starts[turn + 1] ?? offsets[row + 1] }));
    return turns.filter(({ start, end }) => mask.subarray(start, end).includes(1));
  });
  const entropy = Float64Array.from(steps.flat(), ({ start, end }) =>
    mean(perToken.subarray(start, end).filter((_, t) => mask[start + t])),
  );
  const perStep = call({ rewards, groups, offsets: packOffsets(steps), entropy });
  const spread = new Float32Array(mask.length);
  for (const [i, { start, end }] of steps.flat().entries()) spread.fill(perStep[i], start, end);
  return batch.split(spread);
}

/** For the rows of `strategies.brpo`. Thinking gets BRPO's advantage, and a summary GRPO's among those of its cut. */
function brpoOfCuts({ samples, rewards, tree: { origins } }: Batch, call: Call): Float32Array[] {
  const marks = samples.map(({ progress }) => {
    if (progress?.cut) return progress.cut;
    throw invalid('strategy', "'brpo', for the advantage of that name", 'another');
  });
  const traces = [...new Set(origins)];
  const budgets = marks[0]?.budgets ?? 1;
  /** Each row's cut, counted over all the traces. */
  const groups = origins.map((origin, row) => traces.indexOf(origin) * budgets + marks[row].budget);
  const cuts = Array.from({ length: traces.length * budgets }, (_, cut) =>
    [...groups.keys()].filter((row) => groups[row] === cut),
  );
  const steps = {
    offsets: Int32Array.from({ length: traces.length + 1 }, (_, trace) => trace * budgets),
    rewards: Float64Array.from(cuts, (cut) => meanReward(cut.map((row) => samples[row]))),
    groups: new Int32Array(traces.length),
  };
  const thinking = call(steps, { priors: Array(budgets).fill(1 / budgets) });

  const summary = grpo({ rewards, groups });
  const thoughtEnds = cuts.map(([row]) => marks[row].at);
  return samples.map(({ lossMask }, row) => {
    const [first, last] = [groups[row] - (groups[row] % budgets), groups[row] + 1];
    const values = [...thinking.subarray(first, last), summary[row]];
    return inSegments(lossMask.length, thoughtEnds.slice(first, last), values);
  });
}

/** A row without a parent is a chain. Its forks only estimate the values at its cuts, and get 0 themselves. */
function segmentPoOfChains({ samples }: Batch, call: Call): Float32Array[] {
  const atStart = meanReward(samples.filter(({ parent }) => parent === null));
  return samples.map(({ sample, parent, reward, lossMask: { length } }) => {
    if (parent !== null) return new Float32Array(length);
    const forks = samples.filter((other) => other.parent === sample && other.reward !== null);
    const cuts = [...new Set(forks.map(({ forkAt }) => forkAt as number))].sort((a, b) => a - b);
    const values = cuts.map((cut) => meanReward(forks.filter(({ forkAt }) => forkAt === cut)));
    const perSegment = call({
      rewards: Float64Array.from([...cuts.map(() => 0), reward ?? NaN]),
      startValues: Float64Array.from([atStart, ...values]),
      endValues: Float64Array.from([...values, 0]),
    });
    return inSegments(length, cuts, perSegment);
  });
}

/** NaN if none has a reward. */
const meanReward = (samples: readonly Sample[]) => mean(samples.flatMap(({ reward }) => reward ?? []));

/** `values[i]` up to `cuts[i]`, and one more from the last cut on. */
function inSegments(length: number, cuts: readonly number[], values: ArrayLike<number>): Float32Array {
  const tokens = new Float32Array(length);
  for (let i = 0; i < values.length; i++) tokens.fill(values[i], cuts[i - 1] ?? 0, cuts[i] ?? length);
  return tokens;
}
