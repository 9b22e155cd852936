// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { Assert, Observer } from './assert.js';
import type { findUnsupported } from './unsupported.js';

/** Prepares a test before the program runs, with an `assert` and a `console` that the program cannot reach. */
export function makeTester(
  source: string,
  assertWith: (observer: Observer) => Assert,
  stop: (code: number) => void,
  unsupportedIn: typeof findUnsupported,
) {
  // A right program never reaches `assert.fail()` or `assert(false)`.
  const mentionsAssert = /\bassert\s*(?:\.(?!fail\b)|\((?!false\b))/.test(source);
  const hasUnusedFunction = Array.from(
    source.matchAll(/^(?:(?:async )?function (\w+)|(?:const|let|var) (\w+) *=.*(?:=>|function))/gm),
  ).some(([, declared, assigned]) => source.split(new RegExp(`\\b${declared ?? assigned}\\b`)).length === 2);
  let hasAsserted = false;
  // A failure ends the run at once, or a `catch` or a promise that nobody awaits would hide it.
  const assert = assertWith((holds) => {
    hasAsserted = true;
    if (!holds) stop(1);
  }) as Assert & { strict: Assert };
  const globals = globalThis as unknown as Record<'require' | 'eval', (text: string) => unknown>;
  const { require: load, eval: evaluate } = globals;
  const asserts: Record<string, Assert> = { assert, 'assert/strict': assert.strict };
  for (const name of Object.keys(asserts)) asserts[`node:${name}`] = asserts[name];
  Object.setPrototypeOf(asserts, null);
  const require = (name: string) => asserts[name] ?? load(name);
  const scope = [assert, { ...console, assert }, require, evaluate, source];
  const problem = unsupportedIn(source, require, assert);
  if (problem) return { problem };

  // Through eval where it can be, since that gives the last value, which may be a promise to wait for.
  const AsyncFunction = (async () => {}).constructor;
  const names = 'assert, console, require, eval, testSource';
  let test: (...values: unknown[]) => Promise<unknown>;
  try {
    test = AsyncFunction(names, `{${source}\n}`);
  } catch (error) {
    return { problem: String(error) };
  }
  try {
    Function(source);
    test = AsyncFunction(names, 'await eval(testSource)');
  } catch {} // it awaits at its top level

  return {
    runTest: test.bind(null, ...scope),
    isUnchecked() {
      if (!mentionsAssert || hasAsserted) return false;
      if (!hasUnusedFunction) stop(1); // the program has ignored a callback
      return hasUnusedFunction;
    },
  };
}
