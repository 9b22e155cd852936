// Top-p sampling, and its lower bound: the max-and-exp pass that gives a token's logprob.
import { sumBy } from '../../core/lists.js';
import type { Matrix } from '../../kernels/arrays.js';
import { sample, tokenLogprobs } from '../../kernels/sample.js';
import { type Case, type CaseSettings, floatDtypes } from '../case.js';
import { BYTES_PER_VALUE, type Dtype, integers, normals, toFloats, toMatrix } from '../inputs.js';
import { near, requireNumbers, verifyNumber, WrongResult } from '../verify.js';
import { fromProblem, type Problem } from './problem.js';
import { type Softmax, softmaxRows } from './reference.js';

const TOP_P = 0.95;
/** Of the logits. */
const DEVIATIONS = { peaked: 6, flat: 1 };
const LOGPROB_TOLERANCE = { absolute: 2e-5 };
/** Within this much of top-p, float32 may cut on either side of a token. */
const MASS_SLACK = 1e-5;
const MAX_DEVIATIONS = 5;

export function sampleProblem(logits: Matrix) {
  const input = { logits, topP: TOP_P };
  const references = topPReferences(logits, TOP_P);
  return {
    input,
    rotating: ['logits'],
    expect: ({ tokens }) => expectDraws(references, requireNumbers('tokens', tokens, logits.rows)),
    ours: ({ logits, topP }, threads) => sample(logits, { topP, seed: 0, threads }),
    probe: () => ({ kind: 'sampling', bytes: logits.data.byteLength, arguments: input }),
  } satisfies Problem<typeof input>;
}

export function logprobsProblem(logits: Matrix) {
  const input = { logits, tokens: integers(logits.rows, logits.cols, 2) };
  const rows = softmaxRows(toFloats(logits), logits.cols);
  return {
    input,
    rotating: ['logits'],
    expect: () => expectLogprobs(rows, input.tokens),
    ours: ({ logits, tokens }, threads) => tokenLogprobs(logits, tokens, { threads }),
    probe: () => ({ kind: 'sampling', bytes: logits.data.byteLength, arguments: input }),
  } satisfies Problem<typeof input>;
}

export function samplingCases(settings: CaseSettings): Case[] {
  const [rows, cols] = [settings.batch, settings.shape.vocab];
  const logits = (dtype: Dtype, deviation: number) => toMatrix(normals(rows * cols, deviation), cols, dtype);
  const scoring = (dtype: Dtype, deviation: number): Case => ({
    group: `tokenLogprobs/${rows}x${cols}`,
    variant: dtype,
    contract: 'tokenLogprobs',
    amount: { count: rows, unit: 'row' },
    phases: [{ bytes: rows * cols * BYTES_PER_VALUE[dtype] }],
    hasGpuKernel: true,
    prepare: fromProblem(() => logprobsProblem(logits(dtype, deviation))),
  });
  const sampling = (dtype: Dtype, kind: string, deviation: number): Case => ({
    ...scoring(dtype, deviation),
    group: `sample/${rows}x${cols}/${kind}`,
    contract: 'sample',
    phases: [],
    lowerBound: scoring(dtype, deviation),
    prepare: fromProblem(() => sampleProblem(logits(dtype, deviation))),
  });
  return [
    ...Object.entries(DEVIATIONS).flatMap((each) =>
      floatDtypes(settings, ['f32']).map((dtype) => sampling(dtype, ...each)),
    ),
    ...floatDtypes(settings, ['f32', 'bf16']).map((dtype) => scoring(dtype, DEVIATIONS.peaked)),
  ];
}

function expectLogprobs(rows: readonly Softmax[], tokens: ArrayLike<number>) {
  const logprobs = rows.map(({ logprob }, row) => logprob(tokens[row]));
  const entropy = rows.map((row) => row.entropy);
  return { logprobs: near(logprobs, LOGPROB_TOLERANCE), entropy: near(entropy, LOGPROB_TOLERANCE) };
}

function topPReferences(logits: Matrix, topP: number) {
  return softmaxRows(toFloats(logits), logits.cols).map((row) => {
    const ascending = row.probabilities.toSorted();
    let [kept, mass, leastMass, least, logs, squares] = [0, 0, 0, 1, 0, 0];
    while (mass < topP + MASS_SLACK && kept < ascending.length) {
      least = ascending[ascending.length - ++kept];
      if (mass < topP - MASS_SLACK) leastMass = mass + least;
      mass += least;
      logs += least * Math.log(least);
      squares += least * Math.log(least) ** 2;
    }
    const mean = logs / mass; // of a drawn token's logprob, as is the variance
    return { ...row, kept, least, masses: [leastMass, mass], mean, variance: squares / mass - mean ** 2 };
  });
}

/** Any random numbers will do, so a draw need only be one that top-p could make. */
function expectDraws(rows: ReturnType<typeof topPReferences>, tokens: ArrayLike<number>) {
  return {
    tokens(name: string) {
      for (const [row, { probabilities, least, kept }] of rows.entries()) {
        const problem = `expected one of the ${kept} that top-p keeps, got ${tokens[row]}`;
        if (!(probabilities[tokens[row]] >= least)) throw new WrongResult(`${name}[${row}]: ${problem}`);
      }
      const excess = sumBy(rows, ({ logprob, mean }, row) => logprob(tokens[row]) - mean);
      // The 1 allows for a few rows that are nearly certain, whose sum is far from normal.
      const deviations = excess / Math.sqrt(sumBy(rows, ({ variance }) => variance) + 1);
      const problem = `their logprobs are ${deviations.toFixed(1)} standard deviations from those of random draws`;
      if (Math.abs(deviations) > MAX_DEVIATIONS) throw new WrongResult(`${name}: ${problem}`);
    },
    ...expectLogprobs(rows, tokens),
    samplingLogprobs(name: string, actual: unknown) {
      const values = requireNumbers(name, actual, rows.length);
      for (const [row, { logprob, masses }] of rows.entries()) {
        const [high, low] = masses.map((mass) => logprob(tokens[row]) - Math.log(mass));
        const allowed = (high - low) / 2 + LOGPROB_TOLERANCE.absolute;
        verifyNumber(`${name}[${row}]`, values[row], (high + low) / 2, allowed);
      }
    },
  };
}
