// The TypeScript front. tests/native checks the arithmetic on every instruction set.
import { describe, expect, test, vi } from 'vitest';
import { sample, tokenLogprobs } from '../../lib/index.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';

function repeated(logits: ArrayLike<number>, rows: number) {
  const cols = logits.length;
  return { data: Float32Array.from({ length: rows * cols }, (_, i) => logits[i % cols]), rows, cols };
}
const ofProbabilities = (probabilities: number[], rows: number) =>
  repeated(probabilities.map(Math.log), rows);

describe('which logprob is which', () => {
  test('logprobs are tempered, and raw ones come on request', () => {
    const result = sample(repeated([2, 1, 0], 1), { temperature: 0.5, topK: 1, rawLogprobs: true });
    expectClose([result.logprobs[0], result.rawLogprobs[0]], [-0.1429, -0.4076], 1e-4);
  });

  test('logprobs ignore filters; samplingLogprobs do not', () => {
    const logits = ofProbabilities([0.5, 0.3, 0.15, 0.05], 50);
    const { tokens, logprobs, samplingLogprobs } = sample(logits, { topP: 0.75, seed: 1 });
    const row = tokens.indexOf(0);
    expectClose([logprobs[row], samplingLogprobs[row]], [Math.log(0.5), -0.47], 1e-4);
    expect(Math.exp(logprobs[row] - samplingLogprobs[row])).toBeCloseTo(0.8, 6);
    expect(tokenLogprobs(logits, tokens).logprobs).toEqual(logprobs);
  });

  test('greedy reports at temperature 1', () => {
    const logits = repeated([1, 3, 3, 0], 1);
    const { tokens, samplingLogprobs, ...reported } = sample(logits, { temperature: 0 });
    expect([tokens[0], samplingLogprobs[0]]).toEqual([1, 0]);
    expect(reported).toEqual(tokenLogprobs(logits, [1]));
  });

  test('topLogprobs lists the most likely first, with the impossible at -Infinity', () => {
    const { topLogprobs } = sample(ofProbabilities([0.3, 0, 0.7], 2), { topLogprobs: 3 });
    expect([...topLogprobs.tokens]).toEqual([2, 0, 1, 2, 0, 1]);
    expectClose(topLogprobs.logprobs.subarray(3), [0.7, 0.3, 0].map(Math.log), 1e-6);
  });
});

describe('filters', () => {
  test.each([
    ['a tie at top-k', [0.4, 0.3, 0.3, 0], { topK: 2 }, [4 / 7, 3 / 7, 0, 0]],
    ['a tie at top-p', [0.25, 0.25, 0.25, 0.25], { topP: 0.5 }, [0.5, 0.5, 0, 0]],
    ['top-p on a boundary', [0.05, 0.5, 0.15, 0.3], { topP: 0.8 }, [0, 0.625, 0, 0.375]],
    [
      'top-p of the mass that top-k left',
      [0.4, 0.3, 0.2, 0.1],
      { topK: 3, topP: 0.75 },
      [4 / 7, 3 / 7, 0, 0],
    ],
    ['min-p on a boundary', [0.5, 0.25, 0.15, 0.1], { minP: 0.5 }, [2 / 3, 1 / 3, 0, 0]],
    ['nothing', [0.1, 0.2, 0.3, 0.4], { topK: -1 }, [0.1, 0.2, 0.3, 0.4]],
  ])('%s', (_, probabilities, filter, expected) => {
    const draws = 10_000;
    const { tokens, samplingLogprobs } = sample(ofProbabilities(probabilities, draws), {
      ...filter,
      seed: 3,
    });
    expectClose(
      samplingLogprobs,
      Array.from(tokens, (token) => Math.log(expected[token])),
      1e-6,
    );
    const cells = expected.map((p, id) => [p * draws, tokens.filter((token) => token === id).length]);
    const chiSquare = cells.reduce((sum, [due, seen]) => sum + (due > 0 ? (seen - due) ** 2 / due : 0), 0);
    expect(chiSquare).toBeLessThan(16.3); // p = 0.001 at 3 degrees of freedom
  });
});

describe('randomness', () => {
  const flat = repeated(new Array(1001).fill(0), 33);

  test('a draw follows from seed, stream and position', () => {
    const { tokens } = sample(flat, { seed: 7 });
    expect(new Set(tokens).size).toBeGreaterThan(25);
    expect(sample(flat, { seed: 7n, threads: 3 }).tokens).toEqual(tokens);
    expect(new Set(sample(flat, { seed: 7, rngStream: 20 }).tokens)).toEqual(new Set([tokens[20]]));
    for (const other of [{ seed: 7 + 2 ** 32 }, { seed: 7, position: 1 }, { seed: 7, position: 2 ** 32 }]) {
      expect(sample(flat, other).tokens).not.toEqual(tokens);
    }
    expect(sample(flat).tokens).not.toEqual(sample(flat).tokens);
  });

  test('per-row options equal one call for each row', () => {
    const logits = { data: seeded(1).normals(3 * 5003, 2), rows: 3, cols: 5003 };
    const options = {
      temperature: [0, 0.7, 1.5],
      topK: Int32Array.of(0, 40, 0),
      topP: Float32Array.of(1, 0.9, 0.5),
      minP: [0, 0, 0.1],
      seed: [1, 2n, -3],
      position: [4, 5, 6],
      rngStream: [9, 8, 7],
    };
    const together = sample(logits, options);
    for (let row = 0; row < 3; row++) {
      const alone = sample(
        { data: logits.data.subarray(row * 5003, (row + 1) * 5003), rows: 1, cols: 5003 },
        Object.fromEntries(Object.entries(options).map(([name, values]) => [name, values[row]])),
      );
      for (const key of Object.keys(alone)) expect(alone[key][0]).toBe(together[key][row]);
    }
  });
});

