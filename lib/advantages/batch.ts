// The one packer: groups of samples as the typed arrays that estimators take.
import { CoppiceError, invalid } from '../core/errors.js';
import type { Tracker } from './blocks/tracker.js';
import { type Branch, Tree } from './tree.js';

/** What estimators read of an episode or a stored row. What the estimator at hand does not need may be empty. */
export interface Sample extends Branch {
  taskId?: string;
  completionIds: Int32Array;
  logprobs: Float32Array | null;
  entropy: Float32Array | null;
  turns: readonly { start: number; reward: number | null; messages: unknown }[] | null;
  progress?: { cut?: { budget: number; budgets: number; at: number } };
  rewardParts: Record<string, number | null> | null;
  /** A label that equal final answers share. Empty for none. */
  answer?: string;
  /** Other lists by name: one number for the sample, or one for each token. */
  columns?: Record<string, ArrayLike<number> | null | undefined>;
}

/** The samples that are compared with each other. */
export interface Group<S = Sample> {
  samples: readonly S[];
  seed: number;
  /** Names the task from step to step, in a tracker. */
  label?: string;
}

/** A sample without a reward is unscored: it has no parts, and no token of it counts. */
export class Batch {
  readonly samples: readonly Sample[];
  readonly rewards: Float64Array;
  /** The group of each sample. */
  readonly groups: Int32Array;
  #packed: { offsets: Int32Array; mask: Uint8Array } | undefined;
  #tree: Tree | undefined;

  constructor(
    private readonly members: readonly Group[],
    /** It holds all the groups of a step or a run, and not one alone. */
    private readonly isWhole: boolean,
    readonly tracker?: Tracker,
  ) {
    this.samples = members.length === 1 ? members[0].samples : members.flatMap(({ samples }) => samples);
    this.rewards = new Float64Array(this.samples.length);
    this.groups = new Int32Array(this.samples.length);
    let row = 0;
    for (const [group, { samples }] of members.entries()) {
      for (const { reward } of samples) {
        this.rewards[row] = reward ?? NaN;
        this.groups[row++] = group;
      }
    }
  }

  get packed(): { offsets: Int32Array; mask: Uint8Array } {
    if (this.#packed) return this.#packed;
    const offsets = new Int32Array(this.samples.length + 1);
    for (const [row, { lossMask }] of this.samples.entries())
      offsets[row + 1] = offsets[row] + lossMask.length;
    this.#packed = { offsets, mask: this.#pack(Uint8Array, ({ lossMask }) => lossMask, offsets) };
    return this.#packed;
  }

  get tree(): Tree {
    this.#tree ??= new Tree(this.samples, this.groups);
    return this.#tree;
  }

  labels(): string[] {
    return Array.from(this.groups, (group) => this.members[group].label ?? '');
  }

  /** In unmasked tokens. */
  lengths(): Int32Array {
    return Int32Array.from(this.samples, ({ lossMask }) => lossMask.reduce((sum, bit) => sum + bit, 0));
  }

  /**
   * Unweighted, and NaN where a sample lacks one. A reward without parts is the one part 'reward'. One group may
   * well lack a part that is `weighted`, but a whole batch only if nothing in it is scored.
   */
  parts(weighted: readonly string[]): Record<string, Float64Array> {
    const rows = this.samples.map(({ reward, rewardParts }) =>
      reward === null ? {} : (rewardParts ?? { reward }),
    );
    const mayLack = !this.isWhole || this.rewards.every(Number.isNaN);
    const names = [...new Set(['reward', ...(mayLack ? weighted : []), ...rows.flatMap(Object.keys)])];
    // Sums over a run must not depend on which part was seen first.
    if (this.isWhole) names.sort();
    const column = (name: string) =>
      Float64Array.from(
        rows,
        (parts: Record<string, number | null>) => (Object.hasOwn(parts, name) ? parts[name] : null) ?? NaN,
      );
    return Object.fromEntries(names.map((name) => [name, column(name)]));
  }

  /** Each reward at the last unmasked token of its sample. */
  finalRewards(): Float32Array {
    const { offsets, mask } = this.packed;
    const rewards = new Float32Array(mask.length);
    for (const [row, { lossMask }] of this.samples.entries()) {
      const last = lossMask.lastIndexOf(1);
      if (last >= 0) rewards[offsets[row] + last] = this.rewards[row];
    }
    return rewards;
  }

  tokenIds(): Int32Array {
    return this.#pack(Int32Array, ({ completionIds }) => completionIds);
  }

  /** What the policy reported for each token. */
  reported(name: 'logprobs' | 'entropy'): Float32Array {
    return this.#pack(Float32Array, ({ [name]: values }) => {
      if (values) return values;
      throw invalid('`advantage`', `a policy that reports ${name}`, values);
    });
  }

  perRow(column: string, unscored = 0): Float64Array {
    return Float64Array.from(this.samples, (sample) =>
      sample.reward === null ? unscored : readColumn(sample, column, 1)[0],
    );
  }

  perToken(column: string): Float32Array {
    return this.#pack(Float32Array, (sample) => readColumn(sample, column, sample.lossMask.length));
  }

  /** From packed tokens to those of each sample. */
  split(perToken: Float32Array): Float32Array[] {
    const { offsets } = this.packed;
    return this.samples.map((_, row) => perToken.subarray(offsets[row], offsets[row + 1]));
  }

  #pack<T extends Uint8Array | Int32Array | Float32Array>(
    type: new (length: number) => T,
    read: (sample: Sample) => ArrayLike<number>,
    offsets = this.packed.offsets,
  ): T {
    const packed = new type(offsets[this.samples.length]);
    for (const [row, sample] of this.samples.entries())
      if (sample.reward !== null) packed.set(read(sample), offsets[row]);
    return packed;
  }
}

function readColumn({ columns, taskId, sample }: Sample, name: string, length: number): ArrayLike<number> {
  const values = columns?.[name];
  if (values?.length === length) return values;
  const problem = `expected ${length} of ${name}, got ${values?.length ?? 'none'}`;
  throw new CoppiceError('INVALID_INPUT', `\`advantage\`: task '${taskId}', sample ${sample}: ${problem}`);
}
