import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { checkOffsets, isArrayOf, type Matrix, typedArray } from '../arrays.js';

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

export const PER_TOKEN = [
  'logprobs',
  'advantages',
  'oldLogprobs',
  'refLogprobs',
  'samplingLogprobs',
  'entropy',
  'meanLogprobs',
  'oldMeanLogprobs',
  'maskedImageLogprobs',
  'probeLogprobs',
  'values',
  'oldValues',
  'returns',
];
export const PER_SEQUENCE = ['sequenceAdvantages', 'rewards', 'mismatchedScores', 'backwardLogprobs'];
/** One batch may serve several presets, so what any of them reads is never an unknown input. */
export const STANDARD = new Set([
  ...PER_TOKEN,
  ...PER_SEQUENCE,
  ...['offsets', 'mask', 'groups', 'pairs', 'imagePairs', 'totals'],
  ...['weights', 'demonstration', 'exploratory', 'historicalEntropy'],
  ...['refLogits', 'oldLogits', 'teacherLogits', 'contrastLogits'],
]);

/** As native code borrows it. */
export interface Input {
  name: string;
  perToken: boolean;
  /** Those alone may be -Infinity. */
  holdsLogprobs?: boolean;
  floats?: Float32Array;
  doubles?: Float64Array;
}

/** A batch, with private and checked copies of its indices. */
export class CheckedBatch {
  readonly offsets: Int32Array;
  readonly mask: Uint8Array | undefined;
  readonly sequences: number;
  /** Masked tokens too. */
  readonly rows: number;
  readonly totals: Totals;
  readonly #fields: LossBatch;
  readonly #used = new Set<string>();
  #groups: Int32Array | undefined;

  constructor(batch: LossBatch) {
    if (typeof batch !== 'object' || batch === null) throw invalid('batch', 'an object', batch);
    this.#fields = { ...batch };
    const { offsets, mask, totals, logprobs } = this.#fields;
    this.offsets = checkOffsets(offsets);
    this.sequences = this.offsets.length - 1;
    this.rows = this.offsets[this.sequences];
    this.mask =
      mask === undefined ? undefined : new Uint8Array(typedArray('mask', mask, Uint8Array, this.rows));
    this.totals = totals === undefined ? this.#ownTotals() : this.#checkTotals(totals);
    // Even unread, they tell that the offsets are wrong before anything is allocated for that many tokens.
    if (check.isList(logprobs) && logprobs.length !== this.rows) this.input('logprobs');
    if (this.has('advantages') && this.has('sequenceAdvantages')) {
      throw new CoppiceError(
        'INVALID_ARGUMENT',
        'batch: expected advantages or sequenceAdvantages, got both',
      );
    }
  }

