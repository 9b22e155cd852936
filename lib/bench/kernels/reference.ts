// What the kernels are checked against: products and softmax, in float64.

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
