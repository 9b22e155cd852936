import { describe, expect, test } from 'vitest';
import { sample, tokenLogprobs } from '../../lib/index.js';
import { fitAdaptiveTemperature } from '../../lib/kernels/adaptive-temperature.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';

function repeated(logits: number[], rows: number) {
  const cols = logits.length;
  return { data: Float32Array.from({ length: rows * cols }, (_, i) => logits[i % cols]), rows, cols };
}

function logSoftmax(logits: number[], temperature: number): number[] {
  const best = Math.max(...logits);
  const scaled = logits.map((logit) => (logit - best) / temperature);
  const logTotal = Math.log(scaled.reduce((sum, value) => sum + Math.exp(value), 0));
  return scaled.map((value) => value - logTotal);
}

const entropyOf = (logits: number[]) =>
  logSoftmax(logits, 1).reduce((sum, logprob) => sum - Math.exp(logprob) * logprob, 0);

function adapted(logits: number[], temperature: number, { pivot, min, max, strength = 0.05 }): number {
  const gap = Math.log(entropyOf(logits) / pivot);
  const z = gap / Math.abs(Math.log((gap > 0 ? max : min) / pivot));
  return temperature * (1 + strength * Math.max(-1, Math.min(z, 1)));
}

/** Read off the odds of the two tokens, whose logits differ by `gap`. */
function temperatureUsed(gap: number, adaptiveTemperature, temperature = 1): number {
  const options = { temperature, adaptiveTemperature, seed: 1 };
  const { tokens, samplingLogprobs } = sample(repeated([gap, 0], 200), options);
  return gap / (samplingLogprobs[tokens.indexOf(0)] - samplingLogprobs[tokens.indexOf(1)]);
}

describe('sampling', () => {
  test.each([2, 17, 1031])('%i tokens: both logprobs match float64, on any number of threads', (cols) => {
    const random = seeded(cols);
    const rows = [0.1, 1, 2, 4, 8, 30].map((spread) => [...random.normals(cols, spread)]);
    const logits = { data: Float32Array.from(rows.flat()), rows: rows.length, cols };
    const adaptiveTemperature = { pivot: 0.5, min: 0.02, max: 6, strength: 0.3 };
    for (const temperature of [1, 0.7]) {
      const options = { temperature, adaptiveTemperature, seed: 4 };
      const result = sample(logits, { ...options, threads: 1 });
      const { tokens, samplingLogprobs, ...reported } = result;
      const at = (temperatureOf) => rows.map((row, i) => logSoftmax(row, temperatureOf(row))[tokens[i]]);
      const drawnAt = at((row) => adapted(row, temperature, adaptiveTemperature));
      const reportedAt = at(() => temperature);
      expectClose(samplingLogprobs, drawnAt, 5e-6);
      expectClose(reported.logprobs, reportedAt, 5e-6);
      expect(reported).toEqual(tokenLogprobs(logits, tokens, { temperature }));
      expect(sample(logits, { ...options, threads: 3 })).toEqual(result);
    }
  });

  test('confident tokens are cooled and uncertain ones heated, by 5% at most by default', () => {
    const range = { min: entropyOf([2.5, 0]), pivot: entropyOf([1.5, 0]), max: entropyOf([0.5, 0]) };
    const used = [3, 2.5, 1.5, 0.5, 0.25].map((gap) => temperatureUsed(gap, range, 2));
    expectClose(used, [1.9, 1.9, 2, 2.1, 2.1], 1e-5);
  });

  test('frequencies follow the adapted temperature, and then the filter', () => {
    // Heated to temperature 1.5, these are 0.4, 0.3, 0.2 and 0.1. Unheated, top-p would keep two.
    const draws = 10_000;
    const logits = [0.4, 0.3, 0.2, 0.1].map((p) => 1.5 * Math.log(p));
    const adaptiveTemperature = { pivot: 0.5, min: 0, max: 1, strength: 0.5 };
    const options = { adaptiveTemperature, topP: 0.75, seed: 3 };
    const { tokens, samplingLogprobs } = sample(repeated(logits, draws), options);
    const expected = [4 / 9, 3 / 9, 2 / 9];
    const logprobs = Array.from(tokens, (token) => Math.log(expected[token]));
    expectClose(samplingLogprobs, logprobs, 1e-6);
    const chiSquare = expected.reduce(
      (sum, p, id) => sum + (tokens.filter((token) => token === id).length - p * draws) ** 2 / (p * draws),
      0,
    );
    expect(chiSquare).toBeLessThan(13.8); // p = 0.001 at 2 degrees of freedom
  });

  const nats = tokenLogprobs(repeated([1, 0], 1), [0]).entropy[0];
  test.each([
    ['a minimum of 0 counts as 1e-8', { pivot: 1, min: 0, max: 2 }, -Math.log(nats) / Math.log(1e-8)],
    ['below a pivot that is the minimum', { pivot: 1, min: 1, max: 2 }, -1],
    ['above a pivot that is the maximum', { pivot: 0.1, min: 0, max: 0.1 }, 1],
    ['at a pivot that is both', { pivot: nats, min: nats, max: nats }, 0],
    ['above a range of zeros', { pivot: 0, min: 0, max: 0 }, 1],
  ])('%s', (_, range, z) => {
    expectClose([temperatureUsed(1, { ...range, strength: 0.5 })], [1 + 0.5 * z], 1e-5);
  });

  test.each([0, 1])('a certain token, with entropy 0, is drawn under a pivot of %i', (pivot) => {
    const adaptiveTemperature = { pivot, min: 0, max: pivot };
    const result = sample(repeated([-Infinity, 3, -Infinity], 1), { adaptiveTemperature });
    expect(Object.values(result).map(([value]) => value)).toEqual([1, 0, 0, 0]);
  });

  test('the adapted temperature neither overflows nor vanishes', () => {
    const logits = repeated([0, 1, -Infinity], 1);
    const heating = { pivot: 0, min: 0, max: 0, strength: 0.9 };
    const cooling = { pivot: 5, min: 5, max: 5, strength: 0.9 };
    const hot = sample(logits, { temperature: 3e38, adaptiveTemperature: heating });
    const cold = sample(logits, { temperature: 1e-45, adaptiveTemperature: cooling });
    expectClose([...hot.samplingLogprobs, ...cold.samplingLogprobs], [Math.log(0.5), 0], 1e-6);
  });

  test('greedy sampling ignores it, and strength 0 changes no bit', () => {
    const logits = { data: seeded(2).normals(5 * 33, 2), rows: 5, cols: 33 };
    for (const [temperature, strength] of [
      [0, 0.5],
      [0.8, 0],
    ]) {
      const options = { temperature, topP: 0.9, seed: 1 };
      const adaptiveTemperature = { pivot: 1, min: 0, max: 2, strength };
      expect(sample(logits, { ...options, adaptiveTemperature })).toEqual(sample(logits, options));
    }
  });

  const range = { pivot: 1, min: 0, max: 2 };
  test.each([
    [true, 'adaptiveTemperature: expected an object, got true'],
    [null, 'adaptiveTemperature: expected an object, got null'],
    [{ ...range, tau: 1 }, "unknown option 'tau'"],
    [{ pivot: 1, min: 0 }, 'adaptiveTemperature.max: expected a finite number of at least 0, got undefined'],
    [{ ...range, pivot: NaN }, 'adaptiveTemperature.pivot'],
    [{ ...range, min: -1 }, 'adaptiveTemperature.min'],
    [{ ...range, pivot: 3 }, 'expected min <= pivot <= max, got { pivot: 3, min: 0, max: 2'],
    [{ ...range, min: 1.5 }, 'expected min <= pivot <= max'],
    [{ ...range, strength: 1 }, 'adaptiveTemperature.strength: expected a number of at least 0 and below 1'],
    [{ ...range, strength: -0.1 }, 'adaptiveTemperature.strength'],
    [{ ...range, strength: '0.1' }, 'adaptiveTemperature.strength'],
  ])('%j is refused', (adaptiveTemperature, message) => {
    expectError(() => sample(repeated([1, 0], 1), { adaptiveTemperature } as never), message);
  });
});

