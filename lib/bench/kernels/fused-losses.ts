// The losses that start from logits or from hidden states, forward and backward.
//
// Rows repeat a few patterns, each time with another token and advantage. That changes nothing for a kernel,
// and lets the reference give every element of the gradients without a float64 product of the full size.
import { headLoss } from '../../kernels/loss/logits-loss.js';
import { type Case, type CaseSettings, floatDtypes } from '../case.js';
import { bytesPerValue, type Dtype, integers, matrixOf, noise, normals, valuesOf } from '../random.js';
import { verifyNumber, verifyRows } from '../verify.js';
import { entropySlopes, grpoBatch } from './grpo-reference.js';
import { type Problem, prepared } from './problem.js';
import { addScaled, product } from './products.js';
import { type Softmax, softmaxOf, softmaxRows } from './softmax-reference.js';
import { GRPO_SETTINGS, LOSS_TOLERANCE, OBJECTIVE, programOf } from './token-losses.js';

const TOKENS = 1024;
const SEQUENCE_LENGTH = 64;
const PATTERNS = 5;
const LOGIT_DEVIATION = 2;
/** Twice the rounding of a gradient's element. f16 also has a smallest step. */
const ROUNDING = {
  f32: { relative: 1e-4, absolute: 0 },
  bf16: { relative: 2 ** -7, absolute: 0 },
  f16: { relative: 2 ** -10, absolute: 2 ** -24 },
};

function repeated(patterns: Float32Array, rows: number, dtype: Dtype) {
  const cols = patterns.length / PATTERNS;
  const values = new Float32Array(rows * cols);
  for (let at = 0; at < values.length; at += patterns.length)
    values.set(patterns.subarray(0, values.length - at), at);
  return matrixOf(values, cols, dtype);
}

function referenceOf(softmaxes: readonly Softmax[], rows: number) {
  const vocab = softmaxes[0].probabilities.length;
  const tokens = integers(rows, vocab, 4);
  const { batch, loss, byLogprob, byEntropy } = grpoBatch(
    Array.from(tokens, (token, row) => softmaxes[row % PATTERNS].logprobOf(token)),
    Array.from(tokens, (_, row) => softmaxes[row % PATTERNS].entropy),
    SEQUENCE_LENGTH,
  );
  const slopes = softmaxes.map(entropySlopes);
  const addGradient = (target: Float64Array, row: number, scale: number) => {
    addScaled(target, -scale * byLogprob[row], softmaxes[row % PATTERNS].probabilities, 0);
    addScaled(target, scale * byEntropy[row], slopes[row % PATTERNS], 0);
    target[tokens[row]] += scale * byLogprob[row];
    return target;
  };
  return { tokens, batch, loss, byLogprob, byEntropy, slopes, addGradient };
}

function logitsProblem(rows: number, vocab: number, dtype: Dtype) {
  const patterns = normals(PATTERNS * vocab, LOGIT_DEVIATION, 3);
  const { tokens, batch, loss, addGradient } = referenceOf(
    softmaxRows(matrixOf(patterns, vocab, dtype)),
    rows,
  );
  const gradScale = dtype === 'f16' ? 1024 : 1;
  const input = { logits: repeated(patterns, rows, dtype), tokens, ...batch, ...GRPO_SETTINGS, gradScale };
  const scratch = new Float64Array(vocab);
  // In a small vocabulary a row's terms may cancel, so the bound has a part that does not shrink with the row.
  const { relative, absolute: step } = ROUNDING[dtype];
  const absolute = step + (1e-6 * gradScale) / rows / Math.sqrt(vocab);
  const tolerance = { relative, absolute, ofLargest: 1e-5 };
  return {
    input,
    rotating: ['logits'],
    verify({ loss: actual, gradLogits: data }) {
      verifyNumber('loss', actual, loss, LOSS_TOLERANCE);
      const values = data instanceof Uint16Array && dtype !== 'f32' ? valuesOf({ data, dtype }) : data;
      const rowOf = (row: number) => addGradient(scratch.fill(0), row, gradScale);
      verifyRows('gradLogits', values, [rows, vocab], rowOf, tolerance);
    },
    // On the CPU too: most of a call of `logitsLoss` would go on the pages of a new gradient.
    probe: () => ({
      kind: 'loss',
      bytes: input.logits.data.byteLength,
      arguments: { ...input, program: programOf(batch, 'logits') },
    }),
  } satisfies Problem<typeof input>;
}

