// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { ReadTest } from '../read-test.js';
import type { Assert, Observer } from './assert.js';
import type { Peer } from './channel.js';
import type { Connection, Guard } from './handles.js';

interface Parts {
  peer: Peer;
  assertWith(observer: Observer): Assert;
  guard: Guard;
  connect(guard: Guard): Connection;
}

/** Runs a test in a realm of its own. The program's names reach it through the channel. */
export function makeTester(test: ReadTest, { peer, assertWith, guard, connect }: Parts) {
  // biome-ignore lint/suspicious/noExplicitAny: the realm's globals are of every type
  const globals = globalThis as Record<string, any>;
  const { ask, answer, isHandle, share } = connect(guard);
  let [hasAsserted, hasFailed] = [false, false];
  // A failure ends the run at once, or a `catch` or a promise that nobody awaits would hide it.
  const assert = assertWith((holds) => {
    hasAsserted = true;
    hasFailed ||= !holds; // in case the stack has no room for the next line
    if (!holds) peer.stop();
  }) as Assert & { strict: Assert };
  const { require: load, setTimeout } = globals;
  globals.console.assert = assert;
  globals.assert = assert;
  globals.require = (name: string) => {
    const plain = name.replace(/^node:/, '');
    if (plain === 'assert') return assert;
    return plain === 'assert/strict' ? assert.strict : load(name);
  };

  function unsupported({ modules, assertions, globals: wanted }: ReadTest['needs']): string | undefined {
    for (const name of modules) {
      try {
        globals.require(name);
      } catch {
        return `the sandbox has no module '${name}'`;
      }
    }
    const method = assertions.find((name) => !(name in assert));
    return method
      ? `the sandbox has no assert.${method}`
      : wanted[0] && `the sandbox has no global '${wanted[0]}'`;
  }
  const problem = unsupported(test.needs);
  if (problem) return { problem };
  let run: (watcher: typeof watch) => Promise<unknown>;
  try {
    run = (async () => {}).constructor('$watch', test.source);
  } catch (error) {
    return { problem: String(error) };
  }

  let waiting = 0;
  /** A promise that the test drops must not be rejected, nor be left with its assertions still to come. */
  function watch(result: unknown, mustSettle = true): void {
    if (isHandle(result) || !(result instanceof Promise)) return;
    waiting += Number(mustSettle);
    result.then(() => (waiting -= Number(mustSettle)), peer.stop);
  }
  type Callback = (...args: unknown[]) => unknown;
  const watched = (callback: Callback) =>
    function (this: unknown, ...args: unknown[]) {
      watch(callback.apply(this, args));
    };
  globals.setTimeout = (callback: Callback, ...rest: unknown[]) => setTimeout(watched(callback), ...rest);
  const { forEach } = Array.prototype;
  Array.prototype.forEach = function (callback, self) {
    forEach.call(this, watched(callback as Callback), self);
  };

  function makeHelpers(): Record<string, { prototype?: object } | undefined> {
    try {
      return Function(test.helpers)();
    } catch {
      return {}; // the prompt is no program of its own
    }
  }

  /** The names that are the program's even though this realm has them. */
  function asked(): string[] {
    if (test.entry !== undefined) return [test.entry];
    if (test.free.some((name) => !(name in globals))) return [];
    // A test that names nothing but built-in functions is about one of them, as in `escape('<') === '&lt;'`.
    return test.called.filter((name) => /^(parse|is|(un)?escape|(en|de)code)/.test(name)).slice(0, 1);
  }

  /** An assignment makes the name the test's, so that the program does not see what it holds. */
  function lend(name: string): void {
    const keep = (value: unknown) => Object.defineProperty(globals, name, { value, writable: true });
    function get(): unknown {
      const value = ask('global', name);
      if (typeof value === 'function') keep(value); // which saves a message for each call
      return value;
    }
    Object.defineProperty(globals, name, { configurable: true, get, set: keep });
  }

  /** Methods that the program has added to built-in types, as in "give all arrays a `last()`". */
  function lendExtensions(): void {
    const isNew = (name: string) => ![[], '', 0, assert].some((value) => name in Object(value));
    const names = test.methods.filter((name) => name && isNew(name) && guard.accepts(name, assert));
    if (names.length === 0) return;
    for (const owner of ['Array', 'String', 'Number', 'Function', 'Date']) {
      const found = ask('extensions', owner, ...names) as unknown[];
      for (const [i, name] of names.entries()) {
        const { prototype } = globals[owner];
        if (typeof found[i] !== 'function' || name in prototype) continue;
        Object.defineProperty(prototype, name, { value: found[i], writable: true, configurable: true });
      }
    }
  }

  /** A test that replaces the clock or the random numbers does so for the program too. */
  function shareStubs(owner: string, name: string): void {
    let current = globals[owner][name];
    Object.defineProperty(globals[owner], name, {
      get: () => current,
      set(value) {
        current = value;
        ask('imitate', owner, name, value);
      },
    });
  }

  return {
    answer,
    runTest() {
      const helpers = makeHelpers();
      Object.assign(globals, helpers);
      const own = [...asked(), 'module', 'exports'];
      for (const name of new Set([...test.names, ...asked()])) {
        if ((own.includes(name) || !(name in globals)) && name !== 'arguments' && ask('defines', name))
          lend(name);
      }
      for (const [name, type] of Object.entries(helpers)) {
        if (!/^[A-Z]/.test(name) || !type?.prototype || !ask('defines', name)) continue;
        share(name, type as { prototype: object });
        ask('share', name);
      }
      lendExtensions();
      shareStubs('Math', 'random');
      shareStubs('Date', 'now');
      return run(watch);
    },
    finish() {
      if (hasFailed || waiting > 0 || (test.hasAssertions && !hasAsserted)) peer.stop();
    },
  };
}
