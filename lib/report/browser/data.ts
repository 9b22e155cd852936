// The samples that the page embeds.
import { reaches } from '../../core/passing.js';
import type { PageSamples, Sample, Task } from '../run/samples.js';

export const { tasks, passingReward }: PageSamples = JSON.parse(
  document.getElementById('data')?.textContent ?? '',
);
export const runCount = tasks[0].sides.length;

export const allSamples = ({ sides }: Task): Sample[] => sides.flatMap((side) => side?.samples ?? []);

export function outcome({ reward, error }: Sample): 'pass' | 'fail' | 'unscored' | 'error' {
  if (reward === null) return error === null ? 'unscored' : 'error';
  return reaches(reward, passingReward) ? 'pass' : 'fail';
}

export type Quantity = 'entropy' | 'advantage' | 'logprob';

/** At the tokens that the policy wrote. */
export function sampledValues({ tokens }: Sample, quantity: Quantity): number[] {
  return tokens?.[quantity]?.filter((_, at) => tokens.sampled[at]) ?? [];
}

export function valueAt(sample: Sample, quantity: Quantity, at: number): number | null {
  return sample.tokens?.[quantity]?.[at] ?? (quantity === 'advantage' ? sample.advantage : null);
}
