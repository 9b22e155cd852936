// Schemas of options with their defaults, for estimators and strategies.
import { PASSING_REWARD } from '../core/passing.js';
import { randomSeed } from '../core/random.js';
import * as s from '../core/schema.js';

export const number = (fallback: number, min?: number, max?: number) =>
  s.optional(s.number(min, max), fallback);
export const nonNegative = (fallback: number) => s.optional(s.nonNegative, fallback);
export const positive = (fallback: number) => s.optional(s.positive, fallback);
export const share = (fallback: number) => s.optional(s.fraction, fallback);
export const count = (fallback: number, min = 1) => s.optional(s.integer(min), fallback);
export const flag = (fallback: boolean) => s.optional(s.boolean, fallback);

/** The first is the default. */
export const choice = <const T extends string>(...choices: T[]) => s.optional(s.oneOf(choices), choices[0]);

/** Factors for reward parts, by name. */
export const weights = s.optional(s.record(s.number()), {});

/** From samples, the default is the seed of their task. */
export const seed = s.optional(s.integer(0), randomSeed);

/** Added to a standard deviation before dividing by it. */
export const epsilon = nonNegative(1e-6);

/** A row is correct when its reward is at least this. */
export const passingReward = number(PASSING_REWARD);
