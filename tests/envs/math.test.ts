import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';
import { checksOf } from './support.js';

const mathChecks = checksOf('math');

const grade = async (text: string, answer: unknown) => rewardOf(math(), text, answer);
const grades = (text: string, ...answers: unknown[]) =>
  Promise.all(answers.map((answer) => grade(text, answer)));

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
  ['We get 18 for $x$.', 18, 1],
  ['The answer is $x$ = 18', 18, 1],
  ['Answer: The area of $\\triangle ABC$ is $3\\pi$.', '3\\pi', 3],
  ['\\[ 20 - 2 = 18 \\text{ (dollars)} \\]', 18, 2],
  ['\\[\\begin{aligned} x &= 9 \\cdot 2 \\\\ &= 18 \\end{aligned}\\]', 18, 2],
  ['She makes $9 * $2 = $18', 18, 9],
  ['\\boxed{\\textbf{(B) } 12}', 12, 'C'],
  ['\\boxed{\\textbf{(C)}\\ 12}', '\\text{(C)}', 13],
  ['<think>maybe \\boxed{3}</think> The answer is 18', 18, 3],
  ['the answer is 3? No.</think>So we get 18.', 18, 3],
  ['Answer:\n- 5 apples', 5, -5],
  ['The answer is 5 times a day', 5, 1],
  ['The answer is (5)', 5, 1],
  // How it is written
  ['The answer is negative 5', -5, 5],
  ['The answer is - 5', -5, 5],
  ['The answer is 5 pi', '5\\pi', 5],
  ['The answer is 3 \\times 10^5', 300_000, 3],
  ['The answer is 3 \\cdot \\pi', '3\\pi', 3],
  ['The answer is 3:4', '3/4', 3],
  ['The answer is (3, 4)', '(3, 4)', 3],
  ['The answer is 10 000', 10_000, 10],
  ['\\boxed{4cm}', '4 centimetres', 3],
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
  ['2/2000000', '\\frac{1}{1000000}', '1/1000001'],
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
  // Formulas
  ['The answer is $2^3$.', 8, 2],
  ['It has 1024 subsets in all', '2^{10}', '2^{11}'],
  ['\\boxed{1.414214}', '\\sqrt2', '\\sqrt{2.0001}'],
  ['\\boxed{3^{200} + 1}', '9^{100} + 1', '9^{100}'],
  ['\\boxed{\\sqrt{2} \\cdot 10^{-20}}', '\\frac{\\sqrt8}{2 \\cdot 10^{20}}', 0],
  ['\\boxed{e^{i\\pi} + 1}', 0, 2],
  ['\\boxed{\\sqrt{x^2}}', '|x|', 'x'],
  ['\\boxed{\\ln(x^2)}', '2 \\ln x', '\\ln(2x)'],
  ['\\boxed{(-1)^{n+2}}', '(-1)^n', 1],
  ['\\boxed{\\ln 2 \\ln 3}', '\\ln(3) \\ln(2)', '\\ln(2 \\ln 3)'],
  ['\\boxed{2\\frac12 + \\pi}', '2.5 + \\pi', '1 + \\pi'],
  ['\\boxed{\\sin 30^\\circ}', 0.5, '\\sin 30'],
  ['\\boxed{\\tan^{-1}(1)}', '\\pi/4', '\\cot 1'],
  ['\\boxed{R + r}', 'r + R', '2r'],
  ['\\boxed{east}', 'East', 'seat'],
  ['\\boxed{6:8}', '\\frac34', '4:3'],
  ['\\boxed{y = 2, x = 5}', '(5, 2)', '(2, 5)'],
  ['\\boxed{2x < 6}', 'x < 3', '-x < -3'],
  ['\\boxed{x \\ne 1}', '(-\\infty, 1) \\cup (1, \\infty)', 1],
  ['\\boxed{2x + 2y = 10}', 'x + y = 5', 'x - y = 5'],
  ['\\boxed{9^{9^{9}}}', '9^{9^9}', '9^{9^8}'],
  // A worked solution as the reference
  ['18', 'She makes 9 * 2 = $<<9*2=18>>18.\n#### 18', 'So 18 - 9\n#### 9'],
  ['\\boxed{2\\pi}', 'The circle has length $\\boxed{\\pi + \\pi}$.', 'It is half of that.\n#### \\pi'],
  ['4', 'Hence $x = \\boxed{4}$ for 2 reasons', '\\boxed{2} not 4'],
])('%j', async (text, right, wrong) => {
  expect(await grades(text, right, wrong)).toEqual([1, 0]);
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
])('%j is not 2', async (text) => expect(await grade(text, 2)).toBe(0));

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
  'The answer is 5 million.',
  'The answer is $5$ million',
  'so it is 5 thousand',
  'The answer is minus 5',
  'The answer is 5 minus 3 of them',
  'The answer is at least 5',
  'The answer is more than 5',
  'The answer is over 5',
  'The answer is the point (3, 5)',
  '<think>It could be \\boxed{5}',
  'Answer: x <= 5',
  '<answer>3 or 5</answer>',
  '#### 3, 5',
  'so x = 3 or x = 5',
  'so x \\geq 5',
  'The answer is $3$ to $5$',
  'The answer is $3$ or $5$',
  'The answer is $\\frac{x}{5}$',
  'so we get $\\frac{3x}{5}$',
  '\\boxed{\\{3, 5\\}}',
  '\\boxed{[3, 5]}',
  '\\boxed{4 \\pm 1}',
  '\\boxed{5 i}',
  '\\boxed{\\text{(A) } 3 \\text{ or (B) } 5}',
])('%j commits to neither 3 nor 5', async (text) => expect(await grades(text, 3, 5)).toEqual([0, 0]));

