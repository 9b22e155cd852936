// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { Inspect } from './inspect.js';

export type Assert = (value: unknown, message?: string) => void;
export type Observer = (holds: boolean) => void;

/** The common part of node:assert. `observer` hears of every assertion. */
export function makeAssert(inspect: Inspect, observer?: Observer): Assert {
  type Same = (a: unknown, b: unknown) => boolean;
  const { is, keys, getPrototypeOf, assign } = Object;
  const { isArray } = Array;
  // biome-ignore lint/suspicious/noDoubleEquals: this is what assert.equal means
  const loosely: Same = (a, b) => a == b || is(a, b);
  const isObject = (value: unknown): value is Record<string, unknown> =>
    typeof value === 'object' && value !== null;

  function deeply(a: unknown, b: unknown, same: Same): boolean {
    if (!isObject(a) || !isObject(b)) return !isObject(a) && !isObject(b) && same(a, b);
    if (a === b) return true;
    if (same === is && getPrototypeOf(a) !== getPrototypeOf(b)) return false;
    if (isArray(a) !== isArray(b) || (isArray(a) && a.length !== b.length)) return false;
    for (const kind of [Set, Map, Date, RegExp, Error])
      if (a instanceof kind !== b instanceof kind) return false;
    if (a instanceof Date) return is(+a, +b);
    if (a instanceof RegExp || a instanceof Error) return `${a}` === `${b}`;
    if (a instanceof Set || a instanceof Map) {
      const unmatched = [...(b as unknown as Set<unknown>)];
      for (const item of a) {
        const at = unmatched.findIndex((other) => deeply(item, other, same));
        if (at < 0) return false;
        unmatched.splice(at, 1);
      }
      return unmatched.length === 0;
    }
    // Both lists first, so that a handle does not learn which keys are expected.
    const [names, others] = [keys(a), new Set(keys(b))];
    if (names.length !== others.size || !names.every((name) => others.has(name))) return false;
    return names.every((name) => deeply(a[name], b[name], same));
  }

  function expect(holds: boolean, describe: () => string): void {
    observer?.(holds);
    if (!holds) throw assign(new Error(describe()), { name: 'AssertionError' });
  }
  const comparing = (same: Same, wanted: boolean) => (a: unknown, b: unknown, message?: string) =>
    expect(same(a, b) === wanted, () => message ?? `${inspect(a)} ${wanted ? '!=' : '=='} ${inspect(b)}`);
  const equalities = (same: Same) => ({
    equal: comparing(same, true),
    notEqual: comparing(same, false),
    deepEqual: comparing((a, b) => deeply(a, b, same), true),
    notDeepEqual: comparing((a, b) => deeply(a, b, same), false),
  });
  function matches(error: unknown, expected: unknown): boolean {
    if (expected instanceof RegExp) return expected.test(String(error));
    if (typeof expected === 'function') {
      if (expected.prototype !== undefined && error instanceof expected) return true;
      const isErrorClass = expected === Error || expected.prototype instanceof Error;
      return !isErrorClass && expected.call({}, error) === true;
    }
    if (!isObject(expected)) return true; // a message
    if (!isObject(error)) return false;
    return [...keys(expected), ...(expected instanceof Error ? ['name', 'message'] : [])].every((name) => {
      const [given, wanted] = [error[name], expected[name]];
      return wanted instanceof RegExp && typeof given === 'string'
        ? wanted.test(given)
        : deeply(given, wanted, is);
    });
  }
  function hasThrown(action: () => unknown, expected?: unknown): boolean {
    if (typeof action !== 'function') throw new TypeError(`${inspect(action)} is not a function`);
    try {
      action();
      return false;
    } catch (error) {
      return matches(error, expected);
    }
  }

  const ok: Assert = (value, message) => expect(!!value, () => message ?? `${inspect(value)} is not true`);
  const exact = equalities(is);
  const shared = {
    ok,
    strictEqual: exact.equal,
    notStrictEqual: exact.notEqual,
    deepStrictEqual: exact.deepEqual,
    notDeepStrictEqual: exact.notDeepEqual,
    fail: (message = 'failed') => ok(false, message),
    match: (text: string, pattern: RegExp) =>
      ok(
        typeof text === 'string' && pattern instanceof RegExp && pattern.test(text),
        `no match for ${pattern}`,
      ),
    throws: (action: () => unknown, expected?: unknown) =>
      ok(hasThrown(action, expected), 'the expected error was not thrown'),
    doesNotThrow: (action: () => unknown) => ok(!hasThrown(action), 'something was thrown'),
  };
  const strict = assign(ok.bind(null), shared, exact);
  return assign(ok.bind(null), shared, equalities(loosely), { strict });
}
