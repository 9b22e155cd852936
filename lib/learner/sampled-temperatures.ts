// The temperatures of a learner's own samples, for episodes that were put together from them and name none.

import { badOptions } from '../core/errors.js';
import type { EngineCompletion } from '../engine/engine.js';
import type { CheckedEpisode } from './experience.js';

/** A sample is known by its prompt and this many tokens, or by its first token's logprob, so it may be cut short. */
const KNOWN_BY = 8;
/** Each sample has three keys. */
const MAX_KEYS = 2 ** 17;

export class SampledTemperatures {
  /** By a hash of the ids, with and without the last logprob. NaN where samples at several temperatures agree. */
  readonly #samples = new Map<string, { temperature: number; length: number }>();

  add({ promptTokens, tokens, logprobs, sampling }: EngineCompletion): void {
    const length = Math.min(tokens.length, KNOWN_BY);
    if (length === 0) return;
    const hashes = prefixHashes([...promptTokens, ...tokens.subarray(0, length)]).subarray(-length);
    const last = length - 1;
    this.#remember(`${hashes[last]}`, sampling.temperature || 1, length);
    for (const t of [0, last])
      this.#remember(`${hashes[t]} ${logprobs[t]}`, sampling.temperature || 1, t + 1);
  }

  #remember(key: string, temperature: number, length: number): void {
    const agrees = (this.#samples.get(key)?.temperature ?? temperature) === temperature;
    this.#samples.delete(key);
    this.#samples.set(key, { temperature: agrees ? temperature : NaN, length });
    if (this.#samples.size <= MAX_KEYS) return;
    for (const old of [...this.#samples.keys()].slice(0, -MAX_KEYS / 2)) this.#samples.delete(old);
  }

  /** For each token: that of the latest sample to begin in the episode, else 1. */
  find({ index, sequence, lossMask, logprobs }: CheckedEpisode): Float32Array {
    const temperatures = new Float32Array(lossMask.length).fill(1);
    const hashes = sequence ? prefixHashes(sequence).subarray(-lossMask.length) : [];
    for (const [t, hash] of hashes.entries()) {
      const byIds = this.#samples.get(`${hash}`);
      const sample = logprobs ? this.#samples.get(`${hash} ${logprobs[t]}`) : byIds;
      const from = (length: number) => Math.max(0, t + 1 - length);
      if (sample) temperatures.fill(sample.temperature, from(sample.length));
      // With other logprobs it may be this sample, or another policy's at 1.
      else if (byIds && byIds.temperature !== 1 && temperatures[t] === 1)
        temperatures.fill(NaN, from(byIds.length));
    }
    if (!temperatures.some((value, t) => lossMask[t] && Number.isNaN(value))) return temperatures;
    throw badOptions(
      `episodes[${index}] may have been sampled at more than one temperature. Give it a \`temperature\`, or give step one`,
    );
  }
}

/** 53 bits for each prefix, from two multiplicative hashes. */
function prefixHashes(ids: ArrayLike<number>): Float64Array {
  let [low, high] = [1, 1];
  return Float64Array.from(ids, (id) => {
    low = Math.imul(low ^ (low >>> 15) ^ id, 0x85ebca6b) + 1;
    high = Math.imul(high ^ (high >>> 13) ^ id, 0xc2b2ae35) + 1;
    return (high >>> 11) * 2 ** 32 + (low >>> 0);
  });
}
