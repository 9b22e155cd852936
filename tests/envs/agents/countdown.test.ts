import { expect, test } from 'vitest';
import { countdown } from '../../../lib/envs/index.js';
import { checksOf } from '../support.js';
import { score } from './play.js';

const countdownChecks = checksOf('countdown');

const puzzle = { numbers: [3, 3, 8, 8], target: 24, answer: undefined };

test.each([
  '<answer>8 / (3 - 8 / 3)</answer>', // 23.99999999999999 in doubles
  '<answer>8 * 3</answer> No, wait. <answer>\n8/(3-8/3) = 24\n</answer> Done: 1',
  '<answer>24 = 8 ÷ (3 − 8 ÷ 3)</answer>',
  'So $\\boxed{8 \\div \\left(3 - \\frac{8}{3}\\right)}$\nThat is all.',
  '\\boxed{\\frac{8}{3 - \\frac{8}{3}}}',
  '<answer>8 / (3 - 8 / 3) = 8 / (1 / 3) = 24</answer>',
  '\\boxed{8 / (3 - 8 / 3)} = \\boxed{24}',
  '<answer>8 / (3 - 8 / 3)</answer>\nThe final result is \\boxed{24}',
  'As in <answer>(1 + 2) / 3</answer>. Mine is <answer>8 / (3 - 8 / 3)</answer>',
  'Let me think.\nAnswer: `8 / (-8 / 3 + 3)`.\n',
])('accepts %j', (text) => expect(score(countdown(), puzzle, text)).toBe(1));

test.each([
  ['the bare target', '24'],
  ['an unused number', '8 * 3'],
  ['a number used too often', '8 * 3 * 3 / 3 * 8 / 8'],
  ['a number that was not given', '8 + 8 + 3 + 5'],
  ['another value', '8 + 8 + 3 + 3'],
  ['a false equation', '8 + 8 + 3 + 3 = 24'],
  ['another right side', '8 / (3 - 8 / 3) = 25'],
  ['a power', '8 * 3 ^ (8 // 8) '],
  ['a function', 'max(8, 3) * min(8, 3)'],
  ['a division by zero', '8 / (3 - 3) + 8'],
  ['two tries', '8 + 8 + 3 + 3 or 8 / (3 - 8 / 3)'],
  ['two boxes', '\\boxed{8 + 8 + 3 + 3} or \\boxed{8 / (3 - 8 / 3)}'],
  ['two tags', '8 + 8 + 3 + 3</answer> <answer>8 / (3 - 8 / 3)'],
  ['boxes side by side', '\\boxed{8 + 8 + 3 + 3} \\boxed{8 / (3 - 8 / 3)}'],
  ['a false step', '8 / (3 - 8 / 3) = 8 + 8 = 24'],
  ['a draft', '8 / (3 - 8 / 3)</answer></think><answer'],
  ['nothing', ''],
])('refuses %s', (_, text) => expect(score(countdown(), puzzle, `<answer>${text}</answer>`)).toBe(0));

test('a value that is merely close is wrong', () => {
  const task = { numbers: [5, 1, 10 ** 15], target: 5, answer: undefined };
  expect(score(countdown(), task, `5 + 1 / ${10 ** 15}`)).toBe(0);
});

test('useAll: false lets numbers go unused, but not be used again', () => {
  const env = countdown({ useAll: false });
  expect(['8 * 3', '8 + 8 + 8', '24'].map((text) => score(env, puzzle, text))).toEqual([1, 0, 0]);
});

test.each([
  { nums: [2, 5], target: 10 },
  { Numbers: BigInt64Array.of(2n, 5n), Target: '10' },
  { reward_model: { ground_truth: { numbers: [2, 5], target: 10 } } },
])('reads the usual shapes of a row: %#', (row) =>
  expect(score(countdown(), row as object, '5 * 2')).toBe(1),
);

test('names what is wrong with a row', () => {
  const problem = (row: Record<string, unknown>) => countdownChecks.checkRow?.(row, {});
  expect(problem(puzzle)).toBeUndefined();
  expect(problem({ target: 1 })).toMatch(/'numbers'.*got undefined/);
  expect(problem({ numbers: [1, 2.5], target: 1 })).toMatch(/'numbers\[1\]'.*got 2.5/);
  expect(problem({ numbers: [1] })).toMatch(/'target'/);
});
