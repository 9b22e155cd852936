// Runs inside QuickJS, from its source text: it may use nothing from outside itself.

/** A string, a boolean, null or a finite number stands for itself. Anything else is a list that starts with a tag. */
export type Encoded = string | number | boolean | null | [tag: string, ...rest: unknown[]];
export type Ask = (operation: string, ...args: unknown[]) => unknown;

/** Looks after what is not data. */
export interface Objects {
  /** Whether an object must stay on its side, though its prototype is that of data. */
  stays(value: object): boolean;
  encode(value: unknown): Encoded;
  decode(encoded: unknown[], isRequest: boolean): unknown;
  /** Whether the other side may give data this property. */
  accepts(key: string, value: unknown): boolean;
  perform: Ask;
}

export interface Peer {
  isTest: boolean;
  /** Hands a message to the other side, and gives its reply. Nothing but these strings crosses. */
  send(message: string): string;
  /** Fails the run, in a way that no `catch` can hide. */
  stop(): never;
}

/**
 * One end of the line between a test and its program. Data is copied, and both ends keep their copies under one
 * number, so that it keeps its identity and a change in place is seen on the other side.
 */
export function makeChannel({ isTest, send, stop }: Peer, objects: Objects) {
  // biome-ignore lint/suspicious/noExplicitAny: each kind knows its own type
  type Data = any;
  interface Kind {
    name: string;
    /** What `make` needs. Data is made empty and then filled, so that it may hold itself. */
    shape?(value: Data): unknown[];
    make(...shape: Data[]): object;
    parts(value: Data): unknown[];
    fill(value: Data, parts: Data[]): void;
  }
  interface Link {
    value: object;
    kind: Kind;
    /** Its parts, as the other end has them. */
    known?: unknown[];
    isKnownFrozen?: boolean;
  }
  type Content = [number: number, kind: string, shape: Data[], isFrozen: boolean, parts: Encoded[]];

  /** The size of the data that stays linked between calls: every call looks for changes in all of it. */
  const [LINKED_ITEMS, ITEMS_PER_LINK] = [2000, 20];
  /** A test that has made this many calls is going through inputs, and keeps a tenth as much. */
  const MANY_CALLS = 500;
  const { is, keys, freeze, isFrozen, defineProperty, getPrototypeOf } = Object;
  const { parse, stringify } = JSON;
  const kinds = new Map<object | null, Kind>();
  const links = new Map<number, Link>();
  const numbers = new Map<object, number>();
  let nextNumber = Number(isTest);
  let [depth, calls] = [0, 0];

  function eachPair(parts: Data[], use: (key: Data, item: unknown) => void): void {
    for (let i = 0, half = parts.length / 2; i < half; i++) use(parts[i], parts[half + i]);
  }
  const items = (value: Data) => [...value];
  function addRecord(name: string, prototype: object | null): void {
    kinds.set(prototype, {
      name,
      make: () => Object.create(prototype),
      parts: (value) => [...keys(value), ...Object.values(value)],
      fill(value, parts) {
        for (const key of keys(value)) delete value[key];
        eachPair(parts, (key, item) => {
          if (typeof key !== 'string' || !objects.accepts(key, item)) stop();
          defineProperty(value, key, { value: item, writable: true, enumerable: true, configurable: true });
        });
      },
    });
  }
  function add(type: Data, parts: Kind['parts'], fill: Kind['fill'], shape?: Kind['shape']): void {
    kinds.set(type.prototype, {
      name: type.name,
      make: (...given) => new type(...given),
      parts,
      fill,
      shape,
    });
  }
  addRecord('Object', Object.prototype);
  addRecord('null', null);
  add(Array, items, (list, parts) => {
    list.length = 0;
    for (const item of parts) list.push(item);
  });
  add(Set, items, (set, parts) => {
    set.clear();
    for (const item of parts) set.add(item);
  });
  add(
    Map,
    (map) => [...map.keys(), ...map.values()],
    (map, parts) => {
      map.clear();
      eachPair(parts, (key, item) => map.set(key, item));
    },
  );
  add(
    Date,
    (date) => [date.getTime()],
    (date, [time]) => date.setTime(time),
  );
  add(
    RegExp,
    (pattern) => [pattern.lastIndex],
    (pattern, [index]) => Reflect.set(pattern, 'lastIndex', Number(index)),
    (pattern) => [pattern.source, pattern.flags],
  );
  for (const type of [
    ...[Int8Array, Int16Array, Int32Array, BigInt64Array, Float32Array, Float64Array],
    ...[Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array, BigUint64Array],
  ]) {
    add(
      type,
      items,
      (array, parts) => array.set(parts),
      (array) => [array.length],
    );
  }

  function link(number: number, value: object, kind: Kind): void {
    links.set(number, { value, kind });
    numbers.set(value, number);
  }
  function forget(number: number): void {
    numbers.delete((links.get(number) as Link).value);
    links.delete(number);
  }
  function oldest(reached: Set<number>): number[] {
    let room = ++calls > MANY_CALLS ? LINKED_ITEMS / 10 : LINKED_ITEMS;
    return [...links.keys()].reverse().filter((number) => {
      const size = reached.has(number) ? 0 : ITEMS_PER_LINK + (links.get(number)?.known?.length ?? 0);
      if (size <= room) room -= size;
      else return true;
      return false;
    });
  }
  const differ = (parts: unknown[], known?: unknown[]) =>
    parts.length !== known?.length || parts.some((part, i) => !is(part, known[i]));

  /** `also` is not sent, but changes to it are. */
  function write(operation: string, args: unknown[], also: unknown[]): string {
    const reached = new Set<number>();
    let newLinks = 0;
    function encode(value: unknown): Encoded {
      if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
      if (typeof value === 'number') {
        if (value === 0 && 1 / value < 0) return ['number', '-0'];
        return value - value === 0 ? value : ['number', `${value}`];
      }
      if (typeof value === 'bigint' || value === undefined) return [typeof value, `${value}`];
      if (typeof value !== 'object') return objects.encode(value);
      if (!numbers.has(value)) {
        const kind = !objects.stays(value) && kinds.get(getPrototypeOf(value));
        if (!kind) return objects.encode(value);
        nextNumber += 2;
        newLinks++;
        link(nextNumber, value, kind);
      }
      const number = numbers.get(value) as number;
      reached.add(number);
      return ['link', number];
    }

    const encoded = args.map(encode);
    for (const value of also) if (numbers.has(value as object)) encode(value);
    if (depth === 0) {
      for (const [number, { value, kind, known }] of links) {
        if (known && !reached.has(number) && differ(kind.parts(value), known)) reached.add(number);
      }
    }
    const contents: Content[] = [];
    // The set grows meanwhile. A loop and not recursion, since a linked list may be long.
    for (const number of reached) {
      const found = links.get(number) as Link;
      const { value, kind, known } = found;
      const [parts, linksBefore] = [kind.parts(value), newLinks];
      const encodedParts = parts.map(encode);
      if (newLinks === linksBefore && !differ(parts, known) && isFrozen(value) === found.isKnownFrozen)
        continue;
      contents.push([number, kind.name, kind.shape?.(value) ?? [], isFrozen(value), encodedParts]);
      found.known = parts;
      found.isKnownFrozen = isFrozen(value);
    }
    const forgotten = isTest && depth === 0 ? oldest(reached) : [];
    for (const number of forgotten) forget(number);
    return stringify([operation, encoded, contents, forgotten]);
  }

  function read(message: string, isRequest: boolean): [operation: string, args: unknown[]] {
    function decode(encoded: Encoded): unknown {
      if (typeof encoded !== 'object' || encoded === null) return encoded;
      const [tag, given] = encoded as [string, never];
      if (tag === 'link') return (links.get(given) as Link).value;
      if (tag === 'undefined') return undefined;
      if (tag === 'number') return Number(given);
      return tag === 'bigint' ? BigInt(given) : objects.decode(encoded, isRequest);
    }

    const [operation, args, contents, forgotten]: [string, Encoded[], Content[], number[]] = parse(message);
    if (!isTest) for (const number of forgotten) forget(number);
    for (const [number, name, shape] of contents) {
      if (links.has(number)) continue;
      for (const kind of kinds.values()) {
        if (kind.name !== name) continue;
        link(number, kind.make(...shape), kind);
        break;
      }
    }
    for (const [number, , , mustFreeze, parts] of contents) {
      const found = links.get(number) as Link;
      const { value, kind } = found;
      if (!found.known || !isFrozen(value)) kind.fill(value, parts.map(decode));
      if (mustFreeze) freeze(value);
      found.known = kind.parts(value);
      found.isKnownFrozen = isFrozen(value);
      links.delete(number); // what has just changed is forgotten last
      links.set(number, found);
    }
    return [operation, args.map(decode)];
  }

  function orStop<Result>(action: () => Result): Result {
    try {
      return action();
    } catch {
      return stop();
    }
  }

  return {
    /** Makes data of the instances of a class that both sides have. */
    share: (name: string, prototype: object) => addRecord(`class ${name}`, prototype),

    ask(operation: string, ...args: unknown[]): unknown {
      const [ending, [result]] = orStop(() => {
        const message = write(operation, args, []);
        depth++;
        const reply = send(message);
        depth--;
        return read(reply, false);
      });
      if (ending === 'throw') throw result;
      return result;
    },

    answer(message: string): string {
      const [operation, args] = orStop(() => read(message, true));
      let [ending, result]: [string, unknown] = ['return', undefined];
      depth++;
      try {
        result = objects.perform(operation, ...args);
      } catch (error) {
        // The program could use up the stack or the memory, so that a callback breaks off before its assertion.
        if (isTest && (error === null || error instanceof Reflect.get(globalThis, 'InternalError'))) stop();
        [ending, result] = ['throw', error];
      }
      depth--;
      return orStop(() => write(ending, [result], args));
    },
  };
}
