import type { Random } from '../../core/random.js';
import { defineGenerator } from './generator.js';
import { join, literal, type Operator, type Term } from './term.js';

interface Part {
  term: Term;
  value: number;
}

/** For the `countdown` reward: 3 + difficulty / 2 numbers, up to 10 + 10 * difficulty, and a target they can make. */
export const countdown = defineGenerator('countdown', (random, difficulty) => {
  const length = random.round(3 + difficulty / 2);
  const largest = random.round(10 + 10 * difficulty);
  for (;;) {
    const numbers = Array.from({ length }, () => random.integer(1, largest));
    const { term, value: target } = combineAll(numbers, 10 * largest, random);
    if (numbers.includes(target)) continue;
    const prompt =
      `Make ${target} from the numbers ${numbers.join(', ')}. Use each of them exactly once, with + - * / and ` +
      'parentheses. Put the expression between <answer> and </answer>.';
    return { prompt, answer: term.text, numbers, target };
  }
});

/** In a random order, so that the order of the numbers gives nothing away. */
function combineAll(numbers: number[], maxProduct: number, random: Random): Part {
  const parts = numbers.map((value) => ({ term: literal(value), value }));
  const draw = () => parts.splice(random.integer(0, parts.length - 1), 1)[0];
  while (parts.length > 1) {
    const [small, large] = [draw(), draw()].sort((a, b) => a.value - b.value);
    const [a, b] = [large.value, small.value];
    const ways: [Operator, number][] = [['+', a + b]];
    if (a > b) ways.push(['-', a - b]);
    if (a * b <= maxProduct) ways.push(['*', a * b]);
    if (a % b === 0) ways.push(['/', a / b]);
    const [operator, value] = random.pick(ways);
    parts.push({ term: join(large.term, operator, small.term), value });
  }
  return parts[0];
}
