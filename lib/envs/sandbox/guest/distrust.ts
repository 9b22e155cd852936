// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { Guard } from './handles.js';

/** The program never judges itself: it is not told what its result is compared with. */
export function makeGuard(): Guard {
  /** Methods by which data is compared with what was expected. A result could bring its own. */
  const COMPARISONS = new Set<PropertyKey>([
    ...'includes startsWith endsWith indexOf lastIndexOf localeCompare match search test exec'.split(' '),
    ...'has every some find findIndex findLast forEach equals'.split(' '),
    ...[Symbol.match, Symbol.search, Symbol.replace],
  ]);
  const CONVERSIONS = ['valueOf', 'toString'];
  /** The test has constructed them, or used a method that no data has. So their methods are what it tests. */
  const underTest = new WeakSet<object>();
  const isOfData = (key: PropertyKey) => key in Array.prototype || key in String.prototype;

  return {
    get(handle, key, fetch) {
      if (key === Symbol.hasInstance) return undefined;
      if (underTest.has(handle)) return fetch();
      if (key === Symbol.toPrimitive) {
        return (hint: string) =>
          hint === 'string' || handle instanceof Error ? handle.toString() : Number.NaN;
      }
      const value = fetch();
      if (typeof value !== 'function') return value;
      if (COMPARISONS.has(key)) return undefined;
      if (typeof key === 'string' && !isOfData(key) && !['toJSON', 'then', 'toFixed'].includes(key)) {
        underTest.add(handle);
      }
      return value;
    },
    constructed: (handle) => void underTest.add(handle),
    accepts: (key, value) =>
      typeof value !== 'function' || !(COMPARISONS.has(key) || CONVERSIONS.includes(key)),
    // These would run the program's text on the test's side.
    mayExport: (value) =>
      // biome-ignore lint/security/noGlobalEval: it is only compared
      ![globalThis, globalThis.eval, Function].includes(value as never) &&
      !(typeof value === 'function' && Object.getPrototypeOf(value) === Function),
    // The test's methods stay its own, and so does what a spy records on itself.
    mayChange: (target, key) =>
      typeof target !== 'function' && key !== '__proto__' && typeof Reflect.get(target, key) !== 'function',
  };
}
