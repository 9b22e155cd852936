import * as check from '../check.js';
import { invalid } from '../errors.js';

/** One entry for each sequence. */
export interface GroupedRewards {
  /** NaN marks a sequence that could not be scored. */
  rewards: Float32Array | Float64Array;
  /** Any labels, in any order: sequences with the same label are compared with each other. */
  groups: Int32Array;
  /** In tokens, for the estimators that weigh by length. */
  lengths?: Int32Array;
}

/**
 * (reward - group mean) / (group sample standard deviation + epsilon), computed in float64.
 * Unscored sequences are left out of the statistics. They get exactly 0, as do groups whose rewards are
 * all equal and groups of one.
 */
export function grpo(batch: GroupedRewards, options: { epsilon?: number } = {}): Float32Array {
  const { epsilon = 1e-6 } = check.options('options', options, ['epsilon']);
  check.finite('epsilon', epsilon, 0);
  const { rewards, groups } = copyOf(batch);

  const advantages = new Float32Array(rewards.length);
  for (const members of scoredMembers(rewards, groups)) {
    if (members.every((i) => rewards[i] === rewards[members[0]])) continue;
    const mean = members.reduce((sum, i) => sum + rewards[i], 0) / members.length;
    const squares = members.reduce((sum, i) => sum + (rewards[i] - mean) ** 2, 0);
    const scale = Math.sqrt(squares / (members.length - 1)) + epsilon;
    for (const i of members) advantages[i] = (rewards[i] - mean) / scale;
  }
  return advantages;
}

/** Checks a private copy: shared memory can change under us. */
function copyOf(batch: GroupedRewards): { rewards: Float64Array; groups: Int32Array } {
  const { rewards, groups, lengths } = check.options('batch', batch, ['rewards', 'groups', 'lengths']);
  if (!(rewards instanceof Float32Array || rewards instanceof Float64Array)) {
    throw invalid('rewards', 'a Float32Array or a Float64Array', rewards);
  }
  const checkOnePerReward = (name: string, values: unknown) => {
    if (values instanceof Int32Array && values.length === rewards.length) return;
    throw invalid(name, `an Int32Array(${rewards.length}), one entry for each reward`, values);
  };
  checkOnePerReward('groups', groups);
  if (lengths !== undefined) checkOnePerReward('lengths', lengths);

  const copy = Float64Array.from(rewards);
  const at = copy.findIndex((reward) => Math.abs(Math.fround(reward)) === Infinity);
  if (at >= 0) throw invalid(`rewards[${at}]`, 'a finite float32 value or NaN', copy[at], 'NON_FINITE');
  return { rewards: copy, groups: groups.slice() };
}

/** For each group, the indices of its scored sequences. */
function scoredMembers(rewards: Float64Array, groups: Int32Array): Iterable<number[]> {
  const members = new Map<number, number[]>();
  groups.forEach((group, i) => {
    if (Number.isNaN(rewards[i])) return;
    if (!members.get(group)?.push(i)) members.set(group, [i]);
  });
  return members.values();
}
