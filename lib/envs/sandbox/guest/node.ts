// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { Assert } from './assert.js';
import type { Inspect } from './inspect.js';

interface Host {
  print(isError: 0 | 1, text: string): void;
  outputBytes: number;
  stop(code: number): void;
  stdin: string;
  inspect: Inspect;
  assert: Assert;
  isMain: boolean;
}

/** Imitates as much of Node as short programs use: the console, standard input and timers. */
export function installNode({ print, outputBytes, stop, stdin, inspect, assert, isMain }: Host) {
  type Listener = (...args: unknown[]) => void;
  // Taken before the program can replace it.
  const slice = Function.prototype.call.bind(String.prototype.slice);
  /** Keeps a huge string out of the host's heap, and replaces NUL, at which the host would stop reading. */
  const write: Host['print'] = (isError, text) =>
    print(isError, slice(text.replaceAll('\0', '\ufffd'), 0, outputBytes + 1));
  const show = (value: unknown) => (typeof value === 'string' ? value : inspect(value));
  const FORMATS: Record<string, (value: unknown) => string> = {
    d: (value) => inspect(typeof value === 'bigint' ? value : Number(value)),
    i: (value) => inspect(typeof value === 'bigint' ? value : Number.parseInt(String(value), 10)),
    f: (value) => inspect(Number.parseFloat(String(value))),
    j: JSON.stringify,
    s: show,
    O: inspect,
  };
  function format(...values: unknown[]): string {
    if (typeof values[0] !== 'string' || values.length === 1) return values.map(show).join(' ');
    const text = (values.shift() as string).replace(/%([difjsO%])/g, (whole, letter) => {
      if (letter === '%') return '%';
      return values.length > 0 ? FORMATS[letter](values.shift()) : whole;
    });
    return [text, ...values.map(show)].join(' ');
  }
  const printer =
    (isError: 0 | 1) =>
    (...values: unknown[]) =>
      write(isError, `${format(...values)}\n`);
  const [log, error] = [printer(0), printer(1)];

  // Timers fire in order, without waiting.
  let timers: { id: number; at: number; action: () => void }[] = [];
  let [now, lastId] = [0, 0];
  function startTimer(action: Listener, ms = 0, ...args: unknown[]): number {
    const timer = { id: ++lastId, at: now + Math.max(Number(ms) || 0, 0), action: () => action(...args) };
    timers.splice(timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
    return timer.id;
  }

  const lines = () => (stdin === '' ? [] : stdin.replace(/\r?\n$/, '').split(/\r?\n/));
  function reader(itemEvent: string, items: string[]) {
    const listeners: [string, Listener][] = [];
    const emit = (event: string, item?: string) => {
      for (const [name, listener] of listeners) if (name === event) listener(item);
    };
    let next = 0;
    const self = {
      on(event: string, listener: Listener) {
        if (listeners.push([event, listener]) === 1) startTimer(flow);
        return self;
      },
      question: (_: string, listener: Listener) => startTimer(() => listener(items[next++])),
      close: () => startTimer(finish),
      setEncoding: () => self,
      resume: () => self,
      async *[Symbol.asyncIterator]() {
        while (next < items.length) yield items[next++];
      },
    };
    function flow() {
      if (next >= items.length) return finish();
      emit(itemEvent, items[next++]);
      startTimer(flow);
    }
    function finish() {
      next = items.length;
      emit('end');
      emit('close');
      listeners.length = 0;
    }
    return self;
  }

  const modules: Record<string, unknown> = {
    assert,
    'assert/strict': (assert as { strict?: Assert }).strict,
    util: { inspect, format },
    readline: { createInterface: () => reader('line', lines()) },
    fs: {
      readFileSync(path: unknown) {
        if (path === 0 || path === '/dev/stdin') return stdin;
        throw new Error(`ENOENT: no such file, open ${inspect(path)}`);
      },
    },
  };
  const module = { exports: {} };

  let seed = 1;
  Math.random = () => {
    seed = (seed + 0x9e3779b9) | 0;
    let bits = Math.imul(seed ^ (seed >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };

  Object.assign(globalThis, {
    console: {
      ...{ log, info: log, debug: log, error, warn: error },
      assert: (holds: unknown, ...values: unknown[]) => void (holds || error('Assertion failed', ...values)),
    },
    process: {
      argv: ['node', 'main.js'],
      env: {},
      stdin: Object.assign(reader('data', stdin === '' ? [] : [stdin]), { fd: 0 }),
      stdout: { write: (text: unknown) => write(0, String(text)) },
      stderr: { write: (text: unknown) => write(1, String(text)) },
      exit(code = 0) {
        stop(code);
        throw new Error('exit');
      },
    },
    require(name: string): unknown {
      const plain = name.replace(/^node:/, '');
      if (Object.hasOwn(modules, plain)) return modules[plain];
      throw new Error(`Cannot find module '${name}'`);
    },
    module,
    exports: module.exports,
    // The bundler would rename a local function that shadows a global, and a program can print the name.
    setTimeout: (action: Listener, ...rest: [number?, ...unknown[]]) => startTimer(action, ...rest),
    setImmediate: (action: Listener) => startTimer(action),
    clearTimeout(id: number) {
      timers = timers.filter((timer) => timer.id !== id);
    },
  });
  Object.assign(Reflect.get(globalThis, 'require'), { main: isMain ? module : undefined });

  return {
    runPreamble(source: string) {
      try {
        // As `var`s in an eval, its names may be declared again by the program.
        // biome-ignore lint/security/noGlobalEval: this is the sandbox's own
        globalThis.eval(
          source.replace(/^(const|let) /gm, 'var ').replace(/^class ([\w$]+)/gm, ';var $1 = class $1'),
        );
      } catch {}
    },
    nextTimerAt: () => timers[0]?.at ?? -1,
    /** A test and its program have timers of their own, and one clock. */
    setClock(at: number) {
      now = at;
    },
    runNextTimer: () => void timers.shift()?.action(),
    /** Prints the result as a last line of JSON. */
    async printCall(name: string, args: string) {
      const hasMethod = `typeof Solution === 'function' && '${name}' in Solution.prototype`;
      // biome-ignore lint/security/noGlobalEval: this is the sandbox's own
      const call = globalThis.eval(`(..._) => ${hasMethod} ? new Solution().${name}(..._) : ${name}(..._)`);
      const result = (await call(...JSON.parse(args))) ?? null;
      const json = JSON.stringify(result, (_, value) => (typeof value === 'bigint' ? `\0${value}` : value));
      write(0, `\n${json.replace(/"\\u0000(-?\d+)"/g, '$1')}\n`);
      stop(0);
    },
    echo(value: unknown) {
      if (value !== undefined && !(value instanceof Promise)) log(inspect(value));
    },
    report(thrown: unknown) {
      const line = thrown instanceof Error && /main\.js:(\d+)/.exec(thrown.stack ?? '')?.[1];
      // With no memory left for an error, QuickJS throws null.
      error(
        thrown === null ? 'InternalError: out of memory' : show(thrown) + (line ? ` (line ${line})` : ''),
      );
    },
  };
}
