// Scored rows as the typed arrays that estimators take.

import { CoppiceError } from '../../core/errors.js';
import { afterReasoning } from '../../envs/reasoning.js';
import { markedLatex } from '../../envs/rewards/math/final-latex.js';
import { givenNumber, soleNumber } from '../../envs/rewards/math/final-number.js';
import { normalize } from '../../envs/rewards/math/latex.js';
import { plainText } from '../../envs/rewards/math/quantity.js';

type Numbers = ArrayLike<number>;

/** As little of a row as an estimator needs, since a whole run's may be in memory. */
export interface Evidence {
  taskId: string;
  sample: number;
  reward: number | null;
  parts?: Record<string, number | null> | null;
  answer?: string;
  mask?: Uint8Array;
  /** Where each turn starts in the mask. */
  turnStarts?: readonly number[];
  /** By the name of the input: a list for those that are per token. */
  cells?: Record<string, Numbers | null | undefined>;
}

/** The rows of a task are adjacent. */
export class Batch {
  readonly rewards: Float64Array;
  readonly groups: Int32Array;
  readonly offsets: Int32Array;

  constructor(readonly rows: readonly Evidence[]) {
    this.rewards = Float64Array.from(rows, ({ reward }) => reward ?? NaN);
    this.groups = new Int32Array(rows.length);
    this.offsets = new Int32Array(rows.length + 1);
    rows.forEach(({ taskId, mask }, i) => {
      if (i > 0) this.groups[i] = this.groups[i - 1] + Number(taskId !== rows[i - 1].taskId);
      this.offsets[i + 1] = this.offsets[i] + (mask?.length ?? 0);
    });
  }

  get grouped() {
    return { rewards: this.rewards, groups: this.groups };
  }

  get answers(): string[] {
    return this.rows.map(({ answer = '' }) => answer);
  }

  get lengths(): Int32Array {
    return Int32Array.from(this.rows, ({ mask }) => mask?.reduce((sum, bit) => sum + bit, 0) ?? 0);
  }

  /** A row without a reward has no tokens that count. */
  get packed() {
    const mask = new Uint8Array(this.offsets[this.rows.length]);
    for (const [i, row] of this.rows.entries())
      if (row.mask && row.reward !== null) mask.set(row.mask, this.offsets[i]);
    return { offsets: this.offsets, mask };
  }

  /** Unweighted, and NaN where a row lacks one. A reward without parts is the one part 'reward'. `alsoNamed` serve where no row shows any. */
  parts(alsoNamed: readonly string[]): Record<string, Float64Array> {
    const partsOf = ({ parts, reward }: Evidence) => (reward === null ? {} : (parts ?? { reward }));
    const isUnscored = this.rows.every(({ reward }) => reward === null);
    const names = new Set(['reward', ...(isUnscored ? alsoNamed : [])]);
    for (const row of this.rows) for (const name of Object.keys(partsOf(row))) names.add(name);
    const valueIn = (parts: Record<string, number | null>, name: string) =>
      (Object.hasOwn(parts, name) ? parts[name] : null) ?? NaN;
    return Object.fromEntries(
      [...names]
        .sort()
        .map((name) => [name, Float64Array.from(this.rows, (row) => valueIn(partsOf(row), name))]),
    );
  }

  perRow(name: string): Float64Array {
    return Float64Array.from(this.rows, (row) => this.#cell(row, name, 1)?.[0] ?? 0);
  }

  perToken(name: string): Float32Array {
    const packed = new Float32Array(this.offsets[this.rows.length]);
    for (const [i, row] of this.rows.entries())
      packed.set(this.#cell(row, name, row.mask?.length ?? 0) ?? [], this.offsets[i]);
    return packed;
  }

  /** Each reward at its row's last token that counts. */
  get tokenRewards(): Float32Array {
    const rewards = new Float32Array(this.offsets[this.rows.length]);
    for (const [i, { mask, reward }] of this.rows.entries()) {
      const last = mask?.lastIndexOf(1) ?? -1;
      if (last >= 0) rewards[this.offsets[i] + last] = reward ?? NaN;
    }
    return rewards;
  }

  split(perToken: Float32Array): Float32Array[] {
    return this.rows.map((_, i) => perToken.subarray(this.offsets[i], this.offsets[i + 1]));
  }

  #cell({ cells, reward, taskId, sample }: Evidence, name: string, length: number): Numbers | undefined {
    const values = cells?.[name];
    if (reward === null) return undefined;
    if (values?.length === length) return values;
    throw new CoppiceError(
      'INVALID_INPUT',
      `--advantage: task '${taskId}', sample ${sample}: expected ${length} of ${name}, got ${values?.length ?? 'none'}`,
    );
  }
}

/** A label that equal final answers share: 0.5 and 1/2 do. Empty when the text states none. */
export function answerIn(completion: string): string {
  const text = afterReasoning({ text: completion });
  const stated = markedLatex(text, true);
  const number = stated?.within === 'box' ? soleNumber(plainText(stated.latex)) : givenNumber(text);
  if (!number) return stated ? normalize(stated.latex).replace(/\s/g, '') : '';
  let [a, b] = [number.numerator, number.denominator];
  while (b !== 0n) [a, b] = [b, a % b];
  const divisor = a < 0n === number.denominator < 0n ? a : -a;
  return `${number.numerator / divisor}/${number.denominator / divisor}`;
}
