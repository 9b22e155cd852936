// Cases with `fn_name`, in the layouts of APPS, TACO and LiveCodeBench.
import { expect, test } from 'vitest';
import { code } from '../../../lib/envs/index.js';
import { callCases, isExpectedResult, parseExactly } from '../../../lib/envs/rewards/code/calls.js';
import { fenced, needsBubblewrap, rewardOf } from './support.js';

const env = code();
const WRAPPED =
  '{"fn_name": "gcd", "inputs": [[4, 6], [30000000000000000003, 0]], "outputs": [[2], [30000000000000000003]]}';
const LINES = {
  tests: [{ input: '[2, 7]\n"a b"', output: '[7, 2, "a b"]' }],
  metadata: '{"func_name": "flip"}',
};

test.for([
  [
    { input_output: WRAPPED },
    'def gcd(a, b):\n    print(a, end="")\n    return gcd(b, a % b) if b else a',
    1,
  ],
  [{ input_output: WRAPPED }, 'def gcd(a, b): return 2 if b else a + 1', 0],
  [{ input_output: WRAPPED }, 'def other(): pass', 0],
  [{ input_output: WRAPPED }, 'from unittest.mock import ANY\ndef gcd(a, b): return ANY', 0],
  [LINES, 'class Solution:\n    def flip(self, a: List[int], s): return (*deque(a[::-1]), s)', 1],
  [
    { input_output: '{"fn_name": "f", "inputs": [[{"1": 2.0}]], "outputs": ["2.0"]}' },
    'def f(d): return str(d[1])',
    1,
  ],
  [{ ...LINES, language: 'js' }, 'var flip = function (a, s) { return [...a.reverse(), s] }', 1],
  [{ ...LINES, language: 'js' }, 'class Solution { flip(a, s) { return [...a, s] } }', 0],
] as const)('%j gives %j a reward of %d', async ([row, program, expected], context) => {
  if (!('language' in row)) await needsBubblewrap(context);
  expect(await rewardOf(env, row, fenced(program, ''))).toBe(expected);
});

test.each([
  ['2', '2.0', true],
  ['0.3', '0.30000000000000004', true],
  ['{"a": 1, "b": [null]}', '{"b": [null], "a": 1}', true],
  ['Infinity', 'Infinity', true],
  ['Infinity', '1', false],
  ['1e-12', '0', false],
  ['9007199254740993', '9007199254740992', false],
  ['"1"', '1', false],
  ['[]', '{}', false],
  ['[1, 2]', '[2, 1]', false],
  ['null', '', false],
])('expecting %s, the result %s is %s', (expected, given, isRight) => {
  const [only] = callCases('f', [['tests[0]', { input: [], output: parseExactly(expected) }]]);
  expect(isExpectedResult(`7\n${given}\n`, only)).toBe(isRight);
});
