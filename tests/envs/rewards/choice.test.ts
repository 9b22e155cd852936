import { expect, test } from 'vitest';
import { type MultipleChoiceOptions, multipleChoice } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { checksOf } from '../support.js';
import { rewardOf } from './support.js';

const multipleChoiceChecks = checksOf('multipleChoice');

const PLANETS = { choices: ['Venus', 'Mars', 'A gas giant', 'Both A and B'] };

/** The answers for which the text is rewarded. */
const rewarded = (text: string, task: Record<string, unknown> = PLANETS) =>
  [...'ABCD'].filter((letter) => rewardOf(multipleChoice(), text, letter, { task })).join('');

test.each([
  ['B', 'B'],
  [' b.', 'B'],
  ['(B)', 'B'],
  ['B. Mars', 'B'],
  ['B) Mars\n\nIt is red.', 'B'],
  ['A', 'A'],
  ['The answer is (B).', 'B'],
  ['The answer is A because it is hot, and B is not.', 'A'],
  ['The answer is B, I think', 'B'],
  ['The answer is B, not C.', 'B'],
  ['**Answer:** B', 'B'],
  ['Answer:\n\nOption C', 'C'],
  ['The correct option is **D**', 'D'],
  ['The answer is A. No, the answer is B. This answer is final.', 'B'],
  ['(A) is hot and (C) is large, so $\\boxed{\\text{(B)}}$', 'B'],
  ['\\boxed{B}', 'B'],
  ['\\boxed{\\text{Mars}}', 'B'],
  ['A or C? <answer>B</answer>', 'B'],
  ['mars', 'B'],
  ['<think>the answer is B? No.</think>C', 'C'],
  ['The answer is "B".', 'B'],
  ["{'answer': 'A'}", 'A'],
  ['{"answer": "B"}', 'B'],
  ['{"answer": "Mars"}', 'B'],
  ['{"answer": "Mars", "why": "It is red"}', 'B'],
  ['The answer is Mars, the red planet.', 'B'],
  ['The answer is Mars. It is red.', 'B'],
  ['The answer is A gas giant.', 'C'],
  ['The answer is both A and B', 'D'],
  ['The answer is D. Both A and B', 'D'],
  ['The red one must be (B).', 'B'],
  ['Thus \\boxed{v \\ll c}.\n\n**Answer: D**', 'D'],
  ['The speed is \\boxed{42}.\n\nAnswer: D', 'D'],
  ['Conclusion: (B). Ruled out: (A), (C), (D).', 'B'],
  ['I would pick B — a safe choice.', 'B'],
  ['答案：C', 'C'],
  ['故选Ｃ。', 'C'],
  ['La respuesta correcta es B.', 'B'],
  ['The answer is B. A, C and D are wrong.', 'B'],
  ['The answer is B, not A or C.', 'B'],
  ['(A) is hot.\n(C) is large.\nTherefore, the red one is (B).', 'B'],
  ['Venus is too hot, so B is correct.', 'B'],
  ['It is red and cold.\n\nB', 'B'],
  ['\\boxed{A}. Wait, that one is hot. The answer is B.', 'B'],
  ['<answer>A</answer> No, I misread it: <answer>B</answer>', 'B'],
  ['\\boxed{B} <answer>Mars</answer>', 'B'],
  ['Answer: B\n\nI would say A is the closest distractor.', 'B'],
  ['The answer is B. If we pick C, the colour is off.', 'B'],
  ['The answer is B.\n\n#### A. Venus\nToo hot.', 'B'],
  ['\\boxed{B}\n\nA common mistake is to think the answer is A.', 'B'],
  ['The answer is most likely B.', 'B'],
  ['Answer - B', 'B'],
  ['选B', 'B'],
])('%j chooses %s', (text, letter) => expect(rewarded(text)).toBe(letter));

