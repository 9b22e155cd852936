// Runs inside QuickJS, from its source text: it may use nothing from outside itself.
import type { Ask, Encoded, makeChannel, Objects, Peer } from './channel.js';

/** What the test's side adds, since it does not trust the other. The program's side has none. */
export interface Guard {
  /** Reads a property of a handle. `fetch` asks its owner. */
  get(handle: object, key: PropertyKey, fetch: () => unknown): unknown;
  constructed(handle: object): void;
  mayExport(value: unknown): boolean;
  mayChange(target: object, key: PropertyKey): boolean;
  accepts: Objects['accepts'];
}

export type Connection = ReturnType<typeof connect>;

/** What is not data stays on its side, and the other gets a handle: a proxy that asks its owner. */
export function connect(peer: Peer, channelFor: typeof makeChannel, guard?: Guard) {
  type Target = Record<PropertyKey, unknown> & (new (...args: unknown[]) => object) & (() => unknown);
  const { getPrototypeOf, getOwnPropertyDescriptor: describe, ownKeys } = Reflect;
  const globals = globalThis as unknown as Record<string, Target>;
  const exported: unknown[] = [];
  const imported = new Map<unknown, unknown>();
  /** How each value that has crossed, or that both sides have, is sent. */
  const encodings = new Map<unknown, Encoded>();
  const common = new Map<unknown, unknown>();
  const settlers = new Map<unknown, ((value: unknown) => void)[]>();

  function addCommon(name: string, value: unknown): void {
    common.set(name, value);
    encodings.set(value, ['common', name]);
  }
  const TYPES = 'Object Array Map Set Date RegExp Promise Number String Boolean Error';
  const ERRORS = 'TypeError RangeError SyntaxError ReferenceError URIError AggregateError';
  for (const name of `${TYPES} ${ERRORS}`.split(' ')) {
    addCommon(name, globals[name]);
    addCommon(`${name}.prototype`, globals[name].prototype);
  }
  addCommon('Function.prototype', Function.prototype);
  const ABSENT = Symbol();
  addCommon('absent', ABSENT);

  // Nothing else tells a proxy from plain data.
  const proxies = new WeakSet<object>();
  const PlainProxy = Proxy;
  globalThis.Proxy = new Proxy(Proxy, {
    construct(_, [target, handler]) {
      const proxy = new PlainProxy(target, handler);
      proxies.add(proxy);
      return proxy;
    },
  });

  /** The members of all objects and all functions are left out: each side uses its own. */
  function has(target: object | null, key: PropertyKey): boolean {
    for (
      let at = target;
      at && at !== Object.prototype && at !== Function.prototype;
      at = getPrototypeOf(at)
    ) {
      if (proxies.has(at) || describe(at, key)) return true;
    }
    return false;
  }

  const operations: Record<string, (target: Target, ...given: never[]) => unknown> = {
    apply: (target, self, ...args) => Reflect.apply(target, self, args),
    construct: (target, ...args) => new target(...args),
    get: (target, key) => (has(target, key) ? target[key] : ABSENT),
    has: (target, key) => key in target,
    keys: ownKeys,
    prototype: getPrototypeOf,
    own(target, key) {
      const found = describe(target, key);
      return found && [found.enumerable, 'value' in found, found.value];
    },
    set: (target, key, value) => guard?.mayChange(target, key) !== false && Reflect.set(target, key, value),
    delete: (target, key) => guard?.mayChange(target, key) !== false && Reflect.deleteProperty(target, key),
  };
  Object.setPrototypeOf(operations, null);

  function makeHandle(isFunction: boolean): object {
    // A bound function can be called and constructed, and has no fixed property that a proxy must show.
    const blank = isFunction ? class {}.bind(null) : {};
    let prototype: object | null | undefined;
    function fetch(key: PropertyKey): unknown {
      const value = ask('get', handle, key);
      return value === ABSENT ? Reflect.get(isFunction ? Function.prototype : {}, key, handle) : value;
    }
    const handle: object = new PlainProxy(blank, {
      apply: (_, self, args) => ask('apply', handle, self, ...args),
      construct(_, args, derived) {
        const made = ask('construct', handle, ...args) as object;
        guard?.constructed(made);
        return derived === handle ? made : Object.assign(Object.create(derived.prototype), made);
      },
      get: (_, key) => (guard ? guard.get(handle, key, () => fetch(key)) : fetch(key)),
      set: (_, key, value, receiver) =>
        receiver === handle ? !!ask('set', handle, key, value) : Reflect.set({}, key, value, receiver),
      defineProperty: (_, key, { value }) => !!ask('set', handle, key, value),
      deleteProperty: (_, key) => !!ask('delete', handle, key),
      has: (_, key) => !!ask('has', handle, key),
      ownKeys: () => ask('keys', handle) as string[],
      getOwnPropertyDescriptor(_, key) {
        const found = ask('own', handle, key) as [boolean, boolean, unknown] | undefined;
        if (!found) return undefined;
        const [enumerable, isData, value] = found;
        return {
          enumerable,
          configurable: true,
          ...(isData ? { value, writable: true } : { get: () => fetch(key) }),
        };
      },
      // Asked once, or one error could be of every class that a test tries.
      getPrototypeOf: () => (prototype ??= ask('prototype', handle) as object | null),
      preventExtensions: () => false,
    });
    proxies.add(handle);
    return handle;
  }

  const channel = channelFor(peer, {
    accepts: (key, value) => guard?.accepts(key, value) ?? true,

    stays(value) {
      if (encodings.has(value) || proxies.has(value)) return true;
      if (Array.isArray(value)) return Object.hasOwn(value, 'groups'); // a match, with its index
      if (ArrayBuffer.isView(value)) return false;
      return ownKeys(value).some((key) => {
        const found = describe(value, key) as PropertyDescriptor;
        return typeof key === 'symbol' || !('value' in found) || typeof found.value === 'function';
      });
    },

    encode(value) {
      const known = encodings.get(value);
      if (known) return known;
      if (guard?.mayExport(value) === false) return ['undefined'];
      const description = typeof value === 'symbol' ? value.description : undefined;
      if (description?.startsWith('Symbol.')) return ['well-known', description.slice('Symbol.'.length)];
      const number = exported.push(value) - 1;
      const isPromise = !proxies.has(value as object) && value instanceof Promise;
      if (isPromise) {
        const settle = (index: number) => (result: unknown) => ask('settle', number, index, result);
        value.then(settle(0), settle(1));
      }
      const encoded: Encoded = [isPromise ? 'promise' : typeof value, number, description];
      encodings.set(value, encoded);
      return encoded;
    },

    decode([tag, id, description], isRequest) {
      if (tag === 'yours') return exported[Number(id)];
      if (tag === 'well-known') {
        const found = Reflect.get(Symbol, `${id}`);
        return typeof found === 'symbol' ? found : undefined;
      }
      // Or the program could have a test's callback work on the test's built-in objects.
      if (tag === 'common') return guard && isRequest ? undefined : common.get(id);
      if (!imported.has(id)) {
        let standIn: unknown;
        if (tag === 'promise') standIn = new Promise((...both) => settlers.set(id, both));
        else standIn = tag === 'symbol' ? Symbol(`${description}`) : makeHandle(tag === 'function');
        imported.set(id, standIn);
        encodings.set(standIn, ['yours', id]);
      }
      return imported.get(id);
    },

    perform(operation, target, ...given) {
      if (operation === 'settle') return settlers.get(target)?.[given[0] ? 1 : 0](given[1]);
      if (operation in extra) return extra[operation](target as never, ...(given as never[]));
      const encoded = encodings.get(target) as unknown[] | undefined;
      if (!encoded || exported[encoded[1] as number] !== target) peer.stop();
      // Anything else would be turned into a key twice: for the guard, and for its use.
      const takesKey = !['apply', 'construct'].includes(operation);
      if (takesKey && Object(given[0]) === given[0]) peer.stop();
      return operations[operation](target as Target, ...(given as never[]));
    },
  });
  const ask: Ask = channel.ask;
  /** Further operations of this side. */
  const extra: Record<string, (...given: never[]) => unknown> = Object.create(null);

  return {
    ask,
    extra,
    answer: channel.answer,
    isHandle: (value: unknown) => (encodings.get(value) as unknown[] | undefined)?.[0] === 'yours',
    /** Both sides have a class of this name, from the prompt. Its instances cross as data. */
    share(name: string, type: { prototype: object }) {
      addCommon(`class ${name}`, type);
      channel.share(name, type.prototype);
    },
  };
}

/** The program's side. Nothing here is trusted: the program can change what it relies on. */
export function serveProgram({ extra, share, answer }: Connection) {
  // biome-ignore lint/security/noGlobalEval: only it sees what `let`, `const` and `class` declare
  const evaluate = globalThis.eval;
  const globals = globalThis as unknown as Record<string, Record<string, Record<string, unknown>>>;
  Object.assign(extra, {
    global: (name: string) => evaluate(name),
    defines: (name: string) => evaluate(`typeof ${name}`) !== 'undefined' || name in globals,
    share: (name: string) => share(name, evaluate(name)),
    extensions: (owner: string, ...names: string[]) => names.map((name) => globals[owner].prototype[name]),
    imitate: (owner: string, name: string, value: unknown) => Reflect.set(globals[owner], name, value),
  });
  return { answer };
}
