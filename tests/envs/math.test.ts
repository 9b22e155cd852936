import { expect, test } from 'vitest';
import { math } from '../../lib/envs/rewards/math/reward.js';

const grade = (text: string, answer: unknown) =>
  math().reward({
    task: {},
    answer,
    text,
    tokens: new Int32Array(),
    finishReason: 'stop',
    signal: AbortSignal.abort(),
  });

test.each<[text: string, right: unknown, wrong: unknown]>([
  // Where the answer stands
  ['3 + 4 = 7 apples', 7, 4],
  ['First \\boxed{1}, no: \\boxed{2}. That took 3 steps', 2, 3],
  ['\\boxed{5} or \\boxed{6', 5, 6],
  ['2 + 2\n#### 4\nQuestion 9', 4, 9],
  ['#### 1. Add\n#### Step 2\nso 8', 8, 1],
  ['The answer is 12. I checked it 3 times.', 12, 3],
  ['The answer is 12, because 3 * 4 = 13 - 1', 12, 13],
  ['The answer is 5 + 7 = 12', 12, 5],
  ['The answer is 3. Wait, the final answer is: **4**', 4, 3],
  ['The answer is easy. Take 2 and get 6', 6, 2],
  ['Answer:\n9 boxes of 4', 9, 4],
  ['so 16 - 3\nA: 13 eggs in 2 days', 13, 2],
  ['<answer> 42 </answer> 7', 42, 7],
  ['The answer is 72 (48 + 24 = 72).', 72, 48],
  ['The answer is 12, 3 more than before', 12, 3],
  ['The answer is 0.5 or 50%', 0.5, 5],
  ['\\boxed{0.5}, or \\boxed{\\frac12}', 0.5, 2],
  ['\\boxed{x_1 = 2 \\times 3 = 6}', 6, 2],
  ['\\boxed{\\text{Total cost} = 6}', 'y = 6', 2],
  ['so 2 + 3 = <<2+3=5>>5', 5, 3],
  ['it is <b>5</b>', 5, 3],
  // How it is written
  ['\\boxed{4cm}', '4 m', 3],
  ['$1,234,567.50', 1234567.5, 567.5],
  ['\\boxed{\\$1{,}200}', '1,200', 200],
  ['\\boxed{10,\\!000}', 10000, 10],
  ['1\u202f000 €', 1000, 0],
  ['the numbers 1,2,3', 3, 123],
  ['18.00.', '18', 1800],
  ['about .5', 0.5, 5],
  ['and so...5', 5, 0.5],
  ['it is -3', -3, 3],
  ['it is −3', -3, 3],
  ['a loss of -$20', -20, 20],
  ['10-3', 3, -3],
  ['3/4', 0.75, 4],
  ['2 1/2 cups', 2.5, 0.5],
  ['1½', 1.5, 5.5],
  ['\\boxed{-\\dfrac{6}{8}}', '-3/4', '3/4'],
  ['\\boxed{\\frac{-1}{2}}', -0.5, 0.5],
  ['\\boxed{2\\frac12}', 2.5, 10.5],
  ['0.333333', '\\frac{1}{3}', 0.3333],
  ['7.41%', '7.41%', '741%'],
  ['\\boxed{50\\%}', 0.5, 5],
  ['50 percent', 50, 5000],
  ['1.5e3', 1500, 3],
  ['1e-12', 1e-12, 0],
  ['\\boxed{x = 5 \\text{ cm}^2}', 5, 2],
  ['It covers 12 m²', 12, 2],
  ['\\boxed{90^\\circ}', '90 degrees', 9],
  ['４２', 42, 4],
  ['9007199254740993', '9007199254740993', '9007199254740992'],
  // A worked solution as the reference
  ['18', 'She makes 9 * 2 = $<<9*2=18>>18.\n#### 18', 'So 18 - 9\n#### 9'],
  ['4', 'Hence $x = \\boxed{4}$ for 2 reasons', '\\boxed{2} not 4'],
])('%j', (text, right, wrong) => {
  expect([grade(text, right), grade(text, wrong)]).toEqual([1, 0]);
});

test.each([
  '',
  'two',
  '\\boxed{} 2',
  '\\boxed{2\\sqrt{3}}',
  '\\boxed{2x}',
  '\\boxed{2, 3}',
  '\\boxed{2 million}',
  '\\boxed{2^3}',
  '2/0',
  'The answer is 2^3',
  'it is √2',
  '3^2',
  'Answer: 2π',
])('%j is not 2', (text) => expect(grade(text, 2)).toBe(0));

test.each([
  '\\boxed{x=3 \\text{ or } x=5}',
  '\\boxed{x=3, y=5}',
  '\\boxed{x=3=5}',
  '\\boxed{x <= 5}',
  '\\boxed{x >= 5}',
  '\\boxed{x != 5}',
  '\\boxed{x^2 = 5}',
  '\\boxed{2x + y = 5}',
  '\\boxed{5ab}',
  '\\boxed{5pq}',
  '\\boxed{5 xy}',
  '\\boxed{5 \\text{ or more}}',
  '\\boxed{3} or \\boxed{5}',
  '$x = \\boxed{3}$, $x = \\boxed{5}$',
  '\\boxed{3} \\quad \\text{or} \\quad \\boxed{5}',
  'The answer is x=3 or x=5',
  'The answer is x=3, y=5',
  'The answer is 3 apples, or maybe 5',
  'The answer is 3, 4, or 5.',
  'The answer is 3 to 5',
  'The answer is 3 + 5',
  'The answer is 5ab',
  'The answer is not 5',
  'Answer: x <= 5',
  '<answer>3 or 5</answer>',
  '#### 3, 5',
  'so x = 3 or x = 5',
  'so x \\geq 5',
])('%j commits to neither 3 nor 5', (text) => expect([grade(text, 3), grade(text, 5)]).toEqual([0, 0]));

test.each([
  'x=3, y=4',
  'x=1 or x=2',
  'x^2+y^2=25',
  'x^2=25',
  'x <= 5',
  '2xy',
  '#### 3, 4',
  '\\boxed{1} or \\boxed{2}',
])('the reference %j is not one number', (answer) =>
  expect(math.builtIn.checkAnswer?.(answer, {})).toMatch(/a number/),
);

test.each([undefined, '', 'Paris', '1,5', '3 or 4', '\\boxed{\\sqrt{2}}', 'Add 2 and 3', [4], true])(
  'the reference %j is an error, not a wrong answer',
  (answer) => {
    expect(math.builtIn.checkAnswer?.(answer, {})).toMatch(/a number/);
    expect(() => grade('4', answer)).toThrow(/answer: expected a number/);
  },
);

test.each([
  '\\boxed{1},',
  '1 or ',
  '9',
  '\\boxed{',
  '1,',
  ' ',
  '1 ',
  '#',
  'answer is ',
  '<answer>',
  '\\frac{1',
  '\n',
])('a completion that repeats %j is graded', (unit) => expect(grade(unit.repeat(100_000), 2)).toBe(0));
