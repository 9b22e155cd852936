import type { Random } from '../../core/random.js';
import { defineGenerator } from './generator.js';
import { join, literal, type Operator, type Term } from './term.js';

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
  return join(
    termWorth(left, onLeft, limit, random),
    operator,
    termWorth(right, operations - 1 - onLeft, limit, random),
  );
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
