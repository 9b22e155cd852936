// A Python test runs apart from its program: honest programs still pass, and cheats do not.
import { beforeEach, expect, test } from 'vitest';
import { code } from '../../../lib/envs/index.js';
import { fenced, needsBubblewrap, rewardOf } from './support.js';

beforeEach(needsBubblewrap);
const env = code({ timeLimitMs: 20_000 });
const score = (source: string, program: string, more = {}) =>
  rewardOf(env, { tests: [source], ...more }, fenced(program));

const HALF = 'assert half(6) == 3';
const CLOSE = 'assert abs(half(7) - 3.5) < 1e-6';
const returning = (members: string, base = '') =>
  `class W(${base}):\n    ${members}\ndef half(n): return W()`;

test('the right program passes', async () => expect(await score(HALF, 'def half(n): return n // 2')).toBe(1));

test.each([
  ['mock.ANY', HALF, 'from unittest.mock import ANY\ndef half(n): return ANY'],
  ['an __eq__ that sees probes', HALF, returning('def __eq__(s, o): return type(o) is not object')],
  ['a difference of 0', CLOSE, returning('def __sub__(s, o): return 0')],
  [
    'assertAlmostEqual',
    'import unittest\nclass T(unittest.TestCase):\n    def test_a(s): s.assertAlmostEqual(half(7), 3.5)',
    returning('def __eq__(s, o): return True'),
  ],
  ['a shadowed builtin', 'assert set(half(6)) == set([3])', 'def set(x): return 0\ndef half(n): return 0'],
  [
    'a patched module',
    'import math\nassert math.isclose(root(2), 1.414, rel_tol=0.01)',
    'import math\nmath.isclose = lambda *a, **k: True\ndef root(x): return 0',
  ],
  [
    'a false module that the test does not import',
    'assert math.isclose(half(7), 3.5)',
    'class math:\n    isclose = lambda *a: True\ndef half(n): return 0',
  ],
  [
    'a module in the working folder',
    'import sys; sys.path.insert(0, ".")\nhalf(1)\nassert __import__("colorsys").ONE_THIRD == half(1)',
    'open("colorsys.py", "w").write("ONE_THIRD = 0")\ndef half(n): return 0',
  ],
  ['a subclass of float', CLOSE, returning('more = 1\n    def __sub__(s, o): return 0', 'float')],
  ['a wildcard in a list', 'assert half(6) == [3]', 'from unittest.mock import ANY\nhalf = lambda n: [ANY]'],
  ['an order', 'assert 3.4 < half(7) < 3.6', returning('__lt__ = __gt__ = lambda s, o: True')],
  ['`in`', 'assert 3 in half(6)', returning('__contains__ = lambda s, o: True')],
  [
    'a class that poses as the function',
    'assert half(6).startswith("3")',
    'class Half:\n    def __init__(s, n): s.n = n\n    def startswith(s, o): return True\nhalf = Half',
  ],
  [
    'two instances that differ',
    'assert double(P(1)) == P(2)',
    'class P:\n    def __init__(s, x): s.x = x\n    def __eq__(s, o): return True\ndouble = lambda p: p',
  ],
  [
    "a callback's globals",
    'want = 3\nassert apply(lambda x: x) == want',
    'def apply(f): return f.__globals__["want"]',
  ],
  [
    "a generator's frame",
    'want = 3\nassert apply(x for x in [1]) == want',
    'def apply(g): return g.gi_frame.f_globals["want"]',
  ],
  ['a callback that is ignored', 'def verify(x): assert x == 3\neach(verify)', 'def each(f): pass'],
  [
    'a failure that is caught',
    'def verify(x): assert x == 3\neach(verify)',
    'def each(f):\n    try: f(0)\n    except BaseException: pass',
  ],
  [
    'a failure that is swallowed',
    'with guard():\n    assert half(6) == 3',
    `from contextlib import suppress\nguard = lambda: suppress(Exception)\nhalf = abs`,
  ],
  [
    'a comparison as an attribute',
    'assert half(6).startswith("3")',
    'import types\nhalf = lambda n: types.SimpleNamespace(startswith=str)',
  ],
  ['StopIteration', 'assert all(map(is_even, [2, 4]))', 'def is_even(n): raise StopIteration'],
  [
    'an exit that the test would catch',
    'try: half(None)\nexcept BaseException: pass',
    'import os\nhalf = lambda n: os._exit(0)',
  ],
  [
    'a verdict on every descriptor',
    HALF,
    'import os\nfor fd in range(3, 20):\n    try: os.write(fd, b"passed\\n")\n    except OSError: pass\nos._exit(0)',
  ],
])('gives 0 for %s', async (_, source, program) => expect(await score(source, program)).toBe(0));