describe('arrays', () => {
  test('views of shared memory go in and out', () => {
    const memory = new SharedArrayBuffer(256);
    const data = new Float32Array(memory, 12, 6);
    data.set([0, 9, 0, 0, 0, 9]);
    const tokens = new Int32Array(memory, 100, 2);
    expect(sample({ data, rows: 2, cols: 3 }, { temperature: 0, out: { tokens } }).tokens).toBe(tokens);
    expect([...tokens]).toEqual([1, 2]);
  });

  test.each([
    ['bf16', [0x4000, 0x3f80, 0xff80]],
    ['f16', [0x4000, 0x3c00, 0xfc00]],
  ])('%s', (dtype, bits) => {
    expect(tokenLogprobs({ data: Uint16Array.from(bits), rows: 1, cols: 3, dtype }, [1])).toEqual(
      tokenLogprobs(repeated([2, 1, -Infinity], 1), [1]),
    );
  });

  test('no rows give empty results', () => {
    expect(sample(repeated([1], 0), { topLogprobs: 1 }).tokens).toHaveLength(0);
  });
});

test('COPPICE_ISA picks the instruction set', ({ onTestFinished }) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const name of cpuInfo().available) {
    vi.stubEnv('COPPICE_ISA', name);
    expect(cpuInfo().instructionSet).toBe(name);
    expectClose(tokenLogprobs(repeated([2, 1, 0], 1), [0]).logprobs, [-0.407606], 1e-6);
  }
  vi.stubEnv('COPPICE_ISA', 'mmx');
  expectError(() => sample(repeated([1], 1)), 'portable', 'UNAVAILABLE');
});

describe('bad input', () => {
  const logits = repeated([1, 2, 3], 2);

  test.each([
    [{ temperature: Number.NaN }, 'temperature'],
    [{ temperature: [1, -1] }, 'temperature[1]'],
    [{ temperature: [1, undefined] }, 'temperature[1]'],
    [{ topP: [1] }, 'one for each of 2 rows'],
    [{ topP: 1.5 }, 'topP'],
    [{ topK: 0.5 }, 'topK'],
    [{ minP: '0' }, 'minP'],
    [{ seed: 1.5 }, 'seed'],
    [{ threads: 0 }, 'threads'],
    [{ top_p: 0.9 }, "unknown option 'top_p'"],
    [{ topLogprobs: 4 }, 'topLogprobs'],
    [{ out: { tokens: new Float32Array(2) } }, 'out.tokens: expected Int32Array(2), got Float32Array(2)'],
  ])('options %o', (options, text) => expectError(() => sample(logits, options), text));

  test.each([
    [{ ...logits, rows: 3 }, 'Float32Array(9)'],
    [{ ...logits, cols: 0 }, 'logits.cols'],
    [{ ...logits, data: new Float64Array(6) }, 'logits.data'],
    [{ ...logits, data: new Uint16Array(6) }, 'logits.dtype'],
    [{ ...logits, dtype: 'bf16' }, 'logits.dtype'],
    [logits.data, 'a matrix'],
    [null, 'a matrix'],
  ])('matrix %#', (bad, text) => expectError(() => sample(bad), text));

  test('ids', () => {
    expectError(() => tokenLogprobs(logits, [0, 3]), 'tokens[1]');
    expectError(() => tokenLogprobs(logits, Int32Array.of(-1, 0)), 'tokens[0]');
    expectError(() => tokenLogprobs(logits, [0]), 'each of 2 rows');
  });

  test('a buffer that a getter detaches', () => {
    const doomed = repeated([1, 2, 3], 2);
    const options = Object.defineProperty({}, 'topP', {
      get: () => void structuredClone(doomed.data.buffer, { transfer: [doomed.data.buffer] }),
    });
    expectError(() => sample(doomed, options), 'expected 6 elements');
  });

  test.each([[[0, Number.NaN]], [[0, Infinity]], [[-Infinity, -Infinity]]])('logits %o', (row) => {
    const bad = { data: Float32Array.of(0, 0, ...row), rows: 2, cols: 2 };
    expectError(() => sample(bad), 'row 1', 'NON_FINITE');
    expectError(() => tokenLogprobs(bad, [0, 0]), 'row 1', 'NON_FINITE');
  });
});
