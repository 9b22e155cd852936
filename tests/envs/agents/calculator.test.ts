import fc from 'fast-check';
import { expect, test } from 'vitest';
import { calculate } from '../../../lib/envs/agents/arithmetic.js';
import { calculator } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { checksOf } from '../support.js';
import { begin, call } from './play.js';

const calculatorChecks = checksOf('calculator');

test.each(
  Object.entries({
    '2 + 3 * 4': '14',
    '10 - 4 - 3': '3',
    '100 / 10 / 5': '2',
    '-2^2': '-4',
    '2**3**2': '512',
    '2^-2': '0.25',
    '0.1 + 0.2': '0.3',
    '-1/8': '-0.125',
    '1/3 + 1/-2': '-1/6 ≈ -0.166666666667',
    '2^64 + 1': '18446744073709551617',
    '1.5E3 - .5': '1499.5',
    '1,234,567.5 × 2 − 6 ÷ 2': '2469132',
    'max(1,234)': '234',
    'min(1/2, 1/3, 2) * 3': '1',
    '-7 // 2': '-4',
    '-7 % 3': '2',
    '7 % (-2)': '-1',
    'sqrt(9/4) + sqrt(0)': '1.5',
    'sqrt(10^60)': `1${'0'.repeat(30)}`,
    'Math.sqrt(2)': '≈ 1.41421356237',
    '27^(1/3)': '≈ 3',
    '2 * π': '≈ 6.28318530718',
    'log(8, 2) + ln(e) + log10(100)': '≈ 6',
    'round(2.675, 2)': '2.68',
    'round(-2.5)': '-3',
    'round(1250, -2)': '1300',
    'round(pi, 2)': '≈ 3.14',
    'floor(-1.5) * 10 + ceil(-1.5) + abs(-100)': '79',
    '20! / factorial(18)': '380',
    'comb(52, 5) + comb(2, 3)': '2598960',
    'comb(10^20, 10^20 - 1)': `1${'0'.repeat(20)}`,
    'gcd(12, 18) * 100 + lcm(4, 6, 5)': '660',
    '(-1)^(10^500 + 1) + 0^0 + 0^5': '0',
    '(10^400 + 1) / 10^400 * pi': '≈ 3.14159265359',
    [`${'('.repeat(499)}1${')'.repeat(499)}`]: '1',
  }),
)('%s', (expression, result) => expect(calculate(expression)).toBe(result));

test.each(
  Object.entries({
    '': 'expected a number, got the end',
    '2 3': "expected an operator, got '3'",
    '1,5 + 1': "got ','",
    '0,125 * 8': "got ','",
    '(1 + 2': "')'",
    '5!!': "got '!'",
    '50% - 3': 'percentage',
    '1/0': 'division by zero',
    '0^-1': 'division by zero',
    'sqrt(-1)': 'not a finite real',
    'log(2, 0)': 'not a finite real',
    'sqrt(1, 2)': 'cannot take 2',
    'x + 1': "unknown name 'x'",
    'constructor(1)': "unknown name 'constructor'",
    'factorial(1.5)': 'whole number',
    'factorial(pi)': 'exact',
    'ln(10^400)': 'too large',
    '9^9^9': '1000 digits',
    '1e999999999': '1000 digits',
    '999999999999!': '1000 digits',
    'comb(10^12, 10^11)': '1000 digits',
    'round(1, 10^12)': '1000 digits',
    '10^999 * 10': '1000 digits',
    [`${'1+'.repeat(500)}1`]: 'longer than 1000',
  }),
)('refuses %s', (expression, reason) => expect(() => calculate(expression)).toThrow(reason));

test('agrees with JavaScript on integer arithmetic without parentheses to guide it', () => {
  const link = fc.tuple(fc.constantFrom('+', '-', '*', '/', '* -'), fc.integer({ min: 1, max: 9 }));
  fc.assert(
    fc.property(fc.array(link, { maxLength: 6 }), (links) => {
      const text = `7 ${links.flat().join(' ')}`;
      expect(Number(calculate(text).split('≈').at(-1))).toBeCloseTo(new Function(`return ${text}`)(), 4);
    }),
  );
});

test('answers calls, errors included, until a turn has none', async () => {
  const env = calculator();
  await env.setUp?.();
  const episode = await begin(env, { prompt: 'What is 6 * 7?' });
  expect(episode.opening.tools).toMatchObject([{ function: { name: 'calculator' } }]);
  const calls = [{ expression: '6*7' }, { expression: '1/0' }, {}].map((args) => call('calculator', args));
  expect((await episode.say(calls)).replies).toEqual([
    '42',
    'Error: division by zero',
    expect.stringMatching(/^Error: expression/),
  ]);
  expect(await episode.say('42')).toMatchObject({ done: true });
});

test('checks its options and answers', () => {
  expectError(() => calculator({ maxTurns: 0 }), 'maxTurns');
  expect(calculatorChecks.checkAnswer?.('42', {})).toBeUndefined();
  expect(calculatorChecks.checkAnswer?.(undefined, {})).toBeTypeOf('string');
});
