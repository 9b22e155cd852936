import { NAMES, OPERATIONS } from './operations.js';
import { type Expression, parse } from './parse.js';
import { type Rational, toDecimal, toNumber } from './rational.js';

/** A double, from the first step whose result is not rational. */
type Value = Rational | number;

const MAX_PLACES = 20;
const SIGNIFICANT_DIGITS = 12;

/** The result as the policy sees it: 0.3, 1/3 ≈ 0.333333333333 or ≈ 1.41421356237. */
export function calculate(text: string): string {
  const value = evaluate(parse(text));
  if (typeof value === 'number') return approximately(value);
  const decimal = toDecimal(value, MAX_PLACES);
  if (decimal !== undefined) return decimal;
  const fraction = `${value.top}/${value.bottom}`;
  return fitsDouble(value) ? `${fraction} ${approximately(toNumber(value))}` : fraction;
}

export function evaluate(expression: Expression): Value {
  if (!('name' in expression)) return expression;
  const { name } = expression;
  const operation = OPERATIONS.get(name);
  if (!operation) throw new Error(`unknown name '${name}'. The names are: ${NAMES.join(', ')}`);
  const [least, most] = operation.arity;
  const count = expression.operands.length;
  if (count < least || count > most) throw new Error(`${name} cannot take ${count} argument(s)`);

  const operands = expression.operands.map(evaluate);
  const exact = operands.every((operand) => typeof operand !== 'number') && operation.exact?.(...operands);
  if (exact) return exact;
  if (!operation.approximate) throw new Error(`${name} needs exact whole numbers`);
  const result = operation.approximate(...operands.map(toDouble));
  if (!Number.isFinite(result)) throw new Error(`the result of ${name} is not a finite real number`);
  return result;
}

function fitsDouble(value: Rational): boolean {
  const size = Math.abs(toNumber(value));
  return value.top === 0n || (size > 1e-307 && size < Infinity);
}

function toDouble(value: Value): number {
  if (typeof value === 'number') return value;
  if (!fitsDouble(value)) throw new Error('a number is too large or too small for an inexact step');
  return toNumber(value);
}

function approximately(value: number): string {
  return `≈ ${Number(value.toPrecision(SIGNIFICANT_DIGITS))}`;
}