describe('fitAdaptiveTemperature', () => {
  test('the pivot is the 0.8 quantile of the log entropies', () => {
    const entropy = Float32Array.of(2, 32, 0.5, 1);
    const { pivot, min, max } = fitAdaptiveTemperature(entropy);
    expectClose([pivot, min, max], [2 * 16 ** 0.4, 0.5, 32], 1e-12);
    const pivots = [0, 0.5, 1].map((quantile) => fitAdaptiveTemperature(entropy, { quantile }).pivot);
    expectClose(pivots, [0.5, Math.SQRT2, 32], 1e-12);
    expect([...entropy]).toEqual([2, 32, 0.5, 1]);
  });

  test('masked tokens are not read', () => {
    const mask = Uint8Array.of(0, 1, 0, 0);
    expect(fitAdaptiveTemperature([0, 3, NaN, 9], { mask })).toEqual({ pivot: 3, min: 3, max: 3 });
  });

  test('entropies of 0 give a range that the sampler takes', () => {
    expect(fitAdaptiveTemperature([0, 0])).toEqual({ pivot: 0, min: 0, max: 0 });
    const fitted = fitAdaptiveTemperature([0, 1], { quantile: 0.5 });
    expectClose([fitted.pivot, fitted.min, fitted.max], [1e-4, 0, 1], 1e-12);
    expect(temperatureUsed(1, fitted)).toBeGreaterThan(1.04);
  });

  test.each([
    [null, {}, 'entropy: expected an array of entropies, got null'],
    [[], {}, 'at least one unmasked token'],
    [[1], { mask: Uint8Array.of(0) }, 'at least one unmasked token'],
    [[1, NaN], {}, 'entropy[1]: expected a finite number of at least 0, got NaN'],
    [[-1], {}, 'entropy[0]'],
    [[1, 2], { mask: Uint8Array.of(1) }, 'mask: expected Uint8Array(2), got Uint8Array(1)'],
    [[1], { quantile: 80 }, 'quantile: expected a finite number from 0 to 1, got 80'],
    [[1], { level: 0.5 }, "unknown option 'level'"],
  ])('%j with %j is refused', (entropy, options, message) => {
    expectError(() => fitAdaptiveTemperature(entropy, options as never), message);
  });
});
