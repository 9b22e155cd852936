// Readers of options. Each takes the default, and gives a function that checks a value or fills it in.

import { randomInt } from 'node:crypto';
import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import { PASSING_REWARD } from '../../core/passing.js';

export type Option<T, Out = T> = (name: string, value: T | undefined) => Out;

export function number(fallback: number, min = -Infinity, max = Infinity): Option<number> {
  return (name, value = fallback) => check.finite(name, value, min, max);
}

export const nonNegative = (fallback: number) => number(fallback, 0);
export const share = (fallback: number) => number(fallback, 0, 1);

export function positive(fallback: number): Option<number> {
  return (name, value = fallback) => {
    if (check.finite(name, value) > 0) return value;
    throw invalid(name, 'a number above 0', value);
  };
}

export function count(fallback: number): Option<number> {
  return (name, value = fallback) => check.integer(name, value, 1);
}

export function flag(fallback: boolean): Option<boolean> {
  return (name, value = fallback) => check.boolean(name, value);
}

export function choice<const T extends string>(choices: readonly T[], fallback: NoInfer<T>): Option<T> {
  return (name, value = fallback) => check.oneOf(name, value, choices);
}

export function list(fallback: readonly number[], min = -Infinity): Option<readonly number[]> {
  return (name, value = fallback) => {
    if (!Array.isArray(value)) throw invalid(name, 'an array of numbers', value);
    return Array.from(value, (entry, i) => check.finite(`${name}[${i}]`, entry, min));
  };
}

/** An option that is undefined unless given. */
export function unset<T>(read: (name: string, value: T) => T): Option<T, T | undefined> {
  return (name, value) => (value === undefined ? undefined : read(name, value));
}

/** A function, which has no default. */
export function callback<F extends (...args: never[]) => unknown>(): (name: string, value: F) => F {
  return (name, value) => {
    if (typeof value === 'function') return value;
    throw invalid(name, 'a function', value);
  };
}

/** Factors for reward parts, by name. */
export const weights: Option<Readonly<Record<string, number>>> = (name, value = {}) => {
  const entries = Object.entries(check.options(name, value, Object.keys(value ?? {})));
  return Object.fromEntries(entries.map(([part, weight]) => [part, check.finite(`${name}.${part}`, weight)]));
};

export const seed: Option<number> = (name, value = randomInt(2 ** 32)) => check.integer(name, value, 0);

/** Added to a standard deviation before dividing by it. */
export const epsilon = nonNegative(1e-6);

/** A row is correct when its reward is at least this. */
export const passingReward = number(PASSING_REWARD);
