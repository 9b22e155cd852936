// What the kernels are checked against: products, softmax and clipped GRPO with an entropy bonus, in float64.
import { evenOffsets, integers, noise } from '../inputs.js';

export const CLIP = 0.2;
export const ENTROPY_COEFFICIENT = 0.01;
/** Log ratios inside the trust region and on both sides of it. None is so near an edge that rounding decides. */
const DRIFTS = [-0.4, -0.1, 0, 0.1, 0.4];

type Values = Float32Array | Float64Array;

export function dot(a: Values, aStart: number, b: Values, bStart: number, length: number): number {
  let [even, odd] = [0, 0]; // two chains halve the wait
  let i = 0;
  for (; i + 1 < length; i += 2) {
    even += a[aStart + i] * b[bStart + i];
    odd += a[aStart + i + 1] * b[bStart + i + 1];
  }
  return even + odd + (i < length ? a[aStart + i] * b[bStart + i] : 0);
}

/** Adds `factor` times the stretch of `source` from `start` on to all of `target`. */
export function addScaled(target: Float64Array, factor: number, source: Values, start: number): void {
  for (let i = 0; i < target.length; i++) target[i] += factor * source[start + i];
}

/** left * right^T, where both have `width` columns. */
export function product(left: Values, right: Values, width: number): Float64Array {
  const [rows, cols] = [left.length / width, right.length / width];
  const out = new Float64Array(rows * cols);
  for (let col = 0; col < cols; col++)
    for (let row = 0; row < rows; row++)
      out[row * cols + col] = dot(left, row * width, right, col * width, width);
  return out;
}

export function softmax(logits: Values) {
  const probabilities = new Float64Array(logits.length);
  let [maximum, total, mean] = [-Infinity, 0, 0];
  for (let i = 0; i < logits.length; i++) maximum = Math.max(maximum, logits[i]);
  for (let i = 0; i < logits.length; i++) {
    probabilities[i] = Math.exp(logits[i] - maximum);
    total += probabilities[i];
  }
  for (let i = 0; i < logits.length; i++) {
    probabilities[i] /= total;
    mean += probabilities[i] * logits[i];
  }
  const logTotal = maximum + Math.log(total);
  return { probabilities, entropy: logTotal - mean, logprob: (token: number) => logits[token] - logTotal };
}

export type Softmax = ReturnType<typeof softmax>;

export function softmaxRows(logits: Values, cols: number): Softmax[] {
  return Array.from({ length: logits.length / cols }, (_, row) =>
    softmax(logits.subarray(row * cols, (row + 1) * cols)),
  );
}

/** A batch around these logprobs, its loss, and each token's derivatives by its logprob and its entropy. */
export function grpoBatch(logprobs: ArrayLike<number>, entropy: ArrayLike<number>, sequenceLength: number) {
  const count = logprobs.length;
  const offsets = evenOffsets(count, sequenceLength);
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
export function entropyGradient({ probabilities, entropy, logprob }: Softmax): Float64Array {
  return probabilities.map((probability, token) => -probability * (logprob(token) + entropy));
}
