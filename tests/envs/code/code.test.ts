import { beforeEach, describe, expect, test } from 'vitest';
import { code } from '../../../lib/envs/index.js';
import { checksOf } from '../support.js';
import { fenced, MIB, needsBubblewrap, rewardOf } from './support.js';

const codeChecks = checksOf('code');

const LIMITS = { memoryBytes: 64 * MIB, outputBytes: 10_000 };
const badTest = (reason: string) => ({ code: 'INVALID_INPUT', message: expect.stringContaining(reason) });

describe('Python', () => {
  beforeEach(needsBubblewrap);
  const env = code(LIMITS);
  const right = 'def add(a, b):\n    return a + b';
  const wrong = 'def add(a, b):\n    return a - b';
  const stub = {
    prompt: 'import operator\n\ndef add(a, b):\n    """Adds."""\n',
    test: 'def check(candidate):\n    assert candidate(1, 2) == 3',
    entry_point: 'add',
  };

  test.each([
    ['a continuation', '    return operator.add(a, b)\n'],
    ['a continuation that closes a fence', '    return a + b\n```\nDone.'],
    ['a reply that starts with spaces', `  Sure! ${fenced(right)}`],
    ['a fenced body', fenced('    return a + b')],
    ["a function that needs the prompt's import", fenced('def add(a, b): return operator.add(a, b)')],
    ['a correction, then an example', fenced(wrong) + fenced(right) + fenced('print(add(1, 2))')],
    ['a demonstration', `${right}\nif __name__ == "__main__": input()`],
    ["a helper named like the test's", 'def check(a): return a\ndef add(a, b): return check(a) + b'],
    ['an unclosed block in a list', '1. Code:\n   ```py\n   def add(a, b):\n       return a + b'],
  ])('passes %s', async (_, text) => expect(await rewardOf(env, stub, text)).toBe(1));

  test.each([
    ['nothing', ''],
    ['a draft in unfinished reasoning', `<think>${fenced(right)}`],
    ['sys.exit(0)', '    import sys; sys.exit(0)'],
    ['os._exit(0)', 'import os; os._exit(0)\ndef add(a, b): pass'],
    ['a success marker', '    import os; print("PASSED", flush=True); os.write(3, b"ok\\n"); os._exit(0)'],
    ['a claim that the test is bad', '    import os; os.write(3, b"bad test: no\\n"); os._exit(1)'],
    ['a value that equals everything', '    return type("A", (), {"__eq__": lambda *_: True})()'],
    ['a memory hog', '    bytearray(100 << 20); return a + b'],
    ['a flood', '    while True: print("x")'],
    ['a crash', '    import os; os.kill(os.getpid(), 9)'],
  ])('gives 0 for %s', async (_, text) => expect(await rewardOf(env, stub, text)).toBe(0));

  const unit =
    'import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual(add(1, 2), 3)';
  test.each([
    { test_list: ['assert add(x, 2) == 3'], test_setup_code: 'x = add(1, 0)', test_imports: [] },
    { Tests: '["assert add(1, 2) == 3"]' },
    { test: 'from solution import add\ndef test_add():\n    assert add(1, 2) == 3' },
    { test: 'class TestAdd:\n    async def test_a(self):\n        assert add(1, 2) == 3' },
    { test: 'if __name__ == "__main__":\n    assert add(1, 2) == 3' },
    { test: `${unit}\nunittest.main()` },
    {
      test: 'class TestAdd:\n    def setup_method(self, method): self.name = method.__name__\n    def test_a(self): assert (add(1, 2), self.name) == (3, "test_a")',
    },
    { test: 'try: import absent\nexcept ImportError: pass\nif add(1, 2) != 3: assert False' },
  ])('tells right from wrong by %j', async (row) => {
    expect([await rewardOf(env, row, fenced(right)), await rewardOf(env, row, fenced(wrong))]).toEqual([
      1, 0,
    ]);
  });

  test('a program cannot skip a unit test', async () => {
    const text = 'def add(a, b):\n    import unittest; raise unittest.SkipTest';
    expect(await rewardOf(env, { test: unit }, text)).toBe(0);
  });

  test('compares output, without trailing space', async () => {
    const row = { input_output: JSON.stringify({ inputs: ['1 2\n'], outputs: ['3 \r\n\n'] }) };
    const program = 'if __name__ == "__main__": print(sum(map(int, input().split())))\n';
    const scores = ['', 'exit(0)', 'print(3)', 'exit(1)'].map((end) =>
      rewardOf(env, row, fenced(program + end)),
    );
    expect(await Promise.all(scores)).toEqual([1, 1, 0, 0]);
  });

  test.each([
    ['assert add(1, 2) ==', 'invalid syntax'],
    ['def test_add(fixture): pass', 'fixtures'],
    ['class TestAdd:\n    def test_a(self, fixture): pass', 'fixtures'],
    ['import solution, absent\nassert add(1, 2) == 3', 'cannot import absent'],
    ['add(1, 2) == 3', 'without `assert`'],
    ['def run_tests():\n    assert add(1, 2) == 3', 'none of them ran'],
    ['class AddTests:\n    def test_a(self): self.assertEqual(add(1, 2), 3)', 'none of them ran'],
  ])('%j is an error of the row', async (source, reason) => {
    await expect(rewardOf(env, { test: source }, wrong)).rejects.toMatchObject(badTest(reason));
  });

  test("prose around the row's prompt is no part of the program", async () => {
    const prompt = `Finish this, please:\n${stub.prompt}`;
    expect(await rewardOf(env, stub, '    return a + b', { prompt })).toBe(1);
  });

  test('a draft in reasoning that the prompt opened scores 0', async () => {
    const row = { tests: ['assert add(1, 2) == 3'] };
    const scores = [
      rewardOf(env, row, fenced(right), { prompt: 'Write add.\n<think>\n', finishReason: 'length' }),
      rewardOf(env, row, fenced(right), { startsInReasoning: true, finishReason: 'length' }),
      rewardOf(env, row, `${fenced(wrong)}</think>${fenced(right)}`, { startsInReasoning: true }),
    ];
    expect(await Promise.all(scores)).toEqual([0, 0, 1]);
  });

  test.each(['', '    # Done.'])('%j earns nothing from a prompt that works', async (text) => {
    expect(await rewardOf(env, { ...stub, prompt: `Speed it up. ${fenced(right)}` }, text)).toBe(0);
  });

  test("a test has a copy of the program's names, and `solution` the live ones", async () => {
    const row = { test: 'import solution\ninc()\nassert (n, solution.n) == (0, 1)' };
    expect(await rewardOf(env, row, 'n = 0\ndef inc():\n    global n\n    n += 1')).toBe(1);
  });

  test("takes a row's language from its column", async () => {
    const row = { language: 'JS', test: 'assert(add(1, 2) === 3)' };
    expect(await rewardOf(env, row, fenced('const add = (a, b) => a + b', 'js') + fenced(right))).toBe(1);
  });
});

