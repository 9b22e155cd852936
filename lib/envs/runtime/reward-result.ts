import { invalid } from '../../core/errors.js';
import { plain } from '../../text/names.js';
import type { Environment } from '../define.js';

export interface Points {
  reward: number | null;
  /** Before weighting. */
  rewardParts: Record<string, number | null> | null;
}

/** The outcome of scoring. A failure has an error and a null reward, so it never passes for a 0. */
export interface RewardResult extends Points {
  error: string | null;
}

export function failedReward(error: string): RewardResult {
  return { reward: null, rewardParts: null, error };
}

/** Checks what an environment gave as a reward, and sums its parts. */
export function toPoints(result: unknown, weights: Environment['weights'] = {}): Points {
  if (Object.prototype.toString.call(result) !== '[object Object]') {
    return { reward: toNumber('reward', result), rewardParts: null };
  }
  const parts = Object.entries(result as object).map(
    ([name, value]) => [name, toNumber(`reward part '${name}'`, value)] as const,
  );
  checkWeights(weights, result as object);
  const weighted = parts.map(([name, value]) =>
    scaled(value, Object.hasOwn(weights, name) ? weights[name] : 1),
  );
  return { reward: toNumber('reward', sumOfKnown(weighted)), rewardParts: Object.fromEntries(parts) };
}

/** A result may leave parts out, so only a weight that all but names an unweighted part is taken for a slip. */
function checkWeights(weights: object, parts: object): void {
  for (const name of Object.keys(weights).filter((key) => !Object.hasOwn(parts, key))) {
    const meant = Object.keys(parts).find((part) => !Object.hasOwn(weights, part) && isSlipFor(name, part));
    if (meant) throw invalid('weights', `'${meant}', the name of a part, with a weight of its own`, name);
  }
}

/** They differ in spelling alone, in one letter, or in the order of two. */
function isSlipFor(...names: [string, string]): boolean {
  let [a, b] = names.map(plain);
  while (a && a[0] === b[0]) [a, b] = [a.slice(1), b.slice(1)];
  while (a && a.at(-1) === b.at(-1)) [a, b] = [a.slice(0, -1), b.slice(0, -1)];
  if (/\d/.test(a + b) || names.some(({ length }) => length < 4)) return false;
  return Math.max(a.length, b.length) <= 1 || (a.length === 2 && b === a[1] + a[0]);
}

/** An episode's reward: that of its steps, plus the final one where there is any. Parts add up by name. */
export function withSteps(steps: readonly Points[], final: Points | undefined): RewardResult {
  const terms = steps.map((step): Term => ['steps', step]);
  const total = added(final ? [...terms, ['reward', final]] : terms);
  return checked({ ...total, reward: final?.reward === null ? null : (total.reward ?? 0) });
}

/** What an episode earned alone, plus what it earned in its group. Either may leave it unscored. */
export function withGroup(alone: RewardResult, inGroup: RewardResult): RewardResult {
  const error = alone.error ?? inGroup.error;
  if (error !== null) return failedReward(error);
  const total = added(Object.entries({ reward: alone, group: inGroup }));
  return checked(alone.reward === null || inGroup.reward === null ? { ...total, reward: null } : total);
}

/** The name is that of its part, should it be a plain number among named ones. */
type Term = [name: string, points: Points];

function added(terms: readonly Term[]): Points {
  const parts = new Map<string, number | null>();
  for (const [unnamed, { reward, rewardParts }] of terms) {
    const own = rewardParts ?? (reward === null ? {} : { [unnamed]: reward });
    for (const [name, value] of Object.entries(own))
      parts.set(name, sumOfKnown([parts.get(name) ?? null, value]));
  }
  return {
    reward: sumOfKnown(terms.map(([, { reward }]) => reward)),
    rewardParts: terms.some(([, { rewardParts }]) => rewardParts) ? Object.fromEntries(parts) : null,
  };
}

/** Several rewards as the parts of one. Their own parts are named 'reward.part'. */
export function weightedSum(
  terms: readonly { name: string; weight: number; result: RewardResult }[],
): RewardResult {
  const failed = terms.find(({ result }) => result.error !== null);
  if (failed) return failedReward(`${failed.name}: ${failed.result.error}`);
  const parts = terms.flatMap(({ name, result: { reward, rewardParts } }) =>
    rewardParts
      ? Object.entries(rewardParts).map(([part, value]) => [`${name}.${part}`, value])
      : [[name, reward]],
  );
  return checked({
    reward: sumOfKnown(terms.map(({ weight, result }) => scaled(result.reward, weight))),
    rewardParts: Object.fromEntries(parts),
  });
}

function checked(points: Points): RewardResult {
  const isFinite32 = Number.isFinite(Math.fround(points.reward ?? 0));
  return isFinite32 ? { ...points, error: null } : failedReward(`the rewards add up to ${points.reward}`);
}

const scaled = (value: number | null, weight: number) => (value === null ? null : value * weight);

function sumOfKnown(values: readonly (number | null)[]): number | null {
  return values.reduce((sum, value) => (value === null ? sum : (sum ?? 0) + value), null);
}

/** Finite means finite in float32, which is what trainers compute in. */
function toNumber(name: string, value: unknown): number | null {
  if (value === null) return null;
  if (typeof value === 'boolean') return Number(value);
  if (typeof value === 'number' && Number.isFinite(Math.fround(value))) return value;
  throw invalid(name, 'a finite number, a boolean or null', value);
}
