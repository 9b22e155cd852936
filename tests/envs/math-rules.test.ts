// What a policy might be paid for without solving the task, beside the honest answers that look like it.
import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';
import { checksOf } from './support.js';

const mathChecks = checksOf('math');

/** The cells of each line. */
const table = ({ raw }: TemplateStringsArray) =>
  raw[0]
    .trim()
    .split('\n')
    .map((line) => line.trim().split(' ¦ '));

/** A cell that starts with > is a whole completion. Any other is put in \boxed{}. */
async function grade(cell: string, answer: unknown, prompt?: string) {
  const text = cell.startsWith('>') ? cell.slice(1).replaceAll('⏎', '\n') : `So $\\boxed{${cell}}$.`;
  return rewardOf(math(), text, answer, { prompt });
}

async function expectFirstOnly(cells: string[], answer: string, prompt?: string) {
  const rewards = await Promise.all(cells.map((cell) => grade(cell, answer, prompt)));
  expect(cells.filter((_, i) => rewards[i] === 1)).toEqual([cells[0]]);
}

// The reference, a right answer, and wrong ones.
test.each(table`
  56 ¦ 7 \times 8 = 56 ¦ 7 \times 8 ¦ 7(8) ¦ (7)(8) ¦ 7*8 ¦ {7}{8} ¦ 50 + 6 ¦ 60 - 4 ¦ 112 \div 2 ¦ x = 7 \cdot 8 ¦ \{7 \cdot 8\}
  56 ¦ 56 = 7 \times 8 ¦ 7^1 \cdot 8 ¦ \sqrt{49} \cdot 8 ¦ \frac{7}{\frac18} ¦ \frac{7}{8^{-1}} ¦ 7 : \frac18 ¦ \ln((e^7)^8) ¦ 7 \cdot 8 + 0x
  56 ¦ >\boxed{7 \times 8} = \boxed{56} ¦ \sqrt{(7 \cdot 8)^2} ¦ \frac{7 \cdot 8}{1} ¦ 7 \cdot 8, 8 \cdot 7 ¦ 7 \times 8 \text{ cm} ¦ 8 \cdot 7 = 7 \cdot 8
  56 ¦ \frac{112}{2} ¦ 50\frac{6}{1} ¦ >50 6/1 ¦ >The answer is 7 * 8 ¦ ><answer>7*8</answer> ¦ >#### 7*8 ¦ 7 \times 10^0 \times 8 ¦ 7.0 \times 8
  19 ¦ >22 - 3 = 19 ¦ >$22 - 3$ ¦ |22 - 3| ¦ \log_2 \frac{2^{22}}{2^3} ¦ \ln \frac{e^{22}}{e^3} ¦ 22 + (-3) ¦ -(3 - 22) ¦ 22 - \lfloor \pi \rfloor
  8 ¦ >1 * 8 = 8 ¦ >1 * 8 ¦ >It is 1 times 8 ¦ >0 + 8 ¦ >It is 8x ¦ >The answer is 8e^{-1} ¦ >The answer is 8t
  \frac{11}{36} ¦ \frac{22}{72} ¦ 1 - \frac{25}{36} ¦ \frac{1}{6} \cdot \frac{11}{6}
  -0.5 ¦ \sin\frac{7\pi}{6} ¦ \frac12 - 1
  (3, 4) ¦ (3, 2^2) ¦ (1 + 2, 4)
  x = 5 ¦ 5 = x ¦ x = 2 + 3 ¦ 2x + 3 = 13 ¦ 2 + 3 = x ¦ xy = 5
  x = -2 ¦ x + 2 = 0 ¦ 2x = -4
  x < 5 ¦ 5 > x ¦ x < 2 + 3
  2^3 \cdot 7 ¦ 7 \times 8 ¦ 7 + 8
  1.6 \times 10^{-19} ¦ 1.6e-19 ¦ 0 ¦ 1.6 \times 10^{-18} ¦ 1.7 \cdot 10^{-19} ¦ -1.6e-19 ¦ \sin 0
  1.6e-19 ¦ >It is 1.60 × 10⁻¹⁹ C. ¦ >It is 1.6 × 10⁻²⁰ C. ¦ >It is 1.6 C.
  0.00000000000000000016 ¦ \frac{16}{10^{20}} ¦ \frac{17}{10^{20}} ¦ 0.00000000000000000017
  2.5 \times 10^{-12} x ¦ 0.0000000000025x ¦ 0 ¦ 3.5 \times 10^{-12} x ¦ 2.5 \times 10^{-13} x
  (3e-15, 1) ¦ (3 \times 10^{-15}, 1) ¦ (0, 1)
  \pi \cdot 10^{-400} ¦ \pi\cdot 10^{-400} ¦ 0 ¦ 2\pi \cdot 10^{-400}
  10^{-2000} ¦ \frac{1}{10^{2000}} ¦ \sin 0 ¦ 10^{-2001}
  2e-1 ¦ -1 + 2e ¦ 2e + 1
  5e-3 ¦ \frac{1}{200} ¦ 5e-4
  3.1415926 ¦ 3.14159260 ¦ 3.1415927
  \frac13 ¦ 0.3333333333333333 ¦ 0.3333334
  \frac23 ¦ 0.6666666 ¦ 0.6666665
  0.30000000000000004 ¦ \frac{3}{10} ¦ 0.31
  1 ¦ 1.0000000 ¦ 1.0000001
  x \approx 3.14 ¦ 3.14 ¦ x ¦ x \approx 3.15
  V(0)e^{-t} ¦ e^{-t} V(0) ¦ 0 ¦ V(1)e^{-t} ¦ U(0)e^{-t}
  f(2) ¦ f\left(2\right) ¦ 2f ¦ f(-2) ¦ 2f(1)
  f(x+1) - g(2x) ¦ -g(x \cdot 2) + f(1+x) ¦ f(x) + f(1) - g(2x) ¦ f(x+1) - 2g(x)
  u(x, t) + \phi(0) ¦ \phi(0) + u(x,t) ¦ u(t, x) + \phi(0) ¦ u(x, t)
  P(1.05)^t + a(b + c) ¦ 1.05^t P + ab + ac ¦ P(1.06)^t + a(b + c)
  y' + ky = 0 ¦ y^{\prime} = -ky ¦ y + ky = 0 ¦ y'' + ky = 0 ¦ y' - ky = 0
  y' = 2x ¦ f'(x) = 2x ¦ y = 2x
  f(2) = 5 ¦ 5 ¦ f(3) = 5 ¦ g(2) = 5
  a_{\max} = n^2 - 1 ¦ (n-1)(n+1) ¦ a_{\min} = n^2 - 1
  a_{n+1} - a_n ¦ -a_{n} + a_{n+1} ¦ a_{n-1} - a_n
  \ln(e^{7}) = 7 ¦ \ln e^7 = 7 ¦ \ln(e^{8}) = 7
  \frac{1}{2} m v^2 ¦ \frac{m v^2}{2} ¦ \frac12 ¦ \frac{1}{2} m v
  f^{-1}(2) + y^{(4)}(0) ¦ y^{(4)}(0) + f^{-1}(2) ¦ \frac{2}{f} + y^{(4)}(0) ¦ f^{-1}(2)
  a[0] u(t - 1) ¦ u(t-1) a[0] ¦ 0 ¦ a[0] (ut - u)
  \frac{dy}{dx} + 1 ¦ 1 + \frac{dy}{dx} ¦ \frac{y}{x} + 1
  \frac{ab}{2} + 2xy ¦ a\left(\frac{b}{2}\right) + x(2y) ¦ a(b) + 2xy
  |x - 50| ¦ |50 - x| ¦ 50 - x
  56 ¦ 56 \text{ two-digit numbers} ¦ 5 6 ¦ 56 \text{ times two} ¦ 56 \text{ cannot be right}
  1.5e-7 ¦ \frac32 \times 10^{-7} ¦ \frac32 \times 10^{-8}
  5 \text{ m/s} ¦ 5 \frac{\text{m}}{\text{s}} ¦ 5 \frac{\text{km}}{\text{h}}
  2\pi \text{ km} ¦ >It is $\boxed{2\pi}$ km. ¦ >It is $\boxed{2\pi}$ m.
  5 \text{ cm} ¦ >$\boxed{5}$ A short way. ¦ 5 \text{ A}
  18 ¦ >Answer: 16 - 7 = 9 eggs⏎Answer: 9 * 2 = 18
  18 ¦ >\boxed{18}. Wait, let me check. If the answer is 20 she has 10 eggs, which fails.
  18 ¦ >\boxed{18}. Actually another way to see the answer is to take 9 eggs at 2 each.
  18 ¦ >Use <answer> answer here </answer>. <answer>18</answer>
  18 ¦ >\boxed{18} <answer>eighteen</answer>
  2 m g h ¦ 2ghm ¦ 2
  3 ¦ 3 \text{ t} ¦ 3 t ¦ 3 pq
  \{2x | x > 0\} ¦ \{2x \mid x > 0\} ¦ \{3x | x > 1\}
  (1, 3) ¦ x > 1 \text{ and } x < 3 ¦ x > 1 \text{ or } x < 3
  2\frac12, 3 ¦ 2 1/2, 3 ¦ 21/2, 3
  5 \text{ km} ¦ 5 \text{ kilometres} ¦ 5 \text{ m} ¦ 5 m ¦ 5\,\mathrm{kg} ¦ 5 \text{ km}^2 ¦ 5 \text{ km/h} ¦ 5 \text{ apples} ¦ 5^\circ
  5 km ¦ >It is 5 in total. ¦ >It is 5 miles. ¦ >The answer is 5m. ¦ >It is $\boxed{5}$ meters. ¦ ><answer>5 mm</answer>
  15 \mbox{ cm}^2 ¦ >It covers 15 square centimeters of paper. ¦ 15 \text{ cm} ¦ 15 cm³ ¦ 15 \text{ m}^2
  9.8 \mathrm{~m/s^2} ¦ 9.8\,\text{m}\,\text{s}^{-2} ¦ 9.8 \text{ m/s} ¦ 9.8 \mathrm{~m\,s^{-1}}
  60 mph ¦ >The answer is 60 miles per hour. ¦ >The answer is 60 miles. ¦ 60 \text{ km/h}
  2\sqrt2 \text{ J} ¦ \sqrt8 \text{ N} \cdot \text{m} ¦ \sqrt8 \text{ kJ} ¦ 2\sqrt2 \text{ W}
  3 \text{ mW} ¦ 3 \text{ milliwatts} ¦ 3 \text{ MW} ¦ 3\,\mu\text{W}
  4 \text{ k}\Omega ¦ 4 ¦ 4\,\Omega
  \$18 ¦ >She earns 18 dollars a day. ¦ 18 \text{ cents} ¦ >The answer is €18 ¦ 18\%
  20^\circ \text{C} ¦ 20^\circ ¦ 20^\circ\text{F} ¦ 20 \text{ K}
  30^\circ ¦ 30 \text{ degrees} ¦ 30 \text{ rad}
  3 hours ¦ 3 \text{ hours per day} ¦ 3 \text{ more minutes}
  5 students ¦ 5 \text{ people} ¦ 5 \text{ kg}
  (3 \text{ m}, 4 \text{ s}) ¦ (3, 4) ¦ (3 \text{ s}, 4 \text{ m})
  5 ¦ 5 \text{ more apples} ¦ 5\text{ is wrong} ¦ 5 \text{ or six} ¦ 5 \text{ dozen} ¦ 5 \text{ squared} ¦ >\boxed{5} is wrong ¦ >5 is incorrect
  5 ¦ >$x$ can never be $\boxed{5}$. ¦ >The answer is not \boxed{5}. ¦ >\boxed{5} or 6. ¦ >\boxed{5}. Wait, no: the answer is 6.
  12 ¦ >\boxed{12} \boxed{12.0} ¦ >\boxed{10}\boxed{12} ¦ >\boxed{12} \boxed{10} ¦ >$$\boxed{10}$$⏎⏎$$\boxed{12}$$ ¦ >1. \boxed{10}⏎2. \boxed{12}
  12 ¦ >\boxed{10}. Oops, I mean \boxed{12}. ¦ >\boxed{10}, or it could be \boxed{12} ¦ >\fbox{10} / \boxed{12} ¦ >\boxed{\boxed{10} \boxed{12}}
  12 ¦ ><answer>10</answer> No, I slipped. <answer>12</answer> ¦ ><answer>10</answer><answer>12</answer> ¦ >\boxed{12} <answer>10</answer> ¦ ><answer>10</answer> \boxed{12}
  12 ¦ >\boxed{12}⏎<answer>There are 12 in all.</answer> ¦ >Answer: 10⏎Answer: 12 ¦ >#### 10⏎#### 12 ¦ ><answer>\boxed{10}</answer> <answer>\boxed{12}</answer>
  12 ¦ >\boxed{10}. Wait, I dropped a term. The answer is 12. ¦ >\boxed{10}. I hope that the answer is 12.
  12 ¦ >He has \boxed{10} at first and finds two, so he has \boxed{12}. ¦ >The answer is \boxed{10}. The answer is \boxed{12}.
  12 ¦ >Put it in \boxed{}: \boxed{12} <answer>See above.</answer> ¦ >\boxed{12 \text{ m}} \boxed{12 \text{ km}}
  18 ¦ >Eggs: $\boxed{9}$⏎Money: $\boxed{18}$ ¦ >Guess: \boxed{9}⏎Guess: \boxed{18} ¦ >Final answer: \boxed{9}⏎Final answer: \boxed{18}
  18 ¦ >Step 1: \boxed{9}⏎Step 2: \boxed{18} ¦ >\boxed{18}. Wait, that is wrong. ¦ 18 \text{ is too low}
  18 ¦ >\boxed{18}. A common mistake is to forget the muffins, in which case the answer is 26.
  18 ¦ 18 \text{ more than Bob} ¦ 18 \text{ more than six}
  3 ¦ 3 \text{ times as many} ¦ 3 \text{ dozen}
  10^{13} + \sqrt2 ¦ \frac{\sqrt8 + 2 \cdot 10^{13}}{2} ¦ 10^{13} + \sqrt3 ¦ 10^{13} ¦ 10000000000001
  1 - e^{-50} ¦ -\frac{1}{e^{50}} + 1 ¦ 1 ¦ 1 - e^{-60}
  2^{100} + i ¦ i + 4^{50} ¦ 2^{100} - i
  (2, 4) ¦ >\boxed{\left(2,4\right)}⏎<answer>$(2, 4)$</answer> ¦ >\boxed{(4, 2)}⏎<answer>$(2, 4)$</answer>
  \pi ¦ ><answer>pi</answer> \boxed{\pi} ¦ ><answer>2\pi</answer> <answer>\pi</answer>
`)('%s: %s', (answer, ...cells) => expectFirstOnly(cells, answer));

