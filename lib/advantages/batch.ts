// The one packer: groups of samples as the typed arrays that estimators take.
import { invalid } from '../core/errors.js';
import { badInput } from '../text/record.js';
import type { Tracker } from './blocks/tracker.js';
import { packOffsets } from './math/sequences.js';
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
  readonly offsets: Int32Array;
  #tree: Tree | undefined;

  constructor(
    readonly members: readonly Group[],
    /** It holds all the groups of a step or a run, and not one alone. */
    readonly isWhole: boolean,
    readonly tracker?: Tracker,
  ) {
    this.samples = members.flatMap(({ samples }) => samples);
    this.rewards = new Float64Array(this.samples.map(({ reward }) => reward ?? NaN));
    this.groups = new Int32Array(members.flatMap(({ samples }, group) => samples.map(() => group)));
    this.offsets = packOffsets(this.samples.map(({ lossMask }) => lossMask));
  }

  get tree(): Tree {
    this.#tree ??= new Tree(this.samples, this.groups);
    return this.#tree;
  }

  mask(): Uint8Array {
    return this.pack(Uint8Array, ({ lossMask }) => lossMask);
  }

  /** Each reward at the last unmasked token of its sample. */
  finalRewards(): Float32Array {
    const rewards = new Float32Array(this.offsets[this.samples.length]);
    for (const [row, { lossMask }] of this.samples.entries()) {
      const last = lossMask.lastIndexOf(1);
      if (last >= 0) rewards[this.offsets[row] + last] = this.rewards[row];
    }
    return rewards;
  }

  /** What the policy reported for each token. */
  reported(name: 'logprobs' | 'entropy'): Float32Array {
    return this.pack(Float32Array, ({ [name]: values }) => {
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
    return this.pack(Float32Array, (sample) => readColumn(sample, column, sample.lossMask.length));
  }

  pack<T extends Uint8Array | Int32Array | Float32Array>(
    type: new (length: number) => T,
    read: (sample: Sample) => ArrayLike<number>,
  ): T {
    const packed = new type(this.offsets[this.samples.length]);
    for (const [row, sample] of this.samples.entries())
      if (sample.reward !== null) packed.set(read(sample), this.offsets[row]);
    return packed;
  }

  /** From packed tokens to those of each sample. */
  split(perToken: Float32Array): Float32Array[] {
    return this.samples.map((_, row) => perToken.subarray(this.offsets[row], this.offsets[row + 1]));
  }
}

function readColumn({ columns, taskId, sample }: Sample, name: string, length: number): ArrayLike<number> {
  const values = columns?.[name];
  if (values?.length === length) return values;
  const problem = `expected ${length} of ${name}, got ${values?.length ?? 'none'}`;
  throw badInput(`\`advantage\`: task '${taskId}', sample ${sample}: ${problem}`);
}
