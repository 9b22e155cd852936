// Two kernels in plain TypeScript, to check and race: npx coppice bench --kernel examples/kernel.ts
import type { Matrix } from 'coppice';

export default {
  // This part is not timed: pack weights and allocate here.
  tokenLogprobs({ logits, tokens }: { logits: Matrix; tokens: Int32Array }) {
    if (logits.dtype !== 'f32') return; // declines the case
    const { data, rows, cols } = logits;
    const [logprobs, entropy] = [new Float32Array(rows), new Float32Array(rows)];
    return () => {
      for (let row = 0, start = 0; row < rows; row++, start += cols) {
        let [maximum, total, weighted] = [-Infinity, 0, 0];
        for (let i = start; i < start + cols; i++) maximum = Math.max(maximum, data[i]);
        for (let i = start; i < start + cols; i++) {
          const weight = Math.exp(data[i] - maximum);
          total += weight;
          weighted += weight * (data[i] - maximum);
        }
        logprobs[row] = data[start + tokens[row]] - maximum - Math.log(total);
        entropy[row] = Math.log(total) - weighted / total;
      }
      return { logprobs, entropy };
    };
  },

  gae(input: {
    offsets: Int32Array;
    rewards: Float32Array;
    values: Float32Array;
    gamma: number;
    lambda: number;
  }) {
    const { offsets, rewards, values, gamma, lambda } = input;
    const [advantages, returns] = [new Float32Array(values.length), new Float32Array(values.length)];
    return () => {
      for (let sequence = 1; sequence < offsets.length; sequence++) {
        let future = 0;
        for (let t = offsets[sequence] - 1; t >= offsets[sequence - 1]; t--) {
          const target = rewards[t] + gamma * future;
          returns[t] = target;
          advantages[t] = target - values[t];
          future = lambda * target + (1 - lambda) * values[t];
        }
      }
      return { advantages, returns };
    };
  },
};
