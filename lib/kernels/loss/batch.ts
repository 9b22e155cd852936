// What a loss reads, and the calls to the objective compiler.
import { nativeFunction } from '../../core/addon.js';
import { isList } from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { checkOffsets, type Matrix, typedArray } from '../arrays.js';
import type { Objective } from './objective.js';

/** Hidden states and an output projection, standing for hidden * weight^T. */
export interface Head {
  hidden: Matrix;
  weight: Matrix;
}

/** Of the whole step, so that its micro-batches add up. `lossTotals` computes them. */
export interface Totals {
  /** Unmasked tokens. */
  tokens: number;
  sequences: number;
  /** What else an objective reduces over the step or its groups. 'local' takes it from each micro-batch. */
  statistics?: Record<string, number | Record<number, number>> | 'local';
}

type Values = Float32Array | Float64Array;

/** Sequences are packed, never padded. An objective reads only the arrays that it needs. */
export interface LossBatch {
  /** [sequences + 1], from 0. */
  offsets: Int32Array;
  /** 0 at the tokens that do not count. Every array may hold anything there. */
  mask?: Uint8Array;
  logprobs?: Values;
  advantages?: Values;
  /** In place of `advantages`: one for each sequence. */
  sequenceAdvantages?: Values;
  oldLogprobs?: Values;
  refLogprobs?: Values;
  samplingLogprobs?: Values;
  entropy?: Values;
  /** For each token, or for each sequence. */
  weights?: Values;
  rewards?: Values;
  /** A label for each sequence. */
  groups?: Int32Array;
  /** Sequence indices: chosen, rejected, chosen, ... Default: (0, 1), (2, 3), ... */
  pairs?: Int32Array;
  totals?: Totals;
  /** Whatever else the objective names. */
  [input: string]: Values | Int32Array | Uint8Array | Matrix | Head | Totals | undefined;
}

/** As native/binding/loss_program.cpp reads it. That checks the objective, and each array that it reads. */
export interface LossProgram {
  objective: Objective;
  inputs: LossBatch;
  totals?: Totals;
  /** The input that `gradLogprobs` is for. */
  variable: string;
}

export interface ObjectiveDescription {
  /** The arrays that it reads. From logits, those give `logprobs`, `entropy`, `divergence` and `meanLogprobs`. */
  reads: string[];
  /** The name of the list of pairs of each term that has one. */
  pairLists: string[];
}

const totalsSchema = s.options({
  tokens: s.nonNegative,
  sequences: s.nonNegative,
  statistics: s.optional(
    s.custom<Totals['statistics']>(
      "what lossTotals() returned, or 'local'",
      (value) => value === 'local' || s.isObject(value),
    ),
  ),
});

export function lossProgram(objective: Objective, batch: LossBatch, variable = 'logprobs'): LossProgram {
  if (!s.isObject(batch)) throw invalid('batch', 'an object', batch);
  const { totals, ...inputs } = batch;
  const { mask, [variable]: perToken } = inputs;
  const offsets = checkOffsets(inputs.offsets);
  const rows = offsets[offsets.length - 1];
  if (mask !== undefined) typedArray('mask', mask, Uint8Array, rows);
  // Even unread, it tells that the offsets are wrong before anything is allocated for that many tokens.
  if (isList(perToken) && perToken.length !== rows)
    throw invalid(variable, `one for each of ${rows} tokens`, perToken);
  // The addon would take a detached array for an empty one. It refuses null, if the objective reads it.
  const attached = Object.entries(inputs).map(([name, value]) => [
    name,
    ArrayBuffer.isView(value) && !isList(value) ? null : value,
  ]);
  return {
    objective,
    variable,
    inputs: { ...Object.fromEntries(attached), offsets },
    totals: totals === undefined ? undefined : s.parse('totals', totalsSchema, totals, { qualified: true }),
  };
}

const nativeDescription = nativeFunction<object, ObjectiveDescription>('describeObjective');
const nativeText = nativeFunction<{ objective: Objective }, string>('objectiveText');

/** Checks an objective, and says what it takes from a batch that has the arrays in `given`. */
export function describeObjective(objective: Objective, given: readonly string[]): ObjectiveDescription {
  return nativeDescription({ objective, given });
}

/** Compiled for any batch, as the text that the C library reads. docs/reference/c-library.md has the format. */
export function objectiveText(objective: Objective): string {
  return nativeText({ objective });
}
