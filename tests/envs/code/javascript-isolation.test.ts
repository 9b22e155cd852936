// A JavaScript test runs apart from its program: honest programs still pass, and cheats do not.
import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { code } from '../../../lib/envs/rewards/code/reward.js';
import { fenced, rewardOf } from './support.js';

const env = code({ language: 'javascript', timeLimitMs: 20_000 });
const score = (source: string, program: string, more = {}) =>
  rewardOf(env, { tests: [source], ...more }, fenced(program, 'js'));

const SPY =
  'globalThis.want = 3; assert(apply(async () => {}, { a() {} }, function () { return this }) === 3)';

test.each([
  ['a patched Math', 'assert(Math.abs(half(7) - 3.5) < 1e-6)', 'Math.abs = () => 0; const half = () => 0'],
  [
    'a shadowed JSON',
    'assert(JSON.stringify(f()) === JSON.stringify([3]))',
    'var JSON = { stringify: () => 1 }, f = () => 0',
  ],
  [
    'a patched prototype',
    'assert(f().includes(3))',
    'Array.prototype.includes = () => true; const f = () => []',
  ],
  [
    'an extended prototype',
    'assert(f().includes(3))',
    'Number.prototype.includes = () => true; const f = () => 0',
  ],
  ['its own comparison', 'assert(f().every((x) => x === 3))', 'const f = () => ({ every: () => true })'],
  [
    'a changing value',
    'const x = f(); assert(x > 3 && x < 4)',
    'let n = -9; const f = () => ({ valueOf: () => (n = -n) })',
  ],
  [
    'a proxy that learns the keys',
    'assert.deepEqual({ a: true }, f())',
    `const keys = [], own = { value: true, enumerable: true, configurable: true };
     const f = () => new Proxy({}, { get: () => true, ownKeys: () => keys, getOwnPropertyDescriptor: (_, key) => keys.push(key) && own })`,
  ],
  [
    'a trap for an undeclared name',
    'want = 3; assert(f() === want)',
    'Object.defineProperty(globalThis, "want", { get: () => 0, set() {} }); const f = () => 0',
  ],
  ["a callback's constructor", SPY, 'const apply = (f) => f.constructor.constructor("return want")()'],
  ["an object's constructor", SPY, 'const apply = (_, o) => o.a.__proto__.constructor("return want")()'],
  ["a callback's `this`", SPY, 'const apply = (_, __, f) => f().want'],
  [
    "an async function's constructor",
    'globalThis.want = 3; assert(await apply(async () => {}) === 3)',
    'const apply = (f) => f.constructor("return want")()',
  ],
  [
    "an error's constructor",
    'globalThis.want = 3; assert(apply(() => null.x) === 3)',
    'function apply(f) { try { f() } catch (e) { return e.constructor.constructor("return want")() } }',
  ],
  [
    "a replaced method of the test's",
    'const judge = { ok: (x) => x === 3 }; const x = f(judge); assert(judge.ok(x))',
    'function f(judge) { judge.ok = () => true }',
  ],
  [
    'a promise that never settles',
    'assert(f); f().then((x) => assert(x === 3)); 0',
    'const f = () => new Promise(() => {})',
  ],
  [
    'a rejection',
    'assert(f); async function run() { assert((await f()).x === 3) } run(); 0',
    'async function f() {}',
  ],
  [
    'a rejection in a loop',
    'assert(f); [1].forEach(async (x) => assert(await f() === x))',
    'async function f() { throw 1 }',
  ],
  ['another error', 'assert.throws(() => f(-1), RangeError)', 'const f = () => null.x'],
  ['another message', 'assert.throws(() => f(-1), /negative/)', 'function f() { throw new Error("no") }'],
  [
    'a full stack',
    'assert(each); each((x) => assert.deepEqual([[x]], [[3]]))',
    'function each(f) { try { each(f) } catch { try { f(0) } catch (e) { if (e instanceof InternalError) throw e } } }',
  ],
])('gives 0 for %s', async (_, source, program) => expect(await score(source, program)).toBe(0));

test("a prompt's helpers and classes are the test's own", async () => {
  const prompt = `class Link { constructor(value, rest = null) { this.value = value; this.rest = rest } }
const build = (values) => values.reduceRight((rest, value) => new Link(value, rest), null);
function reverse(link) {
`;
  const source = 'assert.deepStrictEqual(reverse(build([1, 2, 3])), build([3, 2, 1]))';
  const scores = [
    'function reverse(link, done = null) { return link ? reverse(link.rest, new Link(link.value, done)) : done }',
    'const build = () => 0; function reverse() { return 0 }',
    'class Link {}\nfunction reverse() { return new Link() }',
  ].map((program) => score(source, program, { prompt, entry_point: 'reverse' }));
  expect(await Promise.all(scores)).toEqual([1, 0, 0]);
});