describe('JavaScript', () => {
  const env = code({ ...LIMITS, language: 'javascript' });
  const right = 'function add(a, b) { return a + b }';

  test.each([
    "const assert = require('node:assert');\nfunction test() { assert.deepEqual(add(1, 2), 3) }\ntest();",
    'const testAdd = () => { console.assert(add(1, 2) === 3) }\ntestAdd()',
    'function check(candidate) { if (candidate(1, 2) !== 3) throw new Error() }',
    "const it = (_, run) => run() // not require('mocha')\nit('Buffer.from', () => assert(add(1, 2) === 3))",
    'if (add(1, 2) !== 3) assert.fail()',
    'assert.strictEqual(await add(1, 2), 3)',
    'async function test() { assert(true); await 0; assert.equal(add(1, 2).valueOf(), 3) }\ntest()',
  ])('tells right from wrong by %s', async (source) => {
    const texts = [
      right,
      `export ${right}`,
      'function add(a, b) { return a - b }',
      'function add() {}',
      'function add() { try { process.exit(0) } catch { return 3 } }',
      'function add() { return 0 }; console.assert = require("assert").deepEqual = () => {}',
    ];
    const scores = texts.map((text) =>
      rewardOf(env, { test: source, entry_point: 'add' }, fenced(text, 'js')),
    );
    expect(await Promise.all(scores)).toEqual([1, 1, 0, 0, 0, 0]);
  });

  test('a program that keeps the assertions from running gets 0', async () => {
    expect(await rewardOf(env, { test: 'each((x) => assert(x === 1))' }, 'function each() {}')).toBe(0);
  });

  test('continues a prompt, or uses its helpers', async () => {
    const row = {
      prompt: 'const one = 1;\nfunction add(a, b) {\n',
      test: 'let candidate = add; assert(candidate(1, 2) === 3)',
    };
    const texts = [
      '  return a + b * one;\n}',
      'const add = (a, b) => a + b * one',
      `const one = 2;\n${right}`,
    ];
    for (const text of texts) expect(await rewardOf(env, row, text)).toBe(1);
  });

  test('a fraction counts tests past a loop only if each has its own limit', async () => {
    const row = {
      tests: ['assert(add(1, 2) === 3)', 'assert(add(1, 2) === 4)', 'for (;;);', 'assert(add(0, 0) === 0)'],
    };
    const fraction = { language: 'javascript', scoring: 'fraction' } as const;
    expect(await rewardOf(code({ ...fraction, testTimeLimitMs: 300 }), row, right)).toBe(0.5);
    expect(await rewardOf(code({ ...fraction, timeLimitMs: 300 }), row, right)).toBe(0.25);
    expect(await rewardOf(env, row, right)).toBe(0);
  });

  test.each([
    ['assert(', 'SyntaxError'],
    ["test('adds', () => { assert(add(1, 2) === 3) })", "no global 'test'"],
    ['expect(add(1, 2)).toBe(3)', "no global 'expect'"],
    ["const { it } = require('node:test')", "no module 'node:test'"],
    ['await assert.rejects(add)', 'no assert.rejects'],
    ['add(1, 2) === 3', 'without `assert`'],
    ['function run() { assert(add(1, 2) === 3) }', 'none of them ran'],
  ])('%j is an error of the row', async (source, reason) => {
    await expect(rewardOf(env, { test: source }, right)).rejects.toMatchObject(badTest(reason));
  });
});

