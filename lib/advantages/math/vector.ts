import { invalid } from '../../core/errors.js';
import { reaches } from '../../core/passing.js';

/**
 * The working form of every input: a private float64 copy in which NaN means "absent", be it an unscored
 * row or a masked token. Statistics pass over NaN, and arithmetic carries it through to `finish`.
 */
export type Vector = Float64Array;

export function sum(values: ArrayLike<number>): number {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i];
  return total;
}

export const mean = (values: ArrayLike<number>): number => sum(values) / values.length;

/** 0, 1, 2 and so on. */
export const indices = (length: number): Int32Array => new Int32Array(length).map((_, i) => i);

export function tabulate(length: number, entry: (index: number) => number): Vector {
  const values = new Float64Array(length);
  for (let i = 0; i < length; i++) values[i] = entry(i);
  return values;
}

export function flagsWhere(length: number, holds: (index: number) => boolean): Uint8Array {
  const flags = new Uint8Array(length);
  for (let i = 0; i < length; i++) flags[i] = holds(i) ? 1 : 0;
  return flags;
}

/** `values`, absent wherever the condition fails. */
export function only(values: Vector, holds: (index: number) => boolean): Vector {
  const kept = values.slice();
  for (let i = 0; i < kept.length; i++) if (!holds(i)) kept[i] = NaN;
  return kept;
}

/** `values`, absent wherever `other` is. */
export function alongside(values: Vector, other: Vector): Vector {
  const kept = values.slice();
  for (let i = 0; i < kept.length; i++) if (Number.isNaN(other[i])) kept[i] = NaN;
  return kept;
}

/** 1 wherever there is a value. */
export function presence(values: Vector): Vector {
  return values.map((value) => (Number.isNaN(value) ? NaN : 1));
}

/** 1 for a reward that passes, 0 for one that does not, absent for an unscored row. */
export function outcomes(rewards: Vector, passingReward: number): Vector {
  return rewards.map((reward) => (Number.isNaN(reward) ? NaN : Number(reaches(reward, passingReward))));
}

export function minus(values: Vector, others: Vector): Vector {
  const differences = new Float64Array(values.length);
  for (let i = 0; i < values.length; i++) differences[i] = values[i] - others[i];
  return differences;
}

export function negated(values: Vector): Vector {
  return minus(new Float64Array(values.length), values);
}

export function clamp(value: number, low: number, high: number): number {
  return Math.min(Math.max(value, low), high);
}

/** Rewards as callers get them. An unscored row stays NaN, so that it never passes for a 0. */
export function finishRewards(values: Vector): Float32Array {
  const rounded = new Float32Array(values);
  for (let i = 0; i < rounded.length; i++) if (Math.abs(rounded[i]) === Infinity) throw overflow(values, i);
  return rounded;
}

/** Advantages as callers get them: float32, with 0 for what is absent and for -0. */
export function finish(values: Vector): Float32Array {
  const rounded = new Float32Array(values.length);
  for (let i = 0; i < rounded.length; i++) {
    const value = Math.fround(values[i]);
    if (Math.abs(value) < Infinity) rounded[i] = value + 0;
    else if (!Number.isNaN(value)) throw overflow(values, i);
  }
  return rounded;
}

function overflow(values: Vector, at: number): Error {
  return invalid(`result[${at}]`, 'a finite float32 value', values[at], 'NON_FINITE');
}