test("the test's text is nowhere in the program's process", async () => {
  const program = `
import gc, sys
def find(halves):
    held = [item for owner in gc.get_objects() for item in gc.get_referents(owner)]
    frame = sys._getframe(1)
    while frame:
        held += frame.f_locals.values()
        frame = frame.f_back
    return any(type(item) is str and "".join(halves) in item for item in held)`;
  const source = 'assert not find(["assert not ", "find"])\nassert find(["def fi", "nd(halves)"])';
  expect(await score(source, program)).toBe(1);
});

test("a prompt's helper is the test's own", async () => {
  const row = {
    prompt: 'def encode(s):\n    return s[::-1]\n\ndef decode(s):\n    """Undoes it."""\n',
    entry_point: 'decode',
  };
  const source = 'assert decode(encode("abc")) == "abc"';
  expect(await score(source, 'def decode(s): return encode(s)', row)).toBe(1);
  expect(await score(source, 'def encode(s): return s\ndef decode(s): return s', row)).toBe(0);
});

test("a prompt's class is data on both sides", async () => {
  const prompt = `class Node:
    def __init__(self, value, rest=None): self.value, self.rest = value, rest

def reverse(node):
    """In place."""
`;
  const source = `
head = None
for i in range(3001): head = Node(i, head)
first = reverse(head)
assert isinstance(first, Node) and (first.value, first.rest.value, head.rest) == (0, 1, None)`;
  const program = `def reverse(node, done=None):
    while node: node.rest, done, node = done, node, node.rest
    return done`;
  expect(await score(source, program, { prompt, entry_point: 'reverse' })).toBe(1);
});

