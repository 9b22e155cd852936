import { describe, invalid } from '../errors.js';
import type { Environment, RewardInput } from './define.js';

/** The outcome of one reward call. A failure has an error and a null reward, so it never passes for a 0. */
export interface Verdict {
  reward: number | null;
  /** Before weighting. */
  rewardParts: Record<string, number | null> | null;
  error: string | null;
}

export function failure(error: string): Verdict {
  return { reward: null, rewardParts: null, error };
}

/** Calls the reward function on this thread. Never rejects. */
export async function judge(
  environment: Environment<unknown>,
  input: RewardInput<unknown>,
  signal: AbortSignal,
): Promise<Verdict> {
  let result: unknown;
  try {
    result = await environment.reward({ ...input, signal });
  } catch (error) {
    return failure(`reward threw ${error instanceof Error ? String(error) : describe(error)}`);
  }
  try {
    return toVerdict(result, environment.weights);
  } catch (error) {
    return failure(error instanceof Error ? error.message : describe(error));
  }
}

function toVerdict(result: unknown, weights: Environment['weights'] = {}): Verdict {
  if (Object.prototype.toString.call(result) !== '[object Object]') {
    return { reward: toPoints('reward', result), rewardParts: null, error: null };
  }
  const parts = Object.entries(result as object).map(
    ([name, value]) => [name, toPoints(`reward part '${name}'`, value)] as const,
  );
  let sum: number | null = null;
  for (const [name, points] of parts) {
    if (points !== null) sum = (sum ?? 0) + points * (Object.hasOwn(weights, name) ? weights[name] : 1);
  }
  return { reward: toPoints('reward', sum), rewardParts: Object.fromEntries(parts), error: null };
}

/** Finite means finite in float32, which is what trainers compute in. */
function toPoints(name: string, value: unknown): number | null {
  if (value === null) return null;
  if (typeof value === 'boolean') return Number(value);
  if (typeof value === 'number' && Number.isFinite(Math.fround(value))) return value;
  throw invalid(name, 'a finite number, a boolean or null', value);
}