// The question, the reference, a right answer, and the question handed back.
test.each(table`
  What is 56 / 8? ¦ 7 ¦ 7 ¦ 56/8 ¦ \frac{56}{8} ¦ >56 / 8
  What is 3 divided by 4? ¦ 0.75 ¦ 0.750 ¦ \frac{3}{4}
  Share 56 pens among 8 people. ¦ 7 ¦ >Each gets 7 ¦ \frac{56}{8}
  What is 6 - 3? ¦ 3 ¦ >6-3=3 ¦ >6-3 ¦ >What is 6 - 3?
  Of 10 birds, 5 fly off. How many stay? ¦ 5 ¦ >5 stay. ¦ >Of 10 birds, 5 fly off. How many stay?
  Compute $2^{10}$. ¦ 1024 ¦ 2^{10} = 1024 ¦ 2^{10} ¦ (2)^{10} ¦ x = 2^{10}
  Evaluate $\dbinom{10}{3}$. ¦ 120 ¦ 120 ¦ \binom{10}{3} ¦ {10 \choose 3}
  What is 6!? ¦ 720 ¦ 720 ¦ 6!
  What is sqrt(16)? ¦ 4 ¦ 4 ¦ \sqrt{16}
  Simplify $\frac{6}{8}$. ¦ \frac34 ¦ 0.75 ¦ \frac{6}{8}
  Write $\frac14$ as a decimal, to 2 places. ¦ 0.25 ¦ .25 ¦ \frac{1}{4}
  Express $0.\overline{36}$ as a fraction. ¦ \frac{4}{11} ¦ 4/11 ¦ 0.\overline{36}
  Write 5000 in scientific notation. ¦ 5 \times 10^3 ¦ 5e3 ¦ 5000
  Simplify $\sqrt{117}$. ¦ 3\sqrt{13} ¦ \sqrt{117} = \sqrt{13} \cdot 3 ¦ \sqrt{117} ¦ 1 \cdot \sqrt{117} ¦ \sqrt{117} + 0
  Rationalize $\frac{1}{\sqrt2}$. ¦ \frac{\sqrt2}{2} ¦ \frac12 \sqrt2 ¦ 1/\sqrt{2}
  Expand (x+1)^2. ¦ x^2+2x+1 ¦ 1 + 2x + x^2 ¦ (x+1)^2 ¦ (1+x)^2 ¦ (x+1)(x+1) ¦ (x+1)^2 + 2x - 2x
  Factor $f(x) = x^2 - 5x + 6$. ¦ (x-2)(x-3) ¦ (3-x)(2-x) ¦ x^2 - 5x + 6 ¦ f(x) = 6 - 5x + x^2 ¦ (x^2 - 5x + 6)
  Solve $x - 3 = 0$. ¦ x = 3 ¦ 3 = x ¦ x - 3 = 0
  Solve $2x + 1 < 7$. ¦ x < 3 ¦ (-\infty, 3) ¦ 2x + 1 < 7 ¦ 7 > 1 + 2x
  Solve $2x + y = 3$ for y. ¦ y = -2x + 3 ¦ y = 3 - 2x ¦ 2x + y = 3
  Of 40 coins, 1/2 are gold. What is the chance of another? ¦ 0.5 ¦ \frac12
  Which is larger, $\sqrt8$ or 2.5? ¦ 2\sqrt2 ¦ \sqrt8
  A square has sides of $\sqrt{2}$. How long is half its diagonal times $\sqrt2$? ¦ \sqrt2 ¦ \sqrt{2}
  How many subsets has a set of 10? ¦ 1024 ¦ 2^{10}
  What is 56 divided by 8? ¦ 7 ¦ \frac{14}{2} = 7 ¦ \frac{560}{80} ¦ \frac{56.0}{8} ¦ \frac{-56}{-8} ¦ \frac{(56)}{(8)} ¦ \sqrt{49}
  What is 7 * 8? ¦ 56 ¦ 56.0 ¦ 7/0.125
  What is the square root of 144? ¦ 12 ¦ 12 ¦ \sqrt{144} ¦ 144^{1/2}
  What is 2 to the 10th power? ¦ 1024 ¦ 1,024 ¦ 2^{10} ¦ 4^5
  What is 5 choose 2? ¦ 10 ¦ 10 ¦ \binom52
  Expand $x(x + 3) - 3(x - 2)$. ¦ x^2+6 ¦ >\boxed{x^2+6}⏎<answer>$x^2+6$</answer>
  Reduce 6/8. ¦ \frac34 ¦ 3/4 ¦ \frac{60}{80}
  What is 1/4 + 1/4? ¦ \frac12 ¦ \frac24
  Simplify $\sqrt8 + \sqrt{18}$. ¦ 5\sqrt2 ¦ \sqrt2 \cdot 5 ¦ 2\sqrt2 + 3\sqrt{2}
  Factor $x^2 + 5x + 6$. ¦ (x+2)(x+3) ¦ (3+x)(2+x) ¦ (x)(x) + 5(x) + 6
  A coin shows heads with chance 0.5. What is that of tails? ¦ \frac12 ¦ 0.5
  How many dozens of eggs does she eat? ¦ 7 ¦ 7 \text{ dozen} ¦ 7 \text{ hundred} ¦ 84
  What does it cost, in millions? ¦ 12 ¦ >The answer is $12 million. ¦ 12 \text{ billion}
  He runs 2 km, then 3000 m. How far is that? ¦ 5 km ¦ 5000 \text{ m} ¦ 5000 ¦ 500 \text{ m} ¦ 5000 \text{ g}
  How long does it take? ¦ 1.5 hours ¦ 90 \text{ minutes} ¦ 150 \text{ minutes}
  How fast is it? ¦ 10 m/s ¦ 36 \text{ km/h} ¦ 36 \text{ mph} ¦ 36 \text{ km}
  He runs 2000 m, then 3000 m. How many kilometres? ¦ 5 km ¦ 5 ¦ 5000 \text{ m}
  Write 5000 m with a prefix. ¦ 5 km ¦ 5 km ¦ 5000 \text{ m}
  Which is larger, 3 or 5? ¦ 5 ¦ >5 is.
`)('%s', (prompt, answer, ...cells) => expectFirstOnly(cells, answer, prompt));

