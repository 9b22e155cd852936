// The Countdown game: making a target out of given numbers.

import type Fraction from 'fraction.js';
import { isList } from '../../core/check.js';
import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import { afterReasoning } from '../reasoning.js';
import { finalMarks, isDenied } from '../rewards/marks.js';
import { badField, findProblem, rowField } from '../rows.js';
import { evaluateExpression, parseArithmetic } from './arithmetic.js';
import type { Expression } from './expression.js';

interface Puzzle {
  numbers: bigint[];
  target: bigint;
}

const ALLOWED = ['+', '-', '*', '/', 'negate'];
/** Of a chain of equal expressions, as in 2 * (3 + 4) = 2 * 7 = 14. */
const MAX_SIDES = 20;

const COUNTDOWN = {
  /** Whether every number must be used. Default true. None may be used twice. */
  useAll: s.optional(s.boolean, true),
};

export type CountdownOptions = s.InputOf<typeof COUNTDOWN>;

/** 1 when the completion's expression makes the row's target out of its numbers, else 0. */
export const countdown: Factory<CountdownOptions> = defineBuiltIn({
  name: 'countdown',
  version: 2,
  options: COUNTDOWN,
  create: ({ useAll }) => ({
    reward(input) {
      const puzzle = readPuzzle(input.task);
      const offered = finalExpressions(afterReasoning(input), puzzle.target);
      return Number(offered.length > 0 && offered.every((text) => solves(text, puzzle, useAll)));
    },
  }),
  checkRow: (row) => findProblem(() => readPuzzle(row)),
});

function readPuzzle(row: unknown): Puzzle {
  // verl keeps both under its ground truth.
  const nested = rowField(rowField(row, 'reward_model'), 'ground_truth');
  const field = (...names: string[]) => rowField(row, ...names) ?? rowField(nested, ...names);
  const numbers = field('numbers', 'nums');
  if (!isList(numbers) || numbers.length === 0) {
    throw badField("field 'numbers' (or 'nums')", 'a list of whole numbers', numbers);
  }
  return {
    numbers: Array.from(numbers, (value, i) => whole(`numbers[${i}]`, value)),
    target: whole('target', field('target')),
  };
}

function whole(name: string, value: unknown): bigint {
  if (typeof value !== 'object' && /^\d+$/.test(String(value))) return BigInt(String(value));
  throw badField(`field '${name}'`, 'a whole number that is not negative', value);
}

const isNumber = (text: string): boolean => /^\d+$/.test(text.trim());

/** The last tags or boxes, else the last line after any colon. */
function finalExpressions(reply: string, target: bigint): string[] {
  const last = finalMarks(reply);
  // In "\boxed{2 * 7}, which gives \boxed{14}" the expression is the one before.
  const lead = reply.slice(0, last[0]?.start ?? 0);
  const isResult = last.every(({ content }) => content.trim() === String(target));
  const marks = isResult ? [...finalMarks(lead), ...last] : last;
  if (marks.some((mark) => isDenied(reply, mark))) return [];
  const text = reply.trim();
  const lastLine = text.slice(Math.max(text.lastIndexOf('\n'), text.lastIndexOf(':')) + 1);
  const written = marks.length > 0 ? marks.map(({ content }) => content) : [lastLine];
  // The bare target, boxed beside its expression, offers nothing else.
  const expressions = written.filter((each) => !isNumber(each));
  return [...new Set(expressions.length > 0 ? expressions : written)].map(withoutLatex);
}

function withoutLatex(text: string): string {
  return withoutFractions(text)
    .replace(/\\(?:times|cdot)|(?<![a-z])x(?![a-z])/g, '*')
    .replaceAll('\\div', '/')
    .replace(/\\(?:left|right|[,;!()[\]])|[$`]|\.\s*$/g, ' ')
    .replace(/[{[]/g, '(')
    .replace(/[}\]]/g, ')')
    .replace(/([\d)]) *(?=\()/g, '$1*');
}

/** From the inside out, to a depth that no honest answer reaches. */
function withoutFractions(text: string, depth = 20): string {
  const plainer = text.replace(/\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}/g, '(($1)/($2))');
  return plainer === text || depth === 0 ? text : withoutFractions(plainer, depth - 1);
}

function solves(text: string, { numbers, target }: Puzzle, useAll: boolean): boolean {
  const sides = text.split('=').map((side) => side.trim());
  if (sides.length > MAX_SIDES) return false;
  const unused = [...numbers];

  function spends(part: Expression<Fraction>): boolean {
    if ('name' in part) return ALLOWED.includes(part.name) && part.operands.every(spends);
    const at = part.d === 1n ? unused.indexOf(part.n) : -1;
    if (at >= 0) unused.splice(at, 1);
    return at >= 0;
  }

  try {
    const expression = parseArithmetic(sides.find((side) => side !== String(target)) ?? sides[0]);
    if (!spends(expression) || (useAll && unused.length > 0)) return false;
    return sides.every((side) => {
      const value = evaluateExpression(parseArithmetic(side));
      return typeof value !== 'number' && value.equals(target);
    });
  } catch {
    return false; // not arithmetic, or a division by zero
  }
}