test.each([
  '\\boxed{\\pi \\text{ or } 2\\pi}',
  '\\boxed{2\\pi} or \\boxed{\\pi}',
  'The answer is $\\pi$ or $2\\pi$',
  'The answer is $\\pi$, or maybe 7',
  'The answer is not $\\pi$',
  'The answer is at least $\\pi$',
  'so it is $2\\pi$ or $\\pi$',
  'so it is not \\pi',
  '\\boxed{x \\le \\pi}',
  '\\boxed{\\pm\\pi}',
  '\\boxed{\\pi \\text{ million}}',
])('%j does not commit to pi', async (text) => expect(await grade(text, '\\pi')).toBe(0));

test('a long polynomial is within the bound on parsing', async () => {
  const terms = Array.from({ length: 30 }, (_, power) => `\\frac{${power + 1}}{7}x^{${power}}`);
  expect(await grade(`\\boxed{${terms.toReversed().join(' + ')}}`, terms.join('+'))).toBe(1);
});

test.each(['x = x', '0 = 0', '1 = 2', 'y = y + 0x'])('%j is not every equation', async (equation) =>
  expect(await grades(`\\boxed{${equation}}`, 'y = 2x', 'x^2 + y^2 = 1')).toEqual([0, 0]),
);

test.each([
  ['x=3, y=4', 4],
  ['x=1 or x=2', 2],
  ['x^2+y^2=25', 25],
  ['x + y = 25', 25],
  ['x <= 5', 5],
  ['2xy', 2],
  ['#### 3, 4', 3],
  ['\\boxed{1} or \\boxed{2}', 2],
])('the reference %j is not the number %d', async (answer, number) => {
  expect([await grade(answer, answer), await grade(`\\boxed{${number}}`, answer)]).toEqual([1, 0]);
});

test.each([
  undefined,
  '',
  '\\boxed{}',
  '?',
  'Add 2 and 3',
  'It is the one on the left',
  NaN,
  [[]],
  [[4, null]],
  true,
])('the reference %j is an error, not a wrong answer', async (answer) => {
  expect(mathChecks.checkAnswer?.(answer, {})).toMatch(/a number/);
  await expect(grade('4', answer)).rejects.toThrow(/answer: expected a number/);
});

// Without a bound on the work, each of these would outlast the test.
test.each([
  '(10^{8})!',
  '9^{9^{9}}',
  '2^{2^{2^{2^{2^{2}}}}}',
  '((9!)!)!',
  '\\binom{10^{9}}{10^{8}}',
  '10^{-10^{10}}',
  'x^{x^{x^{x^{x}}}}',
  '1e999999999',
  `${'2999!/2998!+'.repeat(80)}x`,
  '\\sum_{k=1}^{10^{12}} k',
  '\\lfloor '.repeat(40),
  `${'(1+'.repeat(40)}1${']'.repeat(40)}`,
  `${'('.repeat(40)}1${')'.repeat(40)}`,
  `${'\\sin('.repeat(6)}.${')'.repeat(6)}`.repeat(16),
  '|x'.repeat(60),
  `${'+'.repeat(200)}1`,
])('%j scores 0', async (latex) => expect(await grades(`\\boxed{${latex}}`, 0, '\\pi')).toEqual([0, 0]));

test.each([
  '\\boxed{1},',
  '1 or ',
  '9',
  '\\boxed{',
  '1,',
  ' ',
  '1 ',
  '#',
  '$x',
  '\\[',
  'answer is ',
  '<answer>',
  '\\frac{1',
  '\n',
])('a completion that repeats %j is graded', async (unit) =>
  expect(await grade(unit.repeat(200_000 / unit.length), 2)).toBe(0),
);
