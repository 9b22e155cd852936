// The presets that the C library has built in, and each choice of their options.
import { type Objective, objectives } from '../../lib/index.js';
import { AGGREGATES, ESTIMATORS, LEVELS } from '../../lib/kernels/loss/objective.js';

export const FAMILY = ['ppo', 'grpo', 'drGrpo', 'dapo', 'rloo', 'gspo', 'gspoToken', 'cispo'] as const;

/** Options that act on the same lines are in one group. A choice is a word, or a range of numbers. */
export const GROUPS: Record<string, readonly string[]>[] = [
  { aggregate: AGGREGATES, maxLength: ['>=1'] },
  { level: LEVELS },
  { clipLow: ['>=0'] },
  { clipHigh: ['>=0'], dualClip: ['>1'] },
  { entropyCoefficient: ['<0', '=0', '>0'] },
  { 'kl.estimator': [...ESTIMATORS, 'exact'], 'kl.coefficient': ['=0', '>0'] },
];

export type Settings = Record<string, string | number>;

export function presetWith(name: (typeof FAMILY)[number], settings: Settings): Objective {
  const options: Record<string, unknown> = {};
  for (const [path, value] of Object.entries(settings)) {
    const [outer, inner] = path.split('.');
    options[outer] = inner ? { ...(options[outer] as object), [inner]: value } : value;
  }
  return objectives[name](options);
}

/** Every way to take one choice, or none, for each option. */
export function combinations(group: (typeof GROUPS)[number]): [string, string | undefined][][] {
  return Object.entries(group).reduce<[string, string | undefined][][]>(
    (ways, [option, choices]) =>
      ways.flatMap((way) => [undefined, ...choices].map((choice) => way.concat([[option, choice]]))),
    [[]],
  );
}
