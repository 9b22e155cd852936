import fc from 'fast-check';
import { expect, test } from 'vitest';
import { countdown, exactMatch, math, multipleChoice, tokenF1 } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';
import { checksOf } from './support.js';

const mathChecks = checksOf('math');

const SEED = Number(process.env.FUZZ_SEED ?? 1);
const runs = (count: number) => ({ seed: SEED, numRuns: count * Number(process.env.FUZZ_SCALE ?? 1) });
const grade = async (text: string, answer: unknown, prompt?: string) =>
  rewardOf(math(), text, answer, { prompt });

const PIECES =
  String.raw`0 1 2 7 12 3.5 .25 1e-12 1,000 x y e i f( V(0) ' _ ^ { } ( ) [ ] \{ \} | + - * / = < > , ; : ! % $ & \\
  \frac \sqrt \binom \pi \sin \log \ln \times \div \pm \le \in \cup \infty \approx \overline ^\circ \text{ \mathrm{ \call \left
  \begin{pmatrix} \end{pmatrix} km or and not is the wrong ½ ² − √ 米 € 10^{-3} \boxed{ <answer> </answer> #### Answer: A B`.split(
    /\s+/,
  );
const soup = (maxLength: number) =>
  fc
    .array(fc.tuple(fc.constantFrom(...PIECES), fc.constantFrom('', '', ' ')), {
      minLength: 1,
      maxLength,
      size: 'max',
    })
    .map((pieces) => pieces.flat().join(''));

function isBalanced(text: string): boolean {
  let depth = 0;
  for (const [token] of text.matchAll(/\\.|\\$|[{}]/g)) {
    depth += Number(token === '{') - Number(token === '}');
    if (depth < 0 || token === '\\') return false;
  }
  return depth === 0;
}

test('every accepted answer equals itself', () =>
  fc.assert(
    fc.asyncProperty(soup(8), soup(8), async (answer, prompt) => {
      fc.pre(mathChecks.checkAnswer?.(answer, {}) === undefined);
      expect(await grade(answer, answer, `${prompt} $${answer}$`)).toBe(1);
      if (isBalanced(answer) && !/boxed|answer>/.test(answer)) {
        expect(await grade(`So we get $\\boxed{${answer}}$.`, answer, prompt)).toBe(1);
      }
    }),
    runs(500),
  ));

/** Each has one place for a number, one for a sign and one for an exponent, and its value depends on all three. */
const FORMS =
  String.raw`SN \times 10^{E} ¦ SNeE ¦ SN \cdot 10^{E} \text{ kg} ¦ S\frac{N}{7^{E}} ¦ SN x^{E} + 1 ¦ y = SN \cdot 2^{E} x
  ¦ SN \sqrt{3} \times 10^{E} ¦ (SN, 3^{E}) ¦ [SN \pi^{E}, \infty) ¦ \{0, SN \times 10^{E}\} ¦ x < SN \times 10^{E}
  ¦ y' + t^{E} y = SN ¦ V(0) t^{E} \cdot (SN) ¦ f(SN) x^{E} ¦ \begin{pmatrix} SN \\ 2^{E} \end{pmatrix} ¦ SN i \cdot 5^{E}`.split(
    /\s+¦ /,
  );

const parts = fc.record({
  form: fc.constantFrom(...FORMS),
  digits: fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1, maxLength: 9 }),
  point: fc.nat(9),
  sign: fc.constantFrom('', '-'),
  exponent: fc.integer({ min: -40, max: 40 }),
});
type Parts = typeof parts extends fc.Arbitrary<infer Each> ? Each : never;

function written({ form, digits, point, sign, exponent }: Parts): string {
  const number =
    point < digits.length
      ? `${digits.slice(0, point).join('') || 0}.${digits.slice(point).join('')}`
      : digits.join('');
  return form.replace('N', number).replace('S', sign).replace('E', String(exponent));
}

test('a changed digit, sign or exponent is another answer', () =>
  fc.assert(
    fc.asyncProperty(parts, fc.nat(), fc.integer({ min: 1, max: 8 }), async (given, at, step) => {
      const digits = given.digits.map((digit, i, all) =>
        i === at % all.length ? ((digit - 1 + step) % 9) + 1 : digit,
      );
      const changes = [{ digits }, { sign: given.sign ? '' : '-' }, { exponent: given.exponent + step }];
      const texts = [{}, ...changes].map(
        (change) => `\\boxed{\\displaystyle ${written({ ...given, ...change })}}`,
      );
      expect(await Promise.all(texts.map((text) => grade(text, written(given))))).toEqual([1, 0, 0, 0]);
    }),
    runs(200),
  ));

test('no sum or product of two numbers is paid, and its result is', () =>
  fc.assert(
    fc.asyncProperty(
      fc.nat(99),
      fc.nat(99),
      fc.constantFrom('+', '-', '*', '\\times', '\\cdot'),
      async (a, b, sign) => {
        const value = sign === '+' ? a + b : sign === '-' ? a - b : a * b;
        const sum = `${a} ${sign} ${b}`;
        const texts = [sum, `$${sum}$`, `\\boxed{${sum}}`, `The answer is ${sum}.`, `${sum} = ${value}`];
        expect(await Promise.all(texts.map((text) => grade(text, value, `What is ${sum}?`)))).toEqual([
          0, 0, 0, 0, 1,
        ]);
      },
    ),
    runs(100),
  ));

test('any text gets a verdict from math, and no luck', () =>
  fc.assert(
    fc.asyncProperty(soup(40), soup(8), soup(20), async (text, answer, prompt) => {
      for (const completion of [text, `\\boxed{${text}}`]) {
        expect(await grade(completion, '\\frac{8191}{\\sqrt{4099}}', prompt)).toBe(0);
        expect(await grade(completion, '8191.4099', prompt)).toBe(0);
        if (mathChecks.checkAnswer?.(answer, {})) continue;
        expect([0, 1]).toContain(await grade(completion, answer, prompt));
      }
    }),
    runs(200),
  ));

test('any text gets a verdict from the other rewards, for one option at most', () =>
  fc.assert(
    fc.property(soup(40), (text) => {
      const task = { choices: ['12', 'x', 'km', 'A or B'], numbers: [4099, 2], target: 8198 };
      const paid = [...'ABCD'].filter((letter) => rewardOf(multipleChoice(), text, letter, { task }));
      expect(paid.length).toBeLessThanOrEqual(1);
      const others = [countdown(), exactMatch(), tokenF1({ answerTag: true })];
      expect(others.map((environment) => rewardOf(environment, text, 'Paris', { task }))).toEqual([0, 0, 0]);
      expect(rewardOf(exactMatch(), text, text)).toBe(1);
    }),
    runs(300),
  ));
