import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';

/**
 * A quantity that carries no gradient: a number, the name of an array in the batch, or an operation on
 * signals. It has one value for the batch, for each sequence or for each token, whichever is finest among its
 * operands. Comparisons give 0 or 1. Masked tokens, and sequences without tokens, count for nothing.
 */
export type Signal = number | string | readonly [Operation, ...Signal[]];

/** What native code evaluates, with the number of operands, in the order of Op in objective.h. */
export const PRIMITIVES = {
  constant: 0,
  input: 0,
  live: 0,
  add: 2,
  sub: 2,
  mul: 2,
  div: 2,
  min: 2,
  max: 2,
  pow: 2,
  gt: 2,
  ge: 2,
  exp: 1,
  log: 1,
  abs: 1,
  floor: 1,
  where: 3,
  random: 2,
  perToken: 1,
  next: 1,
  sequenceSum: 1,
  sequenceMax: 1,
  groupSum: 1,
  groupMax: 1,
  sum: 2,
  mean: 2,
  largest: 3,
  quantile: 3,
} as const;

type Macro = 'lt' | 'le' | 'not' | 'sqrt' | 'clamp' | 'sequenceMean' | 'groupMean' | 'std';

/** `given` is its first operand if the batch has an array of that name, and otherwise its second. */
export type Operation = Exclude<keyof typeof PRIMITIVES, 'constant' | 'input' | 'live'> | Macro | 'given';

export const MACROS: Record<Macro, (...operands: Signal[]) => Signal> = {
  lt: (a, b) => ['gt', b, a],
  le: (a, b) => ['ge', b, a],
  not: (a) => ['where', a, 0, 1],
  sqrt: (a) => ['pow', a, 0.5],
  clamp: (a, low, high) => ['min', ['max', a, low], high],
  sequenceMean: (a) => ['div', ['sequenceSum', a], ['sequenceSum', 1]],
  groupMean: (a) => ['div', ['groupSum', a], ['groupSum', 1]],
  // The sample standard deviation, and 0 for fewer than two values.
  std: (a) => {
    const count: Signal = ['sum', ['where', a, 1, 1]];
    return ['sqrt', ['div', ['sum', ['pow', ['sub', a, ['mean', a]], 2]], ['max', ['sub', count, 1], 1]]];
  },
};

export const OVER_BATCH = ['sum', 'mean', 'largest', 'quantile'];

export const isMacro = (operation: string): operation is Macro => Object.hasOwn(MACROS, operation);

/** A checked operation, and all its operands. */
export function partsOf(signal: Exclude<Signal, number | string>): [Operation, Signal[]] {
  if (!Array.isArray(signal)) throw invalid('signal', 'a number, a name or [operation, ...signals]', signal);
  const [operation, ...operands] = signal as [Operation, ...Signal[]];
  const arity =
    operation === 'given' ? 2 : isMacro(operation) ? MACROS[operation].length : PRIMITIVES[operation];
  if (!(arity > 0)) throw invalid('signal', 'a known operation', operation);
  if (OVER_BATCH.includes(operation) && operands.length === arity - 1) operands.push(1); // everywhere
  if (operands.length !== arity) throw invalid(`signal '${operation}'`, `${arity} operands`, operands);
  if (operation === 'given') check.string('given', operands[0]);
  return [operation, operands];
}

export function product(...factors: (Signal | undefined)[]): Signal {
  const present = factors.filter((factor): factor is Signal => factor !== undefined && factor !== 1);
  return present.length === 0 ? 1 : present.reduce((a, b) => ['mul', a, b]);
}