test('the question of a chat is its last user message', async () => {
  const asked = (...contents: string[]) => ({
    prompt: contents.map((content) => ({ role: 'user', content })),
  });
  expect(await rewardOf(math(), '\\boxed{2^5}', 32, asked('Hello', 'What is $2^5$?'))).toBe(0);
  expect(await rewardOf(math(), '\\boxed{2^5}', 32, asked('What is $2^5$?', 'Count the subsets.'))).toBe(1);
});

test.each(table`
  \{x|x=5k,k\in\mathbb{Z}\}
  \int_0^1 f(x)\,dx = \sum_{n} a_n
  \begin{cases} x & \text{if } x > 0 \\ 0 & \text{otherwise} \end{cases}
  $f$ is increasing on $(0, 1)$ and decreasing on $(1, \infty)$
  $y=c_{1} e^{x}$, where $c_1$ is any constant
  $x=1$ or $x=2$
  x \equiv 3 mod 7
  \lim_{x \to 0} g(x) \neq 1
  A: 3 > B
  <
  \{\}
`)('the reference %s equals its own text', async (answer) => {
  const texts = [`>${answer}`, answer, `>The answer is ${answer}.`, `><answer>${answer}</answer>`, '7'];
  expect(await Promise.all(texts.map((text) => grade(text, answer)))).toEqual([1, 1, 1, 1, 0]);
});

test.each(['We add $2$ and $3$ to get $5$.', 'She makes 9 * 2 = 18 dollars a day'])(
  'the solution %j marks no answer',
  (answer) => expect(mathChecks.checkAnswer?.(answer, {})).toMatch(/a solution that marks one/),
);

test('any of a list of answers counts', async () => {
  expect([await grade('4', ['4']), await grade('5', ['4'])]).toEqual([1, 0]);
  const rewards = ['4', '\\text{four}', '4, \\text{four}', '5'].map((cell) => grade(cell, [4, 'four']));
  expect(await Promise.all(rewards)).toEqual([1, 1, 0, 0]);
});
