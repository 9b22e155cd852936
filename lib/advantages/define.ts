// An entry of the estimator table. It is the public function `advantages.NAME`, and from the sources of its inputs
// it knows what it needs of samples, so rollouts, scoring, training and the learner apply it with no code of their own.
import type * as s from '../core/schema.js';
import type { Batch } from './batch.js';
import type { AdvantageOptions, Requirements } from './inputs.js';
import type { Sequences } from './math/sequences.js';
import { finish, finishRewards, type Vector } from './math/vector.js';
import type { Layout, Packed, TokenLayout } from './readers.js';
import {
  type CheckedFunction,
  type Given,
  type Read,
  type Readers,
  rowFunction,
  tokenFunction,
} from './signature.js';

/** Calls the public function: with its inputs packed from the batch, or else with these. */
export type Call<Result = Float32Array> = (input?: object, defaults?: AdvantageOptions) => Result;

/** For a formula whose rows are not samples, but nodes or steps. */
interface Adapter<Result> extends Requirements {
  /** Gives one advantage for each sample, or one for each token of each. */
  run(batch: Batch, call: Call<Result>, options: AdvantageOptions): Float32Array | Float32Array[];
}

/** Whose statistics it takes: those of one task's samples, or of all that it is given. */
export type Scope = 'group' | 'batch';

type Declaration<I, O, Result> = {
  inputs: I;
  options?: O;
  /** Default: an advantage for each row. From samples, rewards are followed by GRPO. */
  gives?: 'tokenAdvantages' | 'rewards' | 'tokenRewards';
  adapter?: Adapter<Result>;
  /** Replaces the defaults that suit only a paper's long completions, where the longest is known. */
  lengthDefaults?(maxLength: number): AdvantageOptions;
  /** Forks serve only to estimate values, and are not trained on. */
  skipsForks?: true;
} & ({ scope: Scope | { batchIf: keyof NoInfer<O> & string } } | { notAnEstimator: string });

/** A formula's vectors reach the caller as float32. */
type Finished<R> = R extends Vector
  ? Float32Array
  : R extends ArrayBufferView | number
    ? R
    : { [K in keyof R]: Finished<R[K]> };

export type Entry = Declaration<Readers, s.Fields, Float32Array> & {
  isPacked: boolean;
  method(input: object, options: AdvantageOptions): Float32Array;
};

/** By their public functions, which show nothing of this. */
export const entries = new WeakMap<object, Entry>();

export function overRows<I extends Readers<Layout>, R, O extends s.Fields = Record<never, never>>(
  entry: Declaration<I, O, Finished<R>> & { formula(input: Read<I>, options: s.OutputOf<O>): R },
): CheckedFunction<Given<I>, O, Finished<R>> {
  return register(entry, false, rowFunction(entry.inputs, entry.options ?? ({} as O), entry.formula));
}

export function overTokens<I extends Readers<TokenLayout>, R, O extends s.Fields = Record<never, never>>(
  entry: Declaration<I, O, Finished<R>> & {
    formula(input: Read<I> & { sequences: Sequences }, options: s.OutputOf<O>): R;
  },
): CheckedFunction<Given<I> & Packed, O, Finished<R>> {
  return register(entry, true, tokenFunction(entry.inputs, entry.options ?? ({} as O), entry.formula));
}

function register<I, O, R>(
  entry: Pick<Entry, 'gives'>,
  isPacked: boolean,
  compute: (input: I, options?: O) => R,
) {
  const round = entry.gives === 'rewards' || entry.gives === 'tokenRewards' ? finishRewards : finish;
  function finished(result: unknown): unknown {
    if (result instanceof Float64Array) return round(result);
    if (typeof result === 'number' || ArrayBuffer.isView(result)) return result;
    return Object.fromEntries(Object.entries(result as object).map(([key, part]) => [key, finished(part)]));
  }
  const method = (input: I, options?: O) => finished(compute(input, options)) as Finished<R>;
  entries.set(method, { ...entry, isPacked, method } as unknown as Entry);
  return method;
}
