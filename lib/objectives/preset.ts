// A preset is a name, its options with their defaults, and the terms that they give.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { AGGREGATES, LEVELS, type Objective, type Term } from '../kernels/loss/objective.js';

/** The default of a number that the caller must give. */
export const REQUIRED = undefined as unknown as number;
/** The default of a number that is off unless given. */
export const OFF = null as number | null;

type Check = (name: string, value: unknown) => unknown;

const number =
  (expected: string, holds: (value: number) => boolean): Check =>
  (name, value) => {
    if (typeof value !== 'number' || !Number.isFinite(value) || !holds(value))
      throw invalid(name, expected, value);
  };
const nonNegative = number('a number of at least 0', (value) => value >= 0);
const positive = number('a number above 0', (value) => value > 0);
const share = number('a number from 0 to 1', (value) => value >= 0 && value <= 1);
const anyNumber = number('a finite number', () => true);
const named = (names: string, checkOne: Check) =>
  names.split(' ').map((name): [string, Check] => [name, checkOne]);

/** An option means the same in every preset. Numbers that are not listed are at least 0. */
const CHECKS = new Map<string, Check>([
  ...named(
    'beta eta gamma lambda temperature tau tauPositive tauNegative maxLength stepSize floor',
    positive,
  ),
  ...named('fraction topEntropy mix probeShare quantile threshold', share),
  ...named('margin logZ anchorValue entropyCoefficient offPolicyThreshold seed', anyNumber),
  ...named('clipLow clipHigh', (name, value) => typeof value === 'string' || nonNegative(name, value)),
  ...named('kl mismatch reject', () => {}), // Checked where they are read.
  ['dualClip', number('a number above 1', (value) => value > 1)],
  ['labelSmoothing', number('a number of at least 0 and below 0.5', (value) => value >= 0 && value < 0.5)],
  ['aggregate', (name, value) => check.oneOf(name, value, AGGREGATES)],
  ['level', (name, value) => check.oneOf(name, value, LEVELS)],
]);

/** Null switches these off, also in a preset that has them on. */
const SWITCHES = ['dualClip', 'kl', 'mismatch', 'reject', 'offPolicyThreshold', 'topEntropy'];

function checkOption(name: string, value: unknown, fallback: unknown): void {
  if (value === null && (fallback === null || SWITCHES.includes(name))) return;
  const byType = { boolean: check.boolean, string: check.string }[typeof fallback as string];
  (CHECKS.get(name) ?? byType ?? nonNegative)(name, value);
}

export type Body = Term | readonly Term[] | Objective;

export function objectiveOf(body: Body): Objective {
  return 'terms' in body ? body : { terms: Array.isArray(body) ? body : [body] };
}

export function preset<Options extends object>(
  name: string,
  defaults: Options,
  build: (options: Options) => Body,
): (options?: Partial<Options>) => Objective {
  return (options = {}) => {
    const keys = Object.keys(defaults) as (keyof Options & string)[];
    check.options<Partial<Options>>(name, options, keys);
    const merged = { ...defaults };
    for (const key of keys) {
      if (options[key] !== undefined) merged[key] = options[key];
      checkOption(key, merged[key], defaults[key]);
    }
    return { name, ...objectiveOf(build(merged)) };
  };
}
