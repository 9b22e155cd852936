import { invalid } from '../../core/errors.js';
import type { Rated } from './rated.js';

/** One task's episodes as the typed arrays that estimators take. Tokens are packed only on request. */
export class GroupInputs {
  readonly rows: { rewards: Float64Array; groups: Int32Array; lengths: Int32Array };
  readonly offsets: Int32Array;

  constructor(readonly episodes: readonly Rated[]) {
    this.rows = {
      rewards: Float64Array.from(episodes, ({ reward }) => reward ?? NaN),
      groups: new Int32Array(episodes.length),
      lengths: Int32Array.from(episodes, ({ lossMask }) => lossMask.reduce((sum, bit) => sum + bit, 0)),
    };
    this.offsets = new Int32Array(episodes.length + 1);
    episodes.forEach(({ completionIds }, i) => {
      this.offsets[i + 1] = this.offsets[i] + completionIds.length;
    });
  }

  /** Unweighted, and NaN where an episode lacks one. A reward without parts is the one part 'reward'. */
  parts(alsoNamed: readonly string[] = []): Record<string, Float64Array> {
    const rows = this.episodes.map(
      ({ reward, rewardParts }) => new Map(Object.entries(rewardParts ?? { reward })),
    );
    const names = new Set(['reward', ...alsoNamed, ...rows.flatMap((parts) => [...parts.keys()])]);
    return Object.fromEntries(
      [...names].map((name) => [name, Float64Array.from(rows, (parts) => parts.get(name) ?? NaN)]),
    );
  }

  packed() {
    return { ...this.rows, offsets: this.offsets, mask: this.#pack(Uint8Array, ({ lossMask }) => lossMask) };
  }

  tokens(): Int32Array {
    return this.#pack(Int32Array, ({ completionIds }) => completionIds);
  }

  perToken(name: 'logprobs' | 'entropy'): Float32Array {
    return this.#pack(Float32Array, (episode) => {
      const values = episode[name];
      if (values) return values;
      throw invalid('advantage', `a policy that reports ${name}`, values);
    });
  }

  #pack<T extends Uint8Array | Int32Array | Float32Array>(
    type: new (length: number) => T,
    of: (episode: Rated) => T,
  ): T {
    const packed = new type(this.offsets[this.episodes.length]);
    for (const [i, episode] of this.episodes.entries()) packed.set(of(episode), this.offsets[i]);
    return packed;
  }
}
