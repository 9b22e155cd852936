import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';

/** Checks one option, and fills in its default. */
type Rule<T> = (name: string, value: unknown) => T;
type Rules = Record<string, Rule<unknown>>;
type Values<R extends Rules> = { [Name in keyof R]: ReturnType<R[Name]> };

export type Factory<Options, Made> = ((options?: Partial<Options>) => Made) & {
  /** @internal */
  optionNames: string[];
};

/** A function from options to a strategy, which refuses bad ones at once. */
export function defineStrategy<R extends Rules, Made>(
  rules: R,
  make: (options: Values<R>) => Made,
): Factory<Values<R>, Made> {
  const optionNames = Object.keys(rules);
  const factory = (given: Partial<Values<R>> = {}) => {
    check.options('options', given, optionNames);
    return make(
      Object.fromEntries(optionNames.map((name) => [name, rules[name](name, given[name])])) as Values<R>,
    );
  };
  return Object.assign(factory, { optionNames });
}

export function count(fallback: number, min = 1): Rule<number> {
  return (name, value = fallback) => check.integer(name, value, min);
}

export function number(fallback: number, max = Infinity): Rule<number> {
  return (name, value = fallback) => check.finite(name, value, 0, max);
}

export function share(fallback: number): Rule<number> {
  return number(fallback, 1);
}

export function text(fallback: string): Rule<string> {
  return (name, value = fallback) => check.string(name, value);
}

export function choice<const T extends string>(...choices: T[]): Rule<T> {
  return (name, value = choices[0]) => check.oneOf(name, value, choices);
}

export function list<T>(item: Rule<T>, fallback: readonly T[]): Rule<readonly T[]> {
  return (name, value = fallback) => {
    if (!Array.isArray(value) || value.length === 0) throw invalid(name, 'a non-empty array', value);
    return value.map((each, i) => item(`${name}[${i}]`, each ?? null));
  };
}

/** For a default that depends on the rollout. */
export function optional<T>(rule: Rule<T>): Rule<T | undefined> {
  return (name, value) => (value === undefined ? undefined : rule(name, value));
}
