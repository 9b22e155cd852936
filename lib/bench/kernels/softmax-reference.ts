// Softmax and top-p in float64, by sorting.
import type { Matrix } from '../../kernels/arrays.js';
import { valuesOf } from '../random.js';
import { mismatch, numbersIn, verifyArray, WrongResult } from '../verify.js';

export const LOGPROB_TOLERANCE = { absolute: 2e-5 };
/** Within this much of top-p, float32 may cut on either side of a token. */
const MASS_SLACK = 1e-5;
const MAX_DEVIATIONS = 5;

export function softmaxOf(logits: Float32Array | Float64Array) {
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
  return { probabilities, entropy: logTotal - mean, logprobOf: (token: number) => logits[token] - logTotal };
}

export type Softmax = ReturnType<typeof softmaxOf>;

export function softmaxRows(logits: Matrix): Softmax[] {
  const { rows, cols } = logits;
  const values = valuesOf(logits);
  return Array.from({ length: rows }, (_, row) => softmaxOf(values.subarray(row * cols, (row + 1) * cols)));
}

export function topPReferences(logits: Matrix, topP: number) {
  return softmaxRows(logits).map((softmax) => {
    const ascending = softmax.probabilities.toSorted();
    let [kept, mass, leastMass, least, logs, squares] = [0, 0, 0, 1, 0, 0];
    while (mass < topP + MASS_SLACK && kept < ascending.length) {
      least = ascending[ascending.length - ++kept];
      if (mass < topP - MASS_SLACK) leastMass = mass + least;
      mass += least;
      logs += least * Math.log(least);
      squares += least * Math.log(least) ** 2;
    }
    const mean = logs / mass; // of a drawn token's logprob, as is the variance
    return { ...softmax, kept, least, masses: [leastMass, mass], mean, variance: squares / mass - mean ** 2 };
  });
}

/** Any random numbers will do, so a draw need only be one that top-p could make. */
export function verifyDraws(rows: ReturnType<typeof topPReferences>, output: object): void {
  const given = output as Record<string, unknown>;
  const tokens = numbersIn('tokens', given.tokens, rows.length);
  const samplingLogprobs = numbersIn('samplingLogprobs', given.samplingLogprobs, rows.length);
  for (const [row, { probabilities, least, kept }] of rows.entries()) {
    if (!(probabilities[tokens[row]] >= least))
      throw new WrongResult(
        `tokens[${row}]: expected one of the ${kept} that top-p keeps, got ${tokens[row]}`,
      );
  }
  const logprobs = rows.map(({ logprobOf }, row) => logprobOf(tokens[row]));
  verifyArray('logprobs', given.logprobs, logprobs, LOGPROB_TOLERANCE);
  verifyArray(
    'entropy',
    given.entropy,
    rows.map(({ entropy }) => entropy),
    LOGPROB_TOLERANCE,
  );
  let [excess, variance] = [0, 0];
  for (const [row, reference] of rows.entries()) {
    const [high, low] = reference.masses.map((mass) => logprobs[row] - Math.log(mass));
    const [middle, allowed] = [(high + low) / 2, (high - low) / 2 + LOGPROB_TOLERANCE.absolute];
    if (!(Math.abs(samplingLogprobs[row] - middle) <= allowed))
      throw mismatch(`samplingLogprobs[${row}]`, middle, allowed, samplingLogprobs[row]);
    excess += logprobs[row] - reference.mean;
    variance += reference.variance;
  }
  // The 1 allows for a few rows that are nearly certain, whose sum is far from normal.
  const deviations = excess / Math.sqrt(variance + 1);
  if (Math.abs(deviations) > MAX_DEVIATIONS) {
    throw new WrongResult(
      `tokens: their logprobs are ${deviations.toFixed(1)} standard deviations from those of random draws`,
    );
  }
}
