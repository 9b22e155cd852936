// Tasks that are made of arithmetic expressions.

import type { Random } from '../../core/random.js';
import { defineGenerator } from './generator.js';

const PRECEDENCE = { '+': 1, '-': 1, '*': 2, '/': 2 };
type Operator = keyof typeof PRECEDENCE;

interface Term {
  text: string;
  value: number;
  /** Of its outermost operator. */
  precedence: number;
}

const literal = (value: number): Term => ({ text: String(value), value, precedence: Infinity });

/** With only the parentheses that the structure needs. */
function join(left: Term, operator: Operator, right: Term, value: number): Term {
  const precedence = PRECEDENCE[operator];
  const first = left.precedence < precedence ? `(${left.text})` : left.text;
  const second = right.precedence <= precedence ? `(${right.text})` : right.text;
  return { text: `${first} ${operator} ${second}`, value, precedence };
}

const FACTORS = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12];

/** Expressions to evaluate, for `math`: 1 + difficulty operations, and answers up to 20 * 2^difficulty. */
export const arithmetic = defineGenerator('arithmetic', (random, difficulty) => {
  const limit = random.round(20 * 2 ** difficulty);
  // The answer is drawn first, so that none is more worth guessing than another.
  const value = random.integer(1, limit);
  const { text } = termWorth(value, random.round(1 + difficulty), limit, random);
  return { prompt: `What is ${text}?`, answer: String(value), expression: text };
});

/** Every part of it is a positive integer. */
function termWorth(value: number, operations: number, limit: number, random: Random): Term {
  if (operations === 0) return literal(value);
  const [left, operator, right] = random.pick(splits(value, limit, random));
  const onLeft = random.integer(0, operations - 1);
  const first = termWorth(left, onLeft, limit, random);
  return join(first, operator, termWorth(right, operations - 1 - onLeft, limit, random), value);
}

/** For each operator that can, one way to make the value. */
function splits(value: number, limit: number, random: Random): [number, Operator, number][] {
  const taken = random.integer(1, limit);
  const ways: [number, Operator, number][] = [[value + taken, '-', taken]];
  if (value > 1) {
    const part = random.integer(1, value - 1);
    ways.push([part, '+', value - part]);
  }
  const factors = FACTORS.filter((factor) => factor < value && value % factor === 0);
  if (factors.length > 0) {
    const factor = random.pick(factors);
    ways.push([factor, '*', value / factor]);
  }
  const divisor = random.pick(FACTORS);
  if (value * divisor <= 4 * limit) ways.push([value * divisor, '/', divisor]);
  return ways;
}

/** For the `countdown` reward: 3 + difficulty / 2 numbers, up to 10 + 10 * difficulty, and a target they can make. */
export const countdown = defineGenerator('countdown', (random, difficulty) => {
  const length = random.round(3 + difficulty / 2);
  const largest = random.round(10 + 10 * difficulty);
  for (;;) {
    const numbers = Array.from({ length }, () => random.integer(1, largest));
    const { text, value: target } = combineAll(numbers, 10 * largest, random);
    if (numbers.includes(target)) continue;
    const prompt =
      `Make ${target} from the numbers ${numbers.join(', ')}. Use each of them exactly once, with + - * / and ` +
      'parentheses. Put the expression between <answer> and </answer>.';
    return { prompt, answer: text, numbers, target };
  }
});

/** In a random order, so that the order of the numbers gives nothing away. */
function combineAll(numbers: number[], maxProduct: number, random: Random): Term {
  const parts = numbers.map(literal);
  const draw = () => parts.splice(random.integer(0, parts.length - 1), 1)[0];
  while (parts.length > 1) {
    const [small, large] = [draw(), draw()].sort((a, b) => a.value - b.value);
    const [a, b] = [large.value, small.value];
    const ways: [Operator, number][] = [['+', a + b]];
    if (a > b) ways.push(['-', a - b]);
    if (a * b <= maxProduct) ways.push(['*', a * b]);
    if (a % b === 0) ways.push(['/', a / b]);
    const [operator, value] = random.pick(ways);
    parts.push(join(large, operator, small, value));
  }
  return parts[0];
}