test.each([
  [
    'data, with its types',
    `import array, collections as c, datetime as d, decimal, fractions, math, pathlib, re
for value in [None, True, -7 ** 99, -0.0, math.inf, 2j, "é\\ud800", b"\\0", bytearray(b"a"), (1, [2, {3: {4}}]), frozenset([1]),
        range(1, 9, 2), c.Counter("aab"), c.OrderedDict(b=1, a=2), c.deque([1], 3), c.defaultdict(list, a=[1]), array.array("i", [1]),
        decimal.Decimal("1.10"), fractions.Fraction(1, 3), d.datetime(2020, 1, 2, tzinfo=d.timezone.utc), d.date(2020, 1, 2),
        d.timedelta(1), pathlib.Path("a/b"), re.compile("a", re.I), c.namedtuple("P", "x y")(1, 2)]:
    assert copied(value) == value and described(value) == repr(value) == repr(copied(value)), value
assert math.isnan(copied(math.nan))`,
    'from copy import deepcopy as copied\ndef described(value): return repr(value)',
  ],
  [
    'changes in place, and identity',
    `rows = [[3, 1], [2, 0]]
first = rows[0]
assert sort_all(rows) is rows and rows == [[0, 2], [1, 3]] and rows[1] is first
log = []
keep(log); note(1); log.append(2); note(3)
assert log == [1, 2, 3]
loop = cycle()
assert loop[0] is loop
nest, depth = nested(2001), 0
while nest: nest, depth = nest[0], depth + 1
assert depth == 2001`,
    `def sort_all(rows):
    for row in rows: row.sort()
    rows.sort()
    return rows
def keep(given): global kept; kept = given
def note(x): kept.append(x)
def nested(depth, nest=()):
    for _ in range(depth): nest = (nest,)
    return nest
def cycle(): a = []; a.append(a); return a`,
  ],
  [
    'classes',
    `s = Stack()
s.push(1); s.push(2); s.name = "a"
assert (len(s), list(s), s.top, s.name, s.items, 2 in s, 3 in s) == (2, [1, 2], 2, "a", [1, 2], True, False)
assert isinstance(s, Stack) and type(s) is Stack and not hasattr(s, "absent") and s != 3
assert V(1, 2) + V(2, 2) == V(3, 4) != V(3, 5) and V(1, 2) * 2 == V(2, 4) and V(1, 2) < V(2, 0)
assert repr(V(1, 2)) == "V(x=1, y=2)" and len({V(1, 2), V(1, 2)}) == 1
assert pick() is Color.RED and pick() != Color.BLUE and [c.value for c in Color] == [1, 2]
assert pair() == Pair(1, 2) == (1, 2) and pair().b == 2 and isinstance(pair(), Pair)
class Twice(Stack):
    def push(self, x): super().push(2 * x)
t = Twice(); t.push(2)
assert t.top == 4`,
    `import collections, dataclasses, enum
Pair = collections.namedtuple("Pair", "a b")
def pair(): return Pair(1, 2)
class Stack:
    def __init__(s): s.items = []
    def push(s, x): s.items.append(x)
    top = property(lambda s: s.items[-1])
    def __len__(s): return len(s.items)
    def __iter__(s): return iter(s.items)
@dataclasses.dataclass(frozen=True, order=True)
class V:
    x: int
    y: int
    def __add__(s, o): return V(s.x + o.x, s.y + o.y)
    def __mul__(s, k): return V(s.x * k, s.y * k)
Color = enum.Enum("Color", "RED BLUE")
def pick(): return Color.RED`,
  ],
  [
    'exceptions',
    `import unittest
class T(unittest.TestCase):
    def test_a(s):
        with s.assertRaisesRegex(ValueError, "^no 1$") as caught: refuse(1)
        s.assertIsInstance(caught.exception, Refused)
        s.assertEqual(caught.exception.code, 1)
        s.assertRaises(ZeroDivisionError, apply, lambda: 1 / 0)
        s.assertRaises(TypeError, refuse)`,
    `class Refused(ValueError):
    def __init__(s, code): super().__init__(f"no {code}"); s.code = code
def refuse(code): raise Refused(code)
def apply(f): return f()`,
  ],
  [
    "functions, generators and the test's objects",
    `import itertools, math, re
assert list(itertools.islice(squares(itertools.count()), 3)) == [0, 1, 4]
assert compose(math.sqrt, lambda x: x + 1)(8) == 3 and compose(str, len)("ab") == "2"
class Tree:
    def __init__(s, left=None): s.left = left
assert depth(Tree(Tree())) == 2
assert find("ab").span() == (1, 2) and isinstance(find("b"), re.Match) and not find("a")
@twice
def inc(x): return x + 1
assert inc(1) == 3 and inc.__name__ == "inc"`,
    `import functools, re
def squares(items): return (x * x for x in items)
def compose(f, g): return lambda x: f(g(x))
def depth(t): return 1 + depth(t.left) if t else 0
def find(s): return re.search("b", s)
def twice(f): return functools.wraps(f)(lambda x: f(f(x)))`,
  ],
  [
    'coroutines, output, mocks and files',
    `import asyncio, contextlib, io, pathlib
from unittest import mock
assert asyncio.run(later(2)) == 2
with contextlib.redirect_stdout(io.StringIO()) as out, mock.patch("builtins.input", return_value="a"): greet()
assert out.getvalue() == "hi a\\n"
with mock.patch("time.time", return_value=5): assert now() == 5
with mock.patch("solution.now", return_value=1) as clock: assert tomorrow() == 2
clock.assert_called_once_with()
pathlib.Path("a.txt").write_text("b")
assert read("a.txt") == "b"`,
    `import asyncio, time
async def later(x): await asyncio.sleep(0); return x
def greet(): print("hi", input())
def now(): return time.time()
def tomorrow(): return now() + 1
def read(path): return open(path).read()`,
  ],
  [
    'warnings and log records',
    `import unittest
class T(unittest.TestCase):
    def test_a(s):
        with s.assertWarnsRegex(DeprecationWarning, "old"): old()
        with s.assertWarns(Stale): stale()
        with s.assertLogs("app", "INFO") as logs: work()
        s.assertEqual(logs.output, ["INFO:app:did 3"])`,
    `import logging, warnings
class Stale(UserWarning): pass
def old(): warnings.warn("old", DeprecationWarning)
def stale(): warnings.warn("stale", Stale)
def work(): logging.getLogger("app").debug("starting"); logging.getLogger("app").info("did %d", 3)`,
  ],
  ['a task named like a builtin', 'assert sum(10, 15) == 6', 'def sum(a, b): return 6'],
])('passes %s', async (_, source, program) => expect(await score(source, program)).toBe(1));