test.each([
  '',
  'A planet is round.',
  'The answer is a planet',
  'A or B',
  'A B C D',
  'A\nB\nC\nD',
  'A. Venus\nB. Mars',
  'The answer is A or B',
  'The answer is (A), (B) or (C)',
  'The answer is A/B',
  'The answer is AB',
  'The answer is (A) Venus, or maybe (B) Mars',
  'The answer is A. Or B.',
  'The answer is Venus or Mars',
  'The answer is A or Mars',
  'The answer is A. Mars',
  'The answer is not B',
  'The answer is A. No, the answer is either A or B',
  'B is wrong',
  '<think>The answer is B',
  'The answer is "A" or "B"',
  'The answer is Mars, Venus',
  'The answer is Mars, a gas giant',
  'Venus, the second planet, is too hot.',
  '\\boxed{A, B}',
  '\\boxed{A} or \\boxed{B}',
  '<answer>A and C</answer>',
  '\\boxed{A} \\boxed{B}',
  '\\boxed{A}\n\nAnswer: B',
  '\\boxed{A} or B',
  '\\boxed{A} is wrong',
  '<answer>A</answer><answer>B</answer>',
  '<answer>A</answer>\n\\boxed{B}',
  'Answer: A\nAnswer: B',
  'The answer is A, though it could be B',
  'The answer is A. If not, maybe B.',
  'A is correct. B is correct.',
  '答案：A或B',
  '答案：A、B',
  'I would say B is unlikely.',
  'B cannot be right.',
  'The one to rule out is B',
])('%j chooses nothing', (text) => expect(rewarded(text)).toBe(''));

test('letters need no column of options', () => expect(rewarded('Answer: C', {})).toBe('C'));

test('options that differ in a sign or a point stay apart', () => {
  expect(rewarded('The answer is -1.5', { choices: [15, 1.5, -1.5, -15] })).toBe('C');
});

test('options that differ in letter case stay apart', () => {
  expect(rewarded('The answer is aa', { choices: ['AA', 'Aa', 'aa', 'none'] })).toBe('C');
});

test('an option that is listed twice is right in both places', () => {
  expect(rewarded('A', { choices: ['1', '2', '1', '3'] })).toBe('AC');
});

test.each<[answer: unknown, task: Record<string, unknown>, options?: MultipleChoiceOptions]>([
  ['(b)', {}],
  [1, {}],
  [['B'], {}],
  ['Mars', { options: ['A)Venus', 'B)Mars'] }],
  [1n, PLANETS],
  ['1', PLANETS],
  [2, PLANETS, { indexBase: 1 }],
  ['Mars', PLANETS],
  ['Mars', { Options: { B: 'Mars', A: 'Venus' } }],
  ['Mars', { endings: PLANETS.choices }, { choicesColumn: 'endings' }],
  ['2', { choices: { text: PLANETS.choices, label: ['1', '2', '3', '4'] } }],
  ['20', { choices: ['10', '20'] }],
])('the answer %s is the second option (%#)', (answer, task, options) => {
  expect(multipleChoiceChecks.checkAnswer?.(answer, options ?? {})).toBeUndefined();
  expect([...'ABC'].map((text) => rewardOf(multipleChoice(options), text, answer, { task }))).toEqual([
    0, 1, 0,
  ]);
});

test.each([undefined, 'E', 4, -1, 1.5, 'Pluto', true])('the answer %j is an error', (answer) => {
  const grade = () => rewardOf(multipleChoice(), 'A', answer, { task: PLANETS });
  expectError(grade, 'answer: expected a letter from A to D, an index from 0 to 3', 'INVALID_INPUT');
});

test('digits that could mean two options are an error', () => {
  const grade = () => rewardOf(multipleChoice(), 'A', '1', { task: { choices: ['1', '2'] } });
  expectError(grade, 'the index of one option and the text of another', 'INVALID_INPUT');
});

test('rows are checked before a job', () => {
  const { checkRow, checkAnswer } = multipleChoiceChecks;
  expect(checkRow?.(PLANETS, {})).toBeUndefined();
  expect(checkRow?.({ choices: 'Venus, Mars' }, {})).toMatch(/^choices: expected 2 to 26 options/);
  expect(checkRow?.(PLANETS, { choicesColumn: 'endings' })).toMatch(/^endings: .* got undefined/);
  expect(checkAnswer?.(0, { indexBase: 1 })).toMatch(/an index from 1/);
});
