// Top-p sampling, and its floor: the max-and-exp pass that gives a token's logprob.
import { sample, tokenLogprobs } from '../../kernels/sample.js';
import { type Case, type CaseSettings, floatDtypes } from '../case.js';
import { bytesPerValue, type Dtype, integers, matrixOf, normals } from '../random.js';
import { verifyArray } from '../verify.js';
import { type Problem, prepared } from './problem.js';
import { LOGPROB_TOLERANCE, softmaxRows, topPReferences, verifyDraws } from './softmax-reference.js';

const TOP_P = 0.95;
/** Of the logits. */
const DEVIATIONS = { peaked: 6, flat: 1 };

export interface LogitsShape {
  rows: number;
  cols: number;
  dtype: Dtype;
  deviation: number;
}

const logitsOf = ({ rows, cols, dtype, deviation }: LogitsShape) =>
  matrixOf(normals(rows * cols, deviation), cols, dtype);

export function sampleProblem(shape: LogitsShape) {
  const input = { logits: logitsOf(shape), topP: TOP_P };
  const references = topPReferences(input.logits, TOP_P);
  return {
    input,
    rotating: ['logits'],
    verify: (output) => verifyDraws(references, output),
    ours: ({ logits, topP }, threads) => sample(logits, { topP, seed: 0, threads }),
    probe: () => ({ kind: 'sampling', bytes: input.logits.data.byteLength, arguments: input }),
  } satisfies Problem<typeof input>;
}

export function logprobsProblem(shape: LogitsShape) {
  const input = { logits: logitsOf(shape), tokens: integers(shape.rows, shape.cols, 2) };
  const rows = softmaxRows(input.logits);
  const logprobs = rows.map(({ logprobOf }, row) => logprobOf(input.tokens[row]));
  const entropy = rows.map((row) => row.entropy);
  return {
    input,
    rotating: ['logits'],
    verify(output) {
      verifyArray('logprobs', output.logprobs, logprobs, LOGPROB_TOLERANCE);
      verifyArray('entropy', output.entropy, entropy, LOGPROB_TOLERANCE);
    },
    ours: ({ logits, tokens }, threads) => tokenLogprobs(logits, tokens, { threads }),
    probe: () => ({ kind: 'sampling', bytes: input.logits.data.byteLength, arguments: input }),
  } satisfies Problem<typeof input>;
}

export function samplingCases(settings: CaseSettings): Case[] {
  const [rows, cols] = [settings.batch, settings.shape.vocab];
  const common = (dtype: Dtype) => ({
    variant: dtype,
    amount: { count: rows, unit: 'row' },
    hasGpuKernel: true,
  });
  const scoring = (dtype: Dtype, deviation: number): Case => ({
    ...common(dtype),
    race: `tokenLogprobs/${rows}x${cols}`,
    contract: 'tokenLogprobs',
    phases: [{ bytes: rows * cols * bytesPerValue(dtype) }],
    prepare: (rotation) => prepared(logprobsProblem({ rows, cols, dtype, deviation }), rotation),
  });
  return [
    ...Object.entries(DEVIATIONS).flatMap(([kind, deviation]) =>
      floatDtypes(settings, ['f32']).map(
        (dtype): Case => ({
          ...common(dtype),
          race: `sample/${rows}x${cols}/${kind}`,
          contract: 'sample',
          phases: [],
          floor: scoring(dtype, deviation),
          prepare: (rotation) => prepared(sampleProblem({ rows, cols, dtype, deviation }), rotation),
        }),
      ),
    ),
    ...floatDtypes(settings, ['f32', 'bf16']).map((dtype) => scoring(dtype, DEVIATIONS.peaked)),
  ];
}