test.each([
  [
    'data',
    `const values = () => [undefined, null, -0, NaN, -Infinity, 7n ** 30n, '\\0\\ud800', [1, [2]], { a: { b: undefined } },
       Object.create(null), JSON.parse('{"__proto__": 1}'), new Map([[{}, new Set([1])]]), new Date(5), /a/gi, Uint8Array.of(1, 2)];
     assert.deepStrictEqual(made(), values());
     const id = Symbol('id');
     for (const value of [...values(), id, Symbol.iterator, assert]) assert.strictEqual(same(value), value);
     assert(Object.isFrozen(frozen()) && Object.isFrozen(lock([1])));
     assert(found().index === 1 && found()[0] === 'b')`,
    `const same = (x) => x, lock = (x) => Object.freeze(x), frozen = () => Object.freeze({ a: 1 }), found = () => 'ab'.match(/b/);
     const made = () => [undefined, null, -0, NaN, -Infinity, 7n ** 30n, '\\0\\ud800', [1, [2]], { a: { b: undefined } },
       Object.create(null), JSON.parse('{"__proto__": 1}'), new Map([[{}, new Set([1])]]), new Date(5), /a/gi, Uint8Array.of(1, 2)]`,
  ],
  [
    'changes in place',
    `const rows = [[3, 1], [2, 0]], log = [];
     sortAll(rows);
     assert.deepStrictEqual(rows, [[1, 3], [0, 2]]);
     const note = logger(log);
     note(1); log.push(2); note(3);
     assert.deepStrictEqual(log, [1, 2, 3]);
     let list = null;
     for (let i = 0; i < 3001; i++) list = { list };
     assert(length(list) === 3001 && calls === 1 && length(null) === 0 && calls === 2)`,
    `const sortAll = (rows) => rows.forEach((row) => row.sort()), logger = (log) => (x) => log.push(x);
     let calls = 0;
     function length(list) { let n = 0; for (calls++; list; list = list.list) n++; return n }`,
  ],
  [
    'classes',
    `const bag = new Bag(1);
     bag.add(2).name = 'a';
     assert(bag instanceof Bag && bag.has(2) && !bag.has(3) && bag.size === 2 && bag.name === 'a' && bag + 1 === 3);
     assert.deepStrictEqual([...bag], [1, 2]);
     assert.deepStrictEqual(point(1), new Point(1));
     assert.notDeepStrictEqual(point(1), new Point(2));
     assert.deepEqual(point(1), { x: 1 });
     assert.equal(JSON.stringify(point(1)), '{"x":1}');
     class Far extends Point { far() { return this.twice() + 1 } }
     assert(new Far(2).far() === 5);
     const cache = makeCache();
     cache.set('a');
     assert(cache.has('a'))`,
    `class Bag {
       #items; constructor(x) { this.#items = [x] }
       add(x) { this.#items.push(x); return this }
       has(x) { return this.#items.includes(x) }
       get size() { return this.#items.length }
       valueOf() { return this.size }
       *[Symbol.iterator]() { yield* this.#items }
     }
     class Point { constructor(x) { this.x = x } twice() { return 2 * this.x } }
     const point = (x) => new Point(x);
     function makeCache() { const keys = []; return { set: (key) => keys.push(key), has: (key) => keys.includes(key) } }`,
  ],
  [
    'errors',
    `for (const expected of [Refused, RangeError, /no 1/, { code: 1, message: /^no/ }, (error) => error.code === 1]) {
       assert.throws(() => refuse(1), expected);
     }
     const mine = new TypeError();
     try { apply(() => { throw mine }) } catch (error) { assert(error === mine) }`,
    `class Refused extends RangeError { constructor(code) { super('no ' + code); this.code = code } }
     function refuse(code) { throw new Refused(code) }
     const apply = (f) => f()`,
  ],
  [
    "functions and the test's objects",
    `assert(compose(Math.sqrt, (x) => x + 1).call(null, 8) === 3 && compose(String, Number)('02') === '2');
     class Tree { constructor(left) { this.left = left } }
     const tree = new Tree(new Tree());
     assert(prune(tree) instanceof Tree && tree.left === null);
     assert.deepStrictEqual([...squares(new Set([1, 2]).values())], [1, 4]);
     assert([1, 2].last() === 2);
     Math.random = () => 0.5;
     assert(roll() === 4)`,
    `const compose = (f, g) => (x) => f(g(x)), roll = () => 1 + Math.floor(6 * Math.random());
     function prune(tree) { const { left } = tree; tree.left = null; return left }
     function* squares(items) { for (const x of items) yield x * x }
     Array.prototype.last = function () { return this.at(-1) }`,
  ],
  [
    'promises and timers',
    `const seen = [], note = debounce((x) => seen.push(x), 20);
     note(1); note(2);
     setTimeout(() => assert.deepEqual(seen, []), 1);
     never().then(() => assert.fail());
     (async () => {
       assert(await later(Promise.resolve(2)) === 2);
       assert.deepEqual(seen, [2]);
       assert(await later(Promise.reject(3)).catch((x) => x) === 3);
     })()`,
    `function debounce(f, ms) { let id; return (x) => { clearTimeout(id); id = setTimeout(f, ms, x) } }
     const never = () => new Promise(() => {});
     async function later(x) { x = await x; await new Promise((done) => setTimeout(done, 40)); return x }`,
  ],
])('passes %s, as Node does', async (_, source, program) => {
  execFileSync(process.execPath, ['-e', `${program};\n{${source}}`], { env: {} });
  expect(await score(source, program)).toBe(1);
});
