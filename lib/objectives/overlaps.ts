import { badOptions } from '../core/errors.js';
import type { Objective } from '../kernels/loss/objective.js';

/** By estimator: the preset that holds the same weighting, and the estimator that is left without it. */
const OVERLAPS = new Map([
  ['aepoAgentic', ['aepoAgentic', 'grpo']],
  ['apoAsymmetric', ['apoAsymmetric', 'grpo']],
  ['rlPlus', ['rlPlus', 'grpo']],
  ['hapoTokenRedistributed', ['hapoToken', 'hapoToken']],
]);

export function refuseOverlap(estimator: string, { name }: Objective): void {
  const [preset, plain] = OVERLAPS.get(estimator) ?? [];
  if (preset === undefined || preset !== name) return;
  throw badOptions(
    `the advantage '${estimator}' and the objective '${name}' would apply one weighting twice; take the advantage '${plain}'`,
  );
}
