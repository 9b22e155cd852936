// When a reward counts as reaching a bound. The report's script uses this too.

/** A sample passes at this reward, unless the user sets another. */
export const PASSING_REWARD = 1;

/** Relative. Sums of parts differ in their last digits: 0.7 + 0.2 + 0.1 is below 1. */
export const REWARD_TOLERANCE = 1e-9;

/** False for null and NaN. The bound as a float32 reaches it too, though that of 0.7 is below 0.7. */
export function reaches(value: number | null | undefined, bound: number): boolean {
  if (value === null || value === undefined) return false;
  return value >= bound - REWARD_TOLERANCE * Math.abs(bound) || (value !== 0 && value === Math.fround(bound));
}

/** Whether the rewards that are there differ by more than rounding. */
export function haveSignal(samples: readonly { reward?: number | null }[]): boolean {
  const best = samples.reduce((most, { reward }) => Math.max(most, reward ?? -Infinity), -Infinity);
  return samples.some(({ reward }) => typeof reward === 'number' && !reaches(reward, best));
}