function headProblem(rows: number, width: number, vocab: number, dtype: Dtype) {
  const patterns = valuesOf(matrixOf(normals(PATTERNS * width, 1, 1), width, dtype));
  const weight = matrixOf(noise(vocab * width, LOGIT_DEVIATION / Math.sqrt(width), 2), width, dtype);
  const weights = valuesOf(weight);
  const logits = product(patterns, weights, width);
  const softmaxes = Array.from({ length: PATTERNS }, (_, i) =>
    softmaxOf(logits.subarray(i * vocab, (i + 1) * vocab)),
  );
  const { tokens, batch, loss, byLogprob, byEntropy, slopes, addGradient } = referenceOf(softmaxes, rows);

  const throughWeights = (factors: Float64Array) => {
    const sum = new Float64Array(width);
    for (let token = 0; token < vocab; token++) addScaled(sum, factors[token], weights, token * width);
    return sum;
  };
  const means = softmaxes.map(({ probabilities }) => throughWeights(probabilities));
  const tilts = slopes.map(throughWeights);
  const logitSums = softmaxes.map(() => new Float64Array(vocab));
  for (let row = 0; row < rows; row++) addGradient(logitSums[row % PATTERNS], row, 1);

  const scratch = new Float64Array(width);
  const hiddenRow = (row: number) => {
    addScaled(scratch.fill(0), byLogprob[row], weights, tokens[row] * width);
    addScaled(scratch, -byLogprob[row], means[row % PATTERNS], 0);
    addScaled(scratch, byEntropy[row], tilts[row % PATTERNS], 0);
    return scratch;
  };
  const weightRow = (token: number) => {
    scratch.fill(0);
    for (let i = 0; i < PATTERNS; i++) addScaled(scratch, logitSums[i][token], patterns, i * width);
    return scratch;
  };
  const input = { hidden: repeated(patterns, rows, dtype), weight, tokens, ...batch, ...GRPO_SETTINGS };
  // A row's terms may cancel, so the bound has a part that does not shrink with the row.
  const tolerance = { ofLargest: 1e-3, absolute: 1e-5 / rows / Math.sqrt(vocab) };
  return {
    input,
    rotating: ['weight'],
    verify(output) {
      verifyNumber('loss', output.loss, loss, LOSS_TOLERANCE);
      verifyRows('gradHidden', output.gradHidden, [rows, width], hiddenRow, tolerance);
      verifyRows('gradWeight', output.gradWeight, [vocab, width], weightRow, tolerance);
    },
    ours: ({ hidden, weight }, threads) => headLoss(hidden, weight, tokens, batch, OBJECTIVE, { threads }),
  } satisfies Problem<typeof input>;
}

export function fusedLossCases(settings: CaseSettings): Case[] {
  const { hidden, vocab } = settings.shape;
  const rows = Math.ceil(TOKENS / settings.shrink);
  const amount = { count: rows, unit: 'token' };
  return [
    ...floatDtypes(settings, ['f32', 'bf16']).map(
      (dtype): Case => ({
        ...{ race: `logitsLoss/${rows}x${vocab}`, variant: dtype, contract: 'logitsLoss', amount },
        phases: [{ bytes: 2 * rows * vocab * bytesPerValue(dtype) }],
        hasGpuKernel: true,
        prepare: (rotation) => prepared(logitsProblem(rows, vocab, dtype), rotation),
      }),
    ),
    ...floatDtypes(settings, ['bf16']).map(
      (dtype): Case => ({
        ...{ race: `headLoss/${rows}x${hidden}x${vocab}`, variant: dtype, contract: 'headLoss', amount },
        phases: [{ flops: 6 * rows * hidden * vocab, bytes: hidden * vocab * (bytesPerValue(dtype) + 4) }],
        isSlow: true,
        prepare: (rotation) => prepared(headProblem(rows, hidden, vocab, dtype), rotation),
      }),
    ),
  ];
}
