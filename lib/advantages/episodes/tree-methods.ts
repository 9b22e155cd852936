// The estimators that read how a task's episodes branch, or their steps. A list of arrays is per row and token.

import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import * as advantages from '../index.js';
import type { GroupInputs } from './group-inputs.js';
import type { Rated } from './rated.js';
import { Tree } from './tree.js';

type Options = Readonly<Record<string, unknown>>;

export function treeGrpo({ episodes, rows }: GroupInputs, options: Options): Float32Array {
  return advantages.treeGrpo({ ...rows, trees: new Tree(episodes).origins }, options);
}

export function treePo({ episodes }: GroupInputs, options: Options): Float32Array {
  const { parents, rewards, lengths, leaves } = new Tree(episodes);
  const perNode = advantages.treePo({ parents, rewards, lengths }, options);
  return Float32Array.from(leaves, (leaf) => perNode[leaf]);
}

export function treeRl({ episodes }: GroupInputs, options: Options): Float32Array[] {
  const tree = new Tree(episodes);
  const { parents, rewards, lengths } = tree;
  return tree.spread(advantages.treeRl({ parents, rewards, lengths }, options), false);
}

export function segmentPo({ episodes }: GroupInputs, { split = false, ...options }: Options): Float32Array[] {
  const tree = new Tree(episodes);
  const { parents, rewards } = tree;
  return tree.spread(advantages.segmentPo({ parents, rewards }, options), check.boolean('split', split));
}

/** A row without a parent is a chain. Its forks only estimate the values at its cuts, and get 0 themselves. */
export function segmentPoChain({ episodes }: GroupInputs, options: Options): Float32Array[] {
  check.options('advantageOptions', options, []);
  const atStart = meanReward(episodes.filter(({ parent }) => parent === null));
  return episodes.map(({ sample, parent, reward, lossMask: { length } }) => {
    if (parent !== null) return new Float32Array(length);
    const forks = episodes.filter((other) => other.parent === sample && other.reward !== null);
    const cuts = [...new Set(forks.map(({ forkAt }) => forkAt as number))].sort((a, b) => a - b);
    const values = cuts.map((cut) => meanReward(forks.filter(({ forkAt }) => forkAt === cut)));
    const perSegment = advantages.segmentPoChain({
      rewards: Float64Array.from([...cuts.map(() => 0), reward ?? NaN]),
      startValues: Float64Array.from([atStart, ...values]),
      endValues: Float64Array.from([...values, 0]),
    });
    return inSegments(length, cuts, perSegment);
  });
}

/** For the rows of `strategies.brpo`. Thinking gets BRPO's advantage, and a summary GRPO's among those of its cut. */
export function brpo({ episodes, rows }: GroupInputs, options: Options): Float32Array[] {
  const marks = episodes.map(({ progress }) => {
    if (progress?.cut) return progress.cut;
    throw invalid('strategy', "'brpo', for the advantage of that name", 'another');
  });
  const { origins } = new Tree(episodes);
  const traces = [...new Set(origins)];
  const budgets = marks[0]?.budgets ?? 1;
  /** Each row's cut, counted over all the traces. */
  const groups = origins.map((origin, row) => traces.indexOf(origin) * budgets + marks[row].budget);
  const cuts = Array.from({ length: traces.length * budgets }, (_, cut) =>
    [...groups.keys()].filter((row) => groups[row] === cut),
  );
  const thinking = advantages.brpo(
    {
      offsets: Int32Array.from({ length: traces.length + 1 }, (_, trace) => trace * budgets),
      rewards: Float64Array.from(cuts, (cut) => meanReward(cut.map((row) => episodes[row]))),
      groups: new Int32Array(traces.length),
    },
    { priors: Array(budgets).fill(1 / budgets), ...options },
  );

  const summary = advantages.grpo({ rewards: rows.rewards, groups });
  const thoughtEnds = cuts.map(([row]) => marks[row].at);
  return episodes.map(({ lossMask }, row) => {
    const [first, last] = [groups[row] - (groups[row] % budgets), groups[row] + 1];
    return inSegments(lossMask.length, thoughtEnds.slice(first, last), [
      ...thinking.subarray(first, last),
      summary[row],
    ]);
  });
}

/** Steps count as one state when they follow the same reply. What `reward` adds goes to the last step. */
export function gigpo({ episodes }: GroupInputs, options: Options): Float32Array[] {
  const stateIds = new Map<string, number>();
  const offsets = [0];
  const steps = episodes.flatMap(({ turns, reward }) => {
    const own = reward === null ? [] : turns?.length ? turns : [{ reward: 0, messages: [] }];
    const rest = (reward ?? 0) - own.reduce((sum, turn) => sum + (turn.reward ?? 0), 0);
    offsets.push(offsets[offsets.length - 1] + own.length);
    return own.map((turn, i) => {
      const seen =
        i === 0
          ? ''
          : JSON.stringify(own[i - 1].messages, (key, value) => (key === 'tool_call_id' ? 0 : value));
      if (!stateIds.has(seen)) stateIds.set(seen, stateIds.size);
      return {
        state: stateIds.get(seen) as number,
        reward: (turn.reward ?? 0) + (i === own.length - 1 ? rest : 0),
      };
    });
  });
  const perStep = advantages.gigpo(
    {
      offsets: Int32Array.from(offsets),
      rewards: Float64Array.from(steps, ({ reward }) => reward),
      states: Int32Array.from(steps, ({ state }) => state),
      groups: new Int32Array(episodes.length),
    },
    options,
  );
  return episodes.map(({ turns, lossMask }, row) => {
    const starts = (turns ?? []).slice(1).map(({ start }) => start);
    return inSegments(lossMask.length, starts, perStep.subarray(offsets[row], offsets[row + 1]));
  });
}

/** NaN if none has a reward. */
function meanReward(episodes: readonly Rated[]): number {
  const rewards = episodes.flatMap(({ reward }) => reward ?? []);
  return rewards.reduce((sum, reward) => sum + reward, 0) / rewards.length;
}

/** `values[i]` up to `cuts[i]`, and one more from the last cut on. */
function inSegments(length: number, cuts: readonly number[], values: ArrayLike<number>): Float32Array {
  const tokens = new Float32Array(length);
  for (let i = 0; i < values.length; i++) tokens.fill(values[i], cuts[i - 1] ?? 0, cuts[i] ?? length);
  return tokens;
}
