// Clipped GRPO with an entropy bonus, in float64.
import { integers, noise } from '../random.js';
import type { Softmax } from './softmax-reference.js';

export const CLIP = 0.2;
export const ENTROPY_COEFFICIENT = 0.01;
/** Log ratios inside the trust region and on both sides of it. None is so near an edge that rounding decides. */
const DRIFTS = [-0.4, -0.1, 0, 0.1, 0.4];

/** The last may be shorter. */
export function offsetsOf(tokens: number, length: number): Int32Array {
  return new Int32Array(Math.ceil(tokens / length) + 1).map((_, i) => Math.min(i * length, tokens));
}

/** A batch around these logprobs, its loss, and each token's derivatives by its logprob and its entropy. */
export function grpoBatch(logprobs: ArrayLike<number>, entropy: ArrayLike<number>, sequenceLength: number) {
  const count = logprobs.length;
  const offsets = offsetsOf(count, sequenceLength);
  const advantages = noise(count, 1, 5);
  const oldLogprobs = Float32Array.from(
    integers(count, DRIFTS.length, 6),
    (pick, t) => logprobs[t] - DRIFTS[pick],
  );
  const [byLogprob, byEntropy] = [new Float64Array(count), new Float64Array(count)];
  const sequences = offsets.length - 1;
  let loss = 0;
  for (let sequence = 0; sequence < sequences; sequence++) {
    const weight = 1 / (sequences * (offsets[sequence + 1] - offsets[sequence]));
    for (let t = offsets[sequence]; t < offsets[sequence + 1]; t++) {
      const ratio = Math.exp(logprobs[t] - oldLogprobs[t]);
      const free = -advantages[t] * ratio;
      const clipped = -advantages[t] * Math.min(Math.max(ratio, 1 - CLIP), 1 + CLIP);
      loss += weight * (Math.max(free, clipped) - ENTROPY_COEFFICIENT * entropy[t]);
      byLogprob[t] = free >= clipped ? weight * free : 0;
      byEntropy[t] = -weight * ENTROPY_COEFFICIENT;
    }
  }
  return { batch: { offsets, advantages, oldLogprobs }, loss, byLogprob, byEntropy };
}

/** The derivative of the entropy by each logit. That of a token's logprob is onehot - probabilities. */
export function entropySlopes({ probabilities, entropy, logprobOf }: Softmax): Float64Array {
  return probabilities.map((probability, token) => -probability * (logprobOf(token) + entropy));
}