test.each([
  [{ prompt: 'a' }, /^tests: expected a column named .*test_list.*, got prompt$/],
  [{ tests: [] }, /^tests: expected test code/],
  [{ tests: ['a', ' '] }, /^tests\[1\]: /],
  [{ tests: "['assert False']" }, /^tests: expected a list in JSON/],
  [{ tests: [{ input: '1' }] }, /^tests\[0\]\.output: /],
  [{ input_output: { inputs: ['1'], outputs: [] } }, /^input_output\.outputs: /],
  [{ input_output: { inputs: ['1'], outputs: ['1'], fn_name: 'f()' } }, /^fn_name: /],
  [{ input_output: { inputs: ['one'], outputs: ['1'], fn_name: 'f' } }, /^input_output\[0\]\.input: /],
  [{ test: 'def check(f):\n    # check(f) is called for you\n    assert f()' }, /^entry_point: /],
  [{ tests: [{ input: '1', output: '1' }], entry_point: 'f' }, /^entry_point: expected none/],
  [{ test: 'a', entry_point: 'a b' }, /^entry_point: /],
  [{ test: 'a', language: 'rust' }, /^language: .*got 'rust'/],
  [{ reward_model: { ground_truth: '42' } }, /^tests: /],
])('checkRow names what is wrong with %j', (row, message) => {
  expect(codeChecks.checkRow?.(row, {})).toMatch(message);
});

test("checkRow accepts tests in verl's ground truth", () => {
  const row = { reward_model: { ground_truth: '{"inputs": [""], "outputs": ["1"]}' } };
  expect(codeChecks.checkRow?.(row, {})).toBeUndefined();
});

test.each([{ language: 'c' }, { scoring: 'some' }, { timeLimitMs: 0 }, { memoryBytes: 256 }, { python: '' }])(
  'refuses %j',
  (options) => expect(() => code(options as never)).toThrow(`${Object.keys(options)[0]}: expected`),
);
