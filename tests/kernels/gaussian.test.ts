import { expect, test } from 'vitest';
import { sample, sampleGaussian } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';

const zeros = (rows: number, cols: number) => ({ data: new Float32Array(rows * cols), rows, cols });
const standard = (rows: number, cols: number, options: Parameters<typeof sampleGaussian>[2]) =>
  sampleGaussian(zeros(rows, cols), new Float32Array(cols), options).actions;
const mean = (values: ArrayLike<number>) =>
  Array.from(values).reduce((sum, value) => sum + value) / values.length;

test.each([1, 2, 7, 33])('logprobs and entropy of %i dimensions match float64', (cols) => {
  const rows = 19;
  const random = seeded(cols);
  const means = { data: random.normals(rows * cols, 30), rows, cols };
  const logStds = random.normals(rows * cols, 3);
  const { actions, logprobs, entropy } = sampleGaussian(means, logStds, { seed: 3 });
  const noise = standard(rows, cols, { seed: 3 });
  for (let row = 0; row < rows; row++) {
    let [logDensity, nats] = [0, 0];
    for (let i = row * cols; i < (row + 1) * cols; i++) {
      const variance = Math.exp(2 * logStds[i]);
      logDensity -= (actions[i] - means.data[i]) ** 2 / (2 * variance) + Math.log(2 * Math.PI * variance) / 2;
      nats += Math.log(2 * Math.PI * Math.E * variance) / 2;
      const spread = Math.sqrt(variance) * noise[i];
      expectClose(
        [actions[i]],
        [means.data[i] + spread],
        2 ** -23 * (Math.abs(means.data[i]) + Math.abs(spread)),
      );
    }
    expectClose([logprobs[row] / logDensity, entropy[row] / nats], [1, 1], 2 ** -23);
  }
});

test('each dimension is normal, into the tails', () => {
  const [rows, cols] = [100_003, 3];
  const actions = standard(rows, cols, { seed: 11 });
  const upperTails = [
    [0, 0.5],
    [0.5, 0.308538],
    [1, 0.158655],
    [2, 0.02275],
    [3, 0.00135],
    [3.5, 0.000233],
  ];
  for (let col = 0; col < cols; col++) {
    const values = actions.filter((_, i) => i % cols === col);
    for (const [edge, share] of upperTails) {
      const counts = [1, -1].map((sign) => values.filter((value) => sign * value > edge).length);
      expectClose(counts, [share * rows, share * rows], 4 * Math.sqrt(share * (1 - share) * rows));
    }
  }
});

test('dimensions, rows, seeds, positions and the categorical sampler are independent', () => {
  const rows = 20_001;
  const column = (values: Float32Array, col: number) => values.filter((_, i) => i % 3 === col);
  const base = standard(rows, 3, { seed: 1 });
  const first = column(base, 0);
  const others = [
    column(base, 1),
    column(base, 2),
    first.map((_, row) => first[(row + 1) % rows]),
    standard(rows, 1, { seed: 2 }),
    standard(rows, 1, { seed: 1, position: 1 }),
    standard(rows, 1, { seed: 1, position: 2 ** 32 }),
    Float32Array.from(sample(zeros(rows, 2), { seed: 1 }).tokens, (token) => 2 * token - 1),
  ];
  for (const other of others) {
    const products = first.map((value, row) => value * other[row]);
    const ofSquares = first.map((value, row) => ((value ** 2 - 1) * (other[row] ** 2 - 1)) / 2);
    const withSquare = first.map((value, row) => ((value ** 2 - 1) * other[row]) / Math.SQRT2);
    expectClose([products, ofSquares, withSquare].map(mean), [0, 0, 0], 4 / Math.sqrt(rows));
  }
});

test('a row depends on its seed, stream and position alone', () => {
  const batch = standard(1001, 5, { seed: 9, position: 4, threads: 3 });
  expect(standard(1001, 5, { seed: 9n, position: 4, threads: 1 })).toEqual(batch);
  const mixed = standard(2, 5, { seed: [1, 9], position: [0, 4], rngStream: [0, 777] });
  expect(mixed.subarray(5)).toEqual(batch.subarray(5 * 777, 5 * 778));
  expect(standard(1, 5, {})).not.toEqual(standard(1, 5, {}));
});

test('one row of log standard deviations serves all, and 16-bit matrices are widened', () => {
  const means = { data: Float32Array.of(1, -2, 0.5, 3), rows: 2, cols: 2 };
  const expected = sampleGaussian(means, Float32Array.of(-1, 0.5, -1, 0.5), { seed: 0 });
  expect(sampleGaussian(means, Float32Array.of(-1, 0.5), { seed: 0 })).toEqual(expected);
  const bf16 = { ...means, data: Uint16Array.of(0x3f80, 0xc000, 0x3f00, 0x4040), dtype: 'bf16' } as const;
  const f16 = { data: Uint16Array.of(0xbc00, 0x3800), rows: 1, cols: 2, dtype: 'f16' } as const;
  expect(sampleGaussian(bf16, f16, { seed: 0 })).toEqual(expected);
});

test('it fills the given arrays, and no further', () => {
  const memory = new Float32Array(new SharedArrayBuffer(4 * 12)).fill(7);
  const out = { actions: memory.subarray(1, 7), entropy: memory.subarray(8, 10) };
  const result = sampleGaussian(zeros(2, 3), new Float32Array(3), { seed: 0, out });
  expect(result.actions).toBe(out.actions);
  expect([...memory]).toEqual([7, ...standard(2, 3, { seed: 0 }), 7, ...result.entropy, 7, 7]);
  expect(standard(0, 3, {})).toHaveLength(0);
});

test.each([
  [Number.NaN, 0],
  [Infinity, 0],
  [0, Number.NaN],
  [0, -Infinity],
  [0, 100],
])('a mean of %d with a log standard deviation of %d names its row', (value, logStd) => {
  const means = { data: Float32Array.of(0, value, 0), rows: 3, cols: 1 };
  expectError(() => sampleGaussian(means, Float32Array.of(0, logStd, 0), { seed: 0 }), 'row 1', 'NON_FINITE');
});

test('wrong shapes and options are refused', () => {
  const [means, logStds] = [zeros(2, 3), new Float32Array(3)];
  expectError(() => sampleGaussian(means, new Float32Array(2)), 'logStds: expected one row of 3');
  expectError(() => sampleGaussian(means, zeros(3, 2)), 'logStds: expected one row of 3');
  expectError(() => sampleGaussian(means, [0, 0, 0] as never), 'logStds: expected a Float32Array');
  expectError(() => sampleGaussian(means, logStds, { position: [1] }), 'position');
  expectError(() => sampleGaussian(means, logStds, { out: { actions: logStds } }), 'out.actions: expected');
  expectError(
    () => sampleGaussian(means, logStds, { out: { actions: means.data } }),
    'out.actions: overlaps',
  );
  expectError(() => sampleGaussian(means, logStds, { temperature: 1 } as never), 'temperature');
});
