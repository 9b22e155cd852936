import { reaches } from '../../core/passing.js';
import type { Sample, Side } from './data.js';

export type Outcome = 'pass' | 'fail' | 'unscored' | 'error';

export function outcomeOf({ reward, error }: Sample, passingReward: number): Outcome {
  if (reward === null) return error === null ? 'unscored' : 'error';
  return reaches(reward, passingReward) ? 'pass' : 'fail';
}

/** NaN when there are no values. */
export function mean(values: readonly (number | null)[]): number {
  const present = values.filter((value) => value !== null);
  return present.reduce((sum, value) => sum + value, 0) / present.length;
}

export function meanReward(side: Side | null): number {
  return mean(side?.samples.map(({ reward }) => reward) ?? []);
}

/** The values of the tokens that the policy wrote. */
export function sampledValues({ tokens }: Sample, name: 'entropy' | 'logprob' | 'advantage'): number[] {
  return tokens?.[name]?.filter((_, at) => tokens.sampled[at]) ?? [];
}
