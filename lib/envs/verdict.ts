import { invalid } from '../errors.js';
import type { Environment } from './define.js';

export interface Points {
  reward: number | null;
  /** Before weighting. */
  rewardParts: Record<string, number | null> | null;
}

/** The outcome of scoring. A failure has an error and a null reward, so it never passes for a 0. */
export interface Verdict extends Points {
  error: string | null;
}

export function failure(error: string): Verdict {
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
  const weighted = parts.map(([name, value]) =>
    scaled(value, Object.hasOwn(weights, name) ? weights[name] : 1),
  );
  return { reward: toNumber('reward', sumOfKnown(weighted)), rewardParts: Object.fromEntries(parts) };
}

/** An episode's reward: that of its steps, plus the final one where there is any. Parts add up by name. */
export function withSteps(steps: readonly Points[], final: Points | undefined): Verdict {
  const parts = new Map<string, number | null>();
  const add = ({ reward, rewardParts }: Points, unnamed: string) => {
    for (const [name, value] of Object.entries(
      rewardParts ?? (reward === null ? {} : { [unnamed]: reward }),
    )) {
      parts.set(name, sumOfKnown([parts.get(name) ?? null, value]));
    }
  };
  for (const step of steps) add(step, 'steps');
  if (final) add(final, 'reward');
  const all = final ? [...steps, final] : steps;
  return checked({
    reward: final?.reward === null ? null : (sumOfKnown(all.map(({ reward }) => reward)) ?? 0),
    rewardParts: all.some(({ rewardParts }) => rewardParts) ? Object.fromEntries(parts) : null,
  });
}

/** Several rewards as the parts of one. Their own parts are named 'reward.part'. */
export function weightedSum(terms: readonly { name: string; weight: number; verdict: Verdict }[]): Verdict {
  const failed = terms.find(({ verdict }) => verdict.error !== null);
  if (failed) return failure(`${failed.name}: ${failed.verdict.error}`);
  const parts = terms.flatMap(({ name, verdict: { reward, rewardParts } }) =>
    rewardParts
      ? Object.entries(rewardParts).map(([part, value]) => [`${name}.${part}`, value])
      : [[name, reward]],
  );
  return checked({
    reward: sumOfKnown(terms.map(({ weight, verdict }) => scaled(verdict.reward, weight))),
    rewardParts: Object.fromEntries(parts),
  });
}

function checked(points: Points): Verdict {
  const isFinite32 = Number.isFinite(Math.fround(points.reward ?? 0));
  return isFinite32 ? { ...points, error: null } : failure(`the rewards add up to ${points.reward}`);
}

function scaled(value: number | null, weight: number): number | null {
  return value === null ? null : value * weight;
}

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