  has(name: string): boolean {
    return Object.hasOwn(this.#fields, name) && this.#fields[name] !== undefined;
  }

  /** For an input that the objective knows, where this call does not read it. */
  accept(name: string | undefined): void {
    if (name !== undefined) this.#used.add(name);
  }

  field(name: string): unknown {
    this.#used.add(name);
    if (this.has(name)) return this.#fields[name];
    const wanted = name === 'advantages' ? 'advantages or sequenceAdvantages' : name;
    throw new CoppiceError('INVALID_ARGUMENT', `batch: the objective needs ${wanted}, which is missing`);
  }

  input(name: string): Input {
    const values = this.field(name);
    const perToken = !PER_SEQUENCE.includes(name);
    const perSequence = !PER_TOKEN.includes(name);
    const length = ArrayBuffer.isView(values) && check.isList(values) ? values.length : -1;
    if (!((perToken && length === this.rows) || (perSequence && length === this.sequences))) {
      const each = [perToken && `${this.rows} tokens`, perSequence && `${this.sequences} sequences`];
      throw invalid(
        name,
        `a typed array with an entry for each of ${each.filter(Boolean).join(' or ')}`,
        values,
      );
    }
    const input = {
      name,
      perToken:
        perToken && length === this.rows && !(perSequence && this.#servesSequences(name, values as Values)),
      holdsLogprobs: /logprobs$/i.test(name),
    };
    if (isArrayOf(values, Float32Array)) return { ...input, floats: values };
    if (isArrayOf(values, Float64Array)) return { ...input, doubles: values };
    // Flags and counts may be integers. A Uint16Array would be the bits of 16-bit floats.
    if (isArrayOf(values, Uint8Array) || isArrayOf(values, Int32Array)) {
      if (perSequence) return { ...input, doubles: new Float64Array(values) };
    }
    throw invalid(name, 'a Float32Array or a Float64Array', values);
  }

  groups(): Int32Array {
    this.#groups ??= new Int32Array(typedArray('groups', this.field('groups'), Int32Array, this.sequences));
    return this.#groups;
  }

  pairs(name: string): Int32Array {
    if (name === 'pairs' && !this.has(name)) {
      if (this.sequences % 2 === 0) return new Int32Array(this.sequences).map((_, i) => i);
      throw invalid('offsets', 'an even number of sequences, or `pairs` in the batch', this.sequences);
    }
    const given = this.field(name);
    if (!isArrayOf(given, Int32Array) || given.length % 2 !== 0) {
      throw invalid(name, 'an Int32Array of sequence indices: chosen, rejected, chosen, ...', given);
    }
    const pairs = new Int32Array(given);
    const at = pairs.findIndex((index) => index < 0 || index >= this.sequences);
    if (at >= 0) throw invalid(`${name}[${at}]`, `a sequence from 0 to ${this.sequences - 1}`, pairs[at]);
    return pairs;
  }

  /** Call last: a misspelt optional input must not be ignored. */
  refuseUnknown(): void {
    const unknown = Object.keys(this.#fields).find(
      (name) => this.has(name) && !STANDARD.has(name) && !this.#used.has(name),
    );
    if (unknown === undefined) return;
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `batch: unknown input '${unknown}'; the objective does not read it`,
    );
  }

  /**
   * With as many tokens as sequences, an array's length does not say which it is for. Where both readings agree
   * it counts as the sequences', which every kind of term takes.
   */
  #servesSequences(name: string, values: Values): boolean {
    if (this.rows !== this.sequences) return false;
    for (let sequence = 0; sequence < this.sequences; sequence++) {
      for (let row = this.offsets[sequence]; row < this.offsets[sequence + 1]; row++) {
        if (row === sequence || this.mask?.[row] === 0 || values[row] === values[sequence]) continue;
        throw new CoppiceError(
          'INVALID_ARGUMENT',
          `${name}: could be for each of ${this.rows} tokens or for each of as many sequences. ` +
            'Give a masked token to a sequence that has none',
        );
      }
    }
    return true;
  }

  #ownTotals(): Totals {
    let tokens = this.rows;
    if (this.mask) for (let row = 0; row < this.rows; row++) if (this.mask[row] === 0) tokens--;
    return { tokens, sequences: this.sequences, statistics: 'local' };
  }

  #checkTotals(totals: Totals): Totals {
    const { tokens, sequences, statistics } = check.options('totals', totals, [
      'tokens',
      'sequences',
      'statistics',
    ]);
    const least = this.#ownTotals().tokens > 0 ? Number.MIN_VALUE : 0;
    for (const [name, total] of Object.entries({ tokens, sequences })) {
      if (!(Number.isFinite(total) && total >= least))
        throw invalid(`totals.${name}`, 'a positive number', total);
    }
    if (
      statistics !== undefined &&
      statistics !== 'local' &&
      (typeof statistics !== 'object' || !statistics)
    ) {
      throw invalid('totals.statistics', "what lossTotals() returned, or 'local'", statistics);
    }
    return { tokens, sequences, statistics };
  }
}
